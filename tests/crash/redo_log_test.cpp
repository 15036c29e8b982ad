// The redo log of pool-sync always, on the simulated disk.
#include <algorithm>

#include "storage/pool/header.h"
#include "tests/crash/scenario.h"
#include "tests/support/catch.h"

namespace dewar::test::sim {
namespace {

using Possible = std::set<Contents>;

constexpr std::uint64_t kRingBytes = 4096;

void start_with_log(Scenario& pool) {
  pool.options.log_bytes = kRingBytes;
  pool.start();
}

Word state_of(const Disk& disk, State state) {
  return read_state(reinterpret_cast<const char*>(disk.words().data()), state).value();
}

std::ptrdiff_t count_of(const Scenario& pool, Barrier why) {
  return std::count(pool.barriers.begin(), pool.barriers.end(), why);
}

}  // namespace

TEST_CASE("a batch that goes through the redo log takes one sync", "[log]") {
  Scenario pool(Disk::Kind::File);
  start_with_log(pool);
  const Contents before{{"a", "old"}, {"b", "old"}, {"c", "old"}};
  put_all(*pool.session, before);
  pool.barriers.clear();
  CHECK(pool.crashing([&] {
    pool.session->begin_batch();
    put_all(*pool.session, {{"a", "new"}, {"b", "new"}});
    erase(*pool.session, "c");
    REQUIRE(pool.session->end_batch() == Status::Ok);
  }) == Possible{before, {{"a", "new"}, {"b", "new"}}});
  CHECK(pool.barriers == std::vector{Barrier::LogCommit});
}

TEST_CASE("a start after kill -9 goes on with the log, and leaves the pool unsynced", "[log]") {
  Scenario pool(Disk::Kind::File);
  start_with_log(pool);
  put_all(*pool.session, {{"a", "1"}});
  pool.start(pool.killed_at(Barrier::LogCommit, [&] { put_all(*pool.session, {{"b", "2"}}); }));
  CHECK(get(*pool.session, "b") == "2");
  const std::span<const Disk::Pending> pending = pool.disk.pending();
  CHECK(std::any_of(pending.begin(), pending.end(), [](const Disk::Pending& store) {
    return store.index * sizeof(Word) >= raw(kLanesOffset);
  }));
  erase(*pool.session, "a");
  CHECK(pool.after_power_cuts() == Possible{{{"b", "2"}}});
}

TEST_CASE("writers that outrun the background checkpoint do it themselves, in slices", "[log]") {
  Scenario pool(Disk::Kind::File);
  start_with_log(pool);
  for (int i = 0; i < 200; ++i) {
    const Contents latest{{"k", std::to_string(i)}};
    const std::ptrdiff_t slices = count_of(pool, Barrier::Checkpoint);
    REQUIRE(put_all(*pool.session, latest) == Status::Ok);
    CHECK(count_of(pool, Barrier::Checkpoint) - slices <= 2);
    CHECK(pool.after_power_cuts(2) == Possible{latest});
  }
  CHECK(state_of(pool.disk, State::LogStart) * kLogUnit > 3 * kRingBytes);
  CHECK(count_of(pool, Barrier::Checkpoint) > count_of(pool, Barrier::LogStart));
}

TEST_CASE("a log that few writes go to is emptied in the background", "[log]") {
  Scenario pool(Disk::Kind::File);
  start_with_log(pool);
  pool.session->maintain();
  put_all(*pool.session, {{"k", "v"}});
  pool.session->maintain();
  CHECK(count_of(pool, Barrier::Checkpoint) == 0);
  pool.clock.time += 10'000;
  for (int i = 0; i < 8; ++i) pool.session->maintain();
  CHECK(state_of(pool.disk, State::LogStart) == state_of(pool.disk, State::LogDone));
  CHECK(pool.after_power_cuts() == Possible{{{"k", "v"}}});
}

TEST_CASE("a value too large for the log is not overwritten by the redo of older ones", "[log]") {
  Scenario pool(Disk::Kind::File);
  start_with_log(pool);
  put_all(*pool.session, {{"k", std::string(500, 'o')}});
  erase(*pool.session, "k");
  const Contents large{{"k", std::string(2 * kRingBytes, 'n')}};
  CHECK(pool.crashing([&] { put_all(*pool.session, large); }) == Possible{{}, large});
  CHECK(pool.after_power_cuts() == Possible{large});
}

TEST_CASE("a failed sync at the start after a power cut leaves the redo to the next", "[log]") {
  Scenario pool(Disk::Kind::File);
  start_with_log(pool);
  put_all(*pool.session, {{"k", "v"}});
  pool.clock.time += 1000;
  pool.options.max_downtime = 5000;
  pool.start();  // which makes the header durable, with the position that the log had reached
  const bool too_late = GENERATE(false, true);
  pool.clock.time += too_late ? 10'000 : 0;
  pool.syncs_fail = true;
  CHECK_THROWS_WITH(pool.start(pool.disk.after_losing_all_pending()), Has("failed to sync"));
  pool.syncs_fail = false;
  pool.options.max_downtime = 0;
  pool.start();
  CHECK(pool.after_power_cuts() == Possible{too_late ? Contents{} : Contents{{"k", "v"}}});
}

TEST_CASE("a commit whose sync failed is written again before it is redone", "[log]") {
  Scenario pool(Disk::Kind::File);
  start_with_log(pool);
  const Contents before{{"a", "old"}, {"b", std::string(200, 'o')}};
  const Contents after{{"a", "new"}, {"b", std::string(200, 'n')}};
  put_all(*pool.session, before);
  pool.syncs_fail = true;
  CHECK(put_all(*pool.session, after) == Status::SyncFailed);
  pool.syncs_fail = false;
  if (GENERATE(false, true)) {  // the process was killed before it could record the failure
    SimulatedMedium medium(pool.disk);
    std::atomic<bool> failed{false};
    Persister out(medium, Durability::Ordered, failed);
    write_status(out, PoolStatus::DirtyMsync);
  }
  Possible found = pool.crashing([&] { pool.start(); }, 160);
  found.erase(Contents{});  // a power cut may find the failure recorded
  CHECK(found == Possible{before, after});
  CHECK(pool.after_power_cuts() == Possible{after});
}

TEST_CASE("a write that comes after a failed checkpoint changes nothing", "[log]") {
  Scenario pool(Disk::Kind::File);
  start_with_log(pool);
  pool.session->maintain();
  put_all(*pool.session, {{"k", "first"}});
  put_all(*pool.session, {{"k", "second"}});
  pool.clock.time += 10'000;
  pool.syncs_fail = true;
  pool.session->maintain();
  pool.syncs_fail = false;
  CHECK(put_all(*pool.session, {{"k", "third"}}) == Status::SyncFailed);
  pool.start();
  CHECK(pool.after_power_cuts() == Possible{{{"k", "second"}}});
}

TEST_CASE("a volume that loses its page cache without a reboot keeps every write", "[log]") {
  Scenario pool(Disk::Kind::File);
  start_with_log(pool);
  put_all(*pool.session, {{"k", "v"}});
  pool.start();  // which makes the header durable, with the position that the log had reached
  pool.start(pool.disk.after_losing_all_pending().in_the_boot_of(pool.disk));
  CHECK(get(*pool.session, "k") == "v");
}

TEST_CASE("entries beyond a hole in the log never count again", "[log]") {
  Scenario pool(Disk::Kind::File);
  start_with_log(pool);
  put_all(*pool.session, {{"k", "old"}});
  const Word hole = state_of(pool.disk, State::LogDone) * kLogUnit;
  Disk left = pool.killed_at(Barrier::LogCommit,
                             [&] {
                               put_all(*pool.session, {{"k", "new"}});
                             })
                  .written_back();
  const Offset log = LogRing::after(state_of(left, State::Size));
  SimulatedMedium(left, nullptr, SimulatedMedium::Tracking::Off).bytes()[raw(log) + hole] ^= 1;
  const Word salt = state_of(left, State::LogSalt);
  pool.start(left);
  CHECK(get(*pool.session, "k") == "old");
  CHECK(state_of(pool.disk, State::LogSalt) != salt);
}

TEST_CASE("a log with an unreadable page is neither trusted nor used again", "[log]") {
  Scenario pool(Disk::Kind::File);
  std::string warnings;
  pool.options.log = [&](Severity /*severity*/, std::string_view line) { warnings += line; };
  start_with_log(pool);
  put_all(*pool.session, {{"a", "1"}});
  pool.log_unreadable = true;
  pool.start(pool.disk.after_losing_all_pending().in_the_boot_of(pool.disk));
  CHECK_THAT(pool.store->report().discard_reason, Has("its redo log is damaged"));
  put_all(*pool.session, {{"b", "2"}});
  CHECK_THAT(warnings, Has("a bad page in the redo log"));
  CHECK(state_of(pool.disk, State::LogBytes) == 0);
  CHECK(pool.after_power_cuts() == Possible{{{"b", "2"}}});
}

TEST_CASE("a log is durably dropped before the pool grows over it", "[log][barriers]") {
  const auto growing = [](std::optional<Barrier> left_out) {
    // Growth adds a table chunk a kilobyte into the log.
    Scenario pool(Disk::Kind::File, tiny_pool_bytes(kTinyChunk / sizeof(ChunkEntry)) - kTinyChunk);
    start_with_log(pool);
    for (int i = 0; i < 12; ++i) put_all(*pool.session, {{"k", "v"}});
    pool.left_out = left_out;
    pool.options.size = tiny_pool_bytes(100);
    return pool.crashing([&] { pool.start(); });
  };
  CHECK(growing({}) == Possible{{{"k", "v"}}});
  CHECK(growing(Barrier::LogDrop).contains(Contents{}));
}

}  // namespace dewar::test::sim
