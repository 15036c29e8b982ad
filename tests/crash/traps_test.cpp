// The ways in which a store like this one is known to go wrong, each pinned by a directed test.
#include <algorithm>

#include "storage/types/list.h"
#include "tests/crash/scenario.h"
#include "tests/crash/scheduler.h"
#include "tests/support/catch.h"

namespace dewar::test::sim {
namespace {

using Outcomes = std::set<Contents>;
constexpr std::array kBothKinds{Disk::Kind::Pmem, Disk::Kind::File};

Contents numbered_keys(unsigned count, std::size_t bytes, char fill) {
  Contents contents;
  for (unsigned i = 0; i < count; ++i) {
    const std::string name = std::to_string(i);
    contents[name] = name + std::string(bytes - name.size(), fill);
  }
  return contents;
}

void put_each(Session& session, const Contents& contents) {
  for (const auto& pair : contents) REQUIRE(put_all(session, {pair}) == Status::Ok);
}

Status edit_list(Session& session, const std::function<void(List&)>& work) {
  Txn txn(session, Intent::Grow);
  const Key key = session.key("list");
  txn.declare(0, key);
  const Item item = txn.find(0, key);
  work(item ? txn.edit<List>(item) : txn.create<List>(0, key));
  return txn.commit();
}

void fill_with_a_list(Scenario& pool) {
  pool.options.limits.policy = Policy::NoEviction;
  pool.start();
  const auto push = [](List& list) { list.push_back(std::string(180, 'e')); };
  while (edit_list(*pool.session, push) == Status::Ok) {
  }
}

}  // namespace

TEST_CASE("a key that another session has seen gone stays gone", "[traps][threads]") {
  const std::array<std::function<void(Session&)>, 3> removals{
      [](Session& session) { erase(session, "k"); },
      [](Session& session) {
        session.begin_batch();
        erase(session, "k");
        Scheduler::yield();
        static_cast<void>(session.end_batch());
      },
      [](Session& session) {  // by eviction
        for (const auto& pair : numbered_keys(200, 900, 'v')) put_all(session, {pair});
      }};
  for (const Disk::Kind kind : kBothKinds) {
    for (const auto& removal : removals) {
      Scenario pool(kind);
      pool.options.limits.policy = Policy::Volatile;
      pool.start();
      put_all(*pool.session, {{"k", "v"}}, pool.clock.time + 1000);
      Session other(*pool.store);
      bool finished = false;
      Contents once_seen_gone{{"k", "it was never seen gone"}};
      pool.at_barrier = [](Barrier /*why*/) { Scheduler::yield(); };
      Scheduler().run({[&] {
                         removal(*pool.session);
                         finished = true;
                       },
                       [&] {
                         for (; get(other, "k"); Scheduler::yield()) {
                           if (finished) return;
                         }
                         once_seen_gone = pool.recover(pool.disk.after_losing_all_pending());
                       }});
      CHECK(!once_seen_gone.contains("k"));
    }
  }
}

TEST_CASE("a write waits for the room that another session is freeing", "[traps][threads]") {
  Scenario pool(Disk::Kind::File);
  fill_with_a_list(pool);
  erase(*pool.session, "list");
  REQUIRE(pool.store->stats().pending_frees == 1);
  Session other(*pool.store);
  Status status = Status::NoRoom;
  Scheduler scheduler;
  pool.at_barrier = [&](Barrier why) {
    if (why == Barrier::ChunkFree && scheduler.running() == 0) Scheduler::yield();
  };
  scheduler.run({[&] { pool.session->maintain(); },
                 [&] { status = put_all(other, numbered_keys(10, 900, 'v')); }});
  pool.at_barrier = {};
  CHECK(status == Status::Ok);
}

TEST_CASE("the chunks that many parts leave empty are freed with one sync", "[traps]") {
  Scenario pool(Disk::Kind::File);
  fill_with_a_list(pool);
  pool.barriers.clear();
  SECTION("a trim") {
    edit_list(*pool.session, [](List& list) { list.erase(1, list.size() - 1); });
  }
  SECTION("a delete") {
    erase(*pool.session, "list");
    pool.barriers.clear();
    pool.session->maintain();
  }
  CHECK(std::ranges::count(pool.barriers, Barrier::ChunkFree) == 1);
}

TEST_CASE("a write takes three barriers, and four with a lane", "[traps]") {
  using enum Barrier;
  for (const Disk::Kind kind : kBothKinds) {
    Scenario pool(kind);
    pool.start();
    // The next write may reuse a slot that still holds a deleted record with a valid checksum.
    put_each(*pool.session, {{"a", "old"}, {"b", "old"}, {"gone", "x"}});
    erase(*pool.session, "gone");

    pool.barriers.clear();
    CHECK(pool.crashing([&] {
      put_all(*pool.session, {{"a", "new"}});
    }) == Outcomes{{{"a", "old"}, {"b", "old"}}, {{"a", "new"}, {"b", "old"}}});
    CHECK(pool.barriers == std::vector{Fill, Publish, Retire});

    pool.barriers.clear();
    CHECK(pool.crashing([&] {
      put_all(*pool.session, {{"a", "two"}, {"b", "two"}});
    }) == Outcomes{{{"a", "new"}, {"b", "old"}}, {{"a", "two"}, {"b", "two"}}});
    CHECK(pool.barriers == std::vector{Fill, LaneCommit, LaneApply, LaneRetire});
  }
}

TEST_CASE("the redo of a lane never undoes a later delete", "[traps]") {
  const auto after_delete = [](std::optional<Barrier> left_out) {
    Scenario pool(Disk::Kind::Pmem);
    pool.left_out = left_out;
    pool.start();
    put_all(*pool.session, {{"a", "1"}, {"b", "2"}});
    Session other(*pool.store);
    erase(other, "a");
    return pool.after_power_cuts();
  };
  CHECK(after_delete({}) == Outcomes{{{"b", "2"}}});
  CHECK(after_delete(Barrier::LaneRetire).contains({{"a", "1"}, {"b", "2"}}));
}

TEST_CASE("old value bytes never become commit words when a chunk changes class", "[traps]") {
  const auto reassigning = [](Disk::Kind kind, std::optional<Barrier> left_out) {
    Scenario pool(kind);
    pool.start();
    put_all(*pool.session, {{"wide", std::string(200, 'w')}});
    pool.left_out = left_out;
    return pool.crashing([&] {
      erase(*pool.session, "wide");
      pool.session = std::make_unique<Session>(*pool.store);  // its free list held the chunk
      put_all(*pool.session, {{"thin", "t"}});
    });
  };
  const Outcomes allowed{{{"wide", std::string(200, 'w')}}, {}, {{"thin", "t"}}};
  for (const Disk::Kind kind : kBothKinds) CHECK(reassigning(kind, {}) == allowed);
  CHECK(reassigning(Disk::Kind::Pmem, Barrier::ChunkZero).contains({{"!damaged", ""}}));
}

TEST_CASE("what is served after kill -9 survives a later power cut", "[traps][trust]") {
  for (const Disk::Kind kind : kBothKinds) {
    Scenario pool(kind);
    pool.start();
    put_all(*pool.session, {{"k", "v"}});
    pool.start(pool.killed_at(Barrier::Retire, [&] { erase(*pool.session, "k"); }));
    CHECK(!get(*pool.session, "k"));
    CHECK(pool.after_power_cuts() == Outcomes{{}});
  }
}

TEST_CASE("a pool whose creation was killed is made durable before it is used", "[traps][trust]") {
  for (const Disk::Kind kind : kBothKinds) {
    Scenario pool(kind);
    pool.start(pool.killed_at(Barrier::RunIdentity, [&] { pool.start(); }));
    put_all(*pool.session, {{"k", "v"}});
    CHECK(pool.after_power_cuts() == Outcomes{{{"k", "v"}}});
  }
}

TEST_CASE("a pool is judged by the mode of its last run", "[traps][trust]") {
  Scenario pool(Disk::Kind::File);
  pool.options.sync_always = false;
  pool.start();
  const Contents keys = numbered_keys(20, 200, 'v');
  put_each(*pool.session, keys);
  pool.options.sync_always = true;
  CHECK(pool.after_power_cuts() == Outcomes{{}});
  CHECK(pool.recover(pool.disk.copied()).empty());

  SECTION("it is synced whole before a stronger mode is recorded") {
    CHECK(pool.crashing([&] { pool.start(); }) == Outcomes{{}, keys});
    pool.options.sync_always = false;
    CHECK(pool.after_power_cuts() == Outcomes{keys});
    CHECK(pool.recover(pool.disk.copied()).empty());
  }
  SECTION("a discard is durable before the new boot id is") {
    REQUIRE(pool.store->sync());
    erase(*pool.session, "0");
    pool.at_barrier = [&](Barrier /*why*/) {
      CHECK(pool.after_power_cuts() == Outcomes{{}});
      CHECK(pool.recover(pool.disk.written_back()).empty());
    };
    pool.start(pool.disk.after_losing_all_pending());
    CHECK(pool.store->report().start == Start::Discarded);
    CHECK(pool.after_power_cuts() == Outcomes{{}});
  }
  SECTION("the data is durable before the clean flag, and the dirty flag before a write") {
    CHECK(pool.crashing([&] { REQUIRE(pool.store->close()); }) == Outcomes{{}, keys});
    CHECK(pool.after_power_cuts() == Outcomes{keys});
    pool.options.sync_always = false;
    pool.start();
    erase(*pool.session, "0");
    CHECK(pool.after_power_cuts() == Outcomes{{}});
  }
}

TEST_CASE("a failed sync stops acknowledgements", "[traps]") {
  Scenario pool(Disk::Kind::File);
  pool.start();
  put_all(*pool.session, {{"k", "old"}});
  pool.syncs_fail = true;
  pool.session->begin_batch();
  put_all(*pool.session, {{"k", "new"}});
  CHECK(pool.session->end_batch() == Status::SyncFailed);

  pool.syncs_fail = false;  // the kernel reports an error once
  CHECK(put_all(*pool.session, {{"other", "v"}}) == Status::SyncFailed);
  CHECK(get(*pool.session, "k") == "!failed");
  CHECK(!pool.store->sync());
  CHECK(!pool.store->close());
  pool.start();
  CHECK(pool.after_power_cuts() == Outcomes{{{"k", "old"}}});
}

TEST_CASE("the pages of a failed sync are written by the next start", "[traps]") {
  Scenario pool(Disk::Kind::File);
  pool.start();
  put_all(*pool.session, {{"k", "v"}});
  put_all(*pool.session, {{"brief", "v"}}, pool.clock.time);
  pool.syncs_fail = true;
  ++pool.clock.time;
  pool.session->maintain();
  --pool.clock.time;
  pool.syncs_fail = false;
  pool.start();
  CHECK(pool.after_power_cuts() == Outcomes{{{"k", "v"}}});
}

TEST_CASE("with pool-sync no a failed sync empties the pool, whoever met it", "[traps][trust]") {
  Scenario pool(Disk::Kind::File);
  pool.options.sync_always = false;
  pool.start();
  put_all(*pool.session, {{"deleted", "v"}, {"kept", "v"}});
  REQUIRE(pool.store->sync());
  erase(*pool.session, "deleted");
  pool.syncs_fail = true;
  SECTION("SAVE") { CHECK(!pool.store->sync()); }
  SECTION("growth") {
    CHECK_THROWS_WITH(pool.store->grow(tiny_pool_bytes(50)), Has("failed to sync"));
  }
  SECTION("a start") {
    pool.options.sync_always = true;
    pool.options.size = GENERATE(std::uint64_t{0}, tiny_pool_bytes(50));
    CHECK_THROWS_WITH(pool.start(), Has("failed to sync"));
  }
  pool.syncs_fail = false;
  Random random(1);
  for (int i = 0; i < 16; ++i)
    CHECK(pool.recover(pool.disk.after_dropping_failed_pages(random)).empty());
  pool.start();
  CHECK_THAT(pool.store->report().discard_reason, Has("the kernel may have dropped"));
}

TEST_CASE("keys that share a hash stay apart through a crash", "[traps]") {
  Scenario pool(Disk::Kind::Pmem);
  pool.options.shape.hash_bits = 8;
  pool.start();
  Contents before = numbered_keys(600, 8, 'o');
  put_each(*pool.session, before);
  for (const std::string name : {"7", "300"}) {
    Contents after = before;
    after[name] = "new";
    CHECK(pool.crashing([&] {
      put_all(*pool.session, {{name, "new"}});
    }) == Outcomes{before, after});
    before = after;
  }
}

TEST_CASE("a clock that steps back revives no key", "[traps]") {
  for (const Disk::Kind kind : kBothKinds) {
    Scenario pool(kind);
    pool.start();
    put_all(*pool.session, {{"read", "v"}, {"swept", "v"}}, pool.clock.time + 10);
    pool.clock.time += 11;
    CHECK(!get(*pool.session, "read"));
    pool.clock.time -= 11;
    CHECK(pool.after_power_cuts() == Outcomes{{{"swept", "v"}}});
    pool.clock.time += 11;
    pool.session->maintain();
    pool.clock.time -= 11;
    CHECK(pool.after_power_cuts() == Outcomes{{}});
  }
}

TEST_CASE("a clock that jumps a year ahead and is corrected leaves no mark", "[traps]") {
  constexpr Millis kYear = Millis{365} * 24 * 3600 * 1000;
  Scenario pool(Disk::Kind::Pmem);
  pool.start();
  put_all(*pool.session, {{"before", "v"}});
  pool.clock.time += kYear;
  pool.session->maintain();
  pool.clock.time -= kYear;
  pool.session->maintain();
  put_all(*pool.session, {{"after", "v"}}, pool.clock.time + 5000);
  pool.options.max_downtime = 1000;
  CHECK(pool.after_power_cuts() == Outcomes{{{"before", "v"}, {"after", "v"}}});
  pool.clock.time += 2000;
  CHECK(pool.after_power_cuts() == Outcomes{{}});
}

TEST_CASE("what cannot fit is refused before anything is evicted for it", "[traps]") {
  Scenario pool(Disk::Kind::Pmem);
  pool.start();
  Contents keys = numbered_keys(10, 100, 'v');
  keys["large"] = std::string(20 * kTinyChunk, 'o');
  put_each(*pool.session, keys);
  CHECK(pool.crashing([&] {
    // An overwrite needs room for both copies.
    CHECK(put_all(*pool.session, {{"large", std::string(20 * kTinyChunk, 'n')}}) ==
          Status::TooLarge);
    CHECK(put_all(*pool.session, {{"vast", std::string(40 * kTinyChunk, 'n')}}) ==
          Status::TooLarge);
  }) == Outcomes{keys});
  CHECK(pool.store->stats().evicted == 0);
}

TEST_CASE("a transaction that runs out of room leaves none of its effects", "[traps]") {
  for (const Disk::Kind kind : kBothKinds) {
    Scenario pool(kind, tiny_pool_bytes(16));
    pool.options.limits.policy = Policy::NoEviction;
    pool.start();
    const Contents keys = numbered_keys(3, 100, 'o');
    put_each(*pool.session, keys);
    const std::uint64_t used = pool.store->stats().pool_used;
    CHECK(pool.crashing([&] {
      CHECK(put_all(*pool.session, numbered_keys(20, 1500, 'n')) != Status::Ok);
    }) == Outcomes{keys});
    CHECK(pool.store->stats().pool_used == used);
    CHECK(pool.store->stats().databases[0].keys == keys.size());
    for (const auto& [name, value] : keys) CHECK(get(*pool.session, name) == value);
  }
}

TEST_CASE("kill -9 hides a missing fence that a simulated power cut shows", "[traps]") {
  Scenario pool(Disk::Kind::Pmem);
  pool.start();
  put_all(*pool.session, {{"k", "v"}});
  pool.left_out = Barrier::Retire;
  erase(*pool.session, "k");
  CHECK(pool.recover(pool.disk.written_back()).empty());
  CHECK(pool.after_power_cuts().contains({{"k", "v"}}));
}

// The simulation's chunks are too small for a record that is filled in two parts.
TEST_CASE("a long value that takes the shortcut is whole before its word is stored", "[traps]") {
  const auto overwriting = [](const std::string& name, std::optional<Barrier> left_out) {
    Scenario pool(Disk::Kind::Pmem, 256 << 10);
    pool.options.shape.chunk_bytes = 32 << 10;
    pool.start();
    const auto put = [&](char fill) {
      pool.session->begin_batch();
      REQUIRE(pool.session->try_put(0, pool.session->key(name), std::string(5000, fill), kNoExpiry,
                                    [](bool /*created*/) {}));
      REQUIRE(pool.session->end_batch() == Status::Ok);
    };
    put('o');
    pool.left_out = left_out;
    return pool.crashing([&] { put('n'); });
  };
  // The header and the key end inside a cache line, at the end of one, and in a later one.
  for (const std::size_t key_bytes : {1, 44, 100}) {
    const std::string name(key_bytes, 'k');
    const Outcomes whole{{{name, std::string(5000, 'o')}}, {{name, std::string(5000, 'n')}}};
    CHECK((overwriting(name, {}) == whole));
    CHECK((overwriting(name, Barrier::Fill) != whole));
  }
}

TEST_CASE("a transaction larger than a lane commits as one", "[lanes]") {
  for (const Disk::Kind kind : kBothKinds) {
    Scenario pool(kind);
    pool.start();
    // 450 words: the lane holds five, and a chunk 127.
    const Contents before = numbered_keys(150, 8, 'o');
    const Contents after = numbered_keys(150, 8, 'n');
    put_each(*pool.session, before);
    CHECK(pool.crashing([&] { put_all(*pool.session, after); }) == Outcomes{before, after});
    CHECK(pool.after_power_cuts() == Outcomes{after});
  }
}

TEST_CASE("a batch of 1,024 pages of 4 KiB commits as one", "[lanes]") {
  const Contents before = numbered_keys(1024, 4096, 'o');
  const Contents after = numbered_keys(1024, 4096, 'n');
  for (const Disk::Kind kind : kBothKinds) {
    Scenario pool(kind, std::uint64_t{10} << 20);
    pool.options.shape = {};
    pool.options.shape.seed = 1;
    pool.start();
    REQUIRE(put_all(*pool.session, before) == Status::Ok);
    Outcomes found;
    pool.at_barrier = [&](Barrier why) {
      if (why != Barrier::ChunkZero && why != Barrier::ChunkPublish)
        found.merge(pool.after_power_cuts(2));
    };
    REQUIRE(put_all(*pool.session, after) == Status::Ok);
    CHECK((found == Outcomes{before, after}));
    CHECK((pool.after_power_cuts(2) == Outcomes{after}));
  }
}

}  // namespace dewar::test::sim
