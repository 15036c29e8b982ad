// Which pools keep their keys after a stop or a crash, and which start empty.
#include "tests/storage/sample_file.h"

namespace dewar::storage::sample {
namespace {

using test::Has;

// The keys stay gone at the start after that, which has no reason to discard anything.
void expect_discard(PoolFile& pool, const std::string& reason) {
  for (const Start start : {Start::Discarded, Start::Recovered}) {
    Store store(pool.options);
    CHECK(name(store.report().start) == name(start));
    if (start == Start::Discarded) CHECK_THAT(store.report().discard_reason, Has(reason));
    CHECK(contents_of(store, pool.written).empty());
  }
}

Options options_syncing(bool always) {
  Options options = small_pool_options();
  options.sync_always = always;
  return options;
}

void switch_to_a_copy(PoolFile& pool) { pool.options.path = pool.dir.write("copy", pool.bytes()); }

}  // namespace

TEST_CASE("A pool is trusted after a kill in the same boot") {
  PoolFile pool(Stop::Killed, options_syncing(GENERATE(false, true)));
  expect_start(pool, Start::Recovered);
}

TEST_CASE("A cleanly stopped pool can be copied, and outlives its boot") {
  PoolFile pool;
  pretend_another_boot(pool);
  switch_to_a_copy(pool);
  expect_start(pool, Start::Clean);
}

TEST_CASE("A copy of a dirty pool starts empty") {
  PoolFile pool(Stop::Killed, options_syncing(GENERATE(false, true)));
  switch_to_a_copy(pool);
  expect_discard(pool, "it is a copy");
}

TEST_CASE("A dirty pool can be renamed") {
  PoolFile pool(Stop::Killed);
  const std::string old_path = std::exchange(pool.options.path, pool.dir.file("renamed"));
  REQUIRE(rename(old_path.c_str(), pool.options.path.c_str()) == 0);
  expect_start(pool, Start::Recovered);
}

TEST_CASE("After a host crash, the last run's pool-sync decides and not the next one's") {
  const bool synced = GENERATE(false, true);
  PoolFile pool(Stop::Killed, options_syncing(synced));
  pretend_another_boot(pool);
  pool.options.sync_always = GENERATE(false, true);
  CHECK(inspect_pool(pool.options.path).distrust.empty() == synced);
  synced ? expect_start(pool, Start::Recovered) : expect_discard(pool, "the host went down");
}

TEST_CASE("pool-max-downtime starts empty after a longer gap, and only then") {
  const Stop stop = GENERATE(Stop::Clean, Stop::Killed);
  PoolFile pool(stop);
  pool.options.max_downtime = 10'000;
  if (GENERATE(false, true)) {
    pool.clock.time += 10'001;
    expect_discard(pool, "down for 10.0 s, longer than pool-max-downtime");
  } else {
    pool.clock.time += 10'000;
    expect_start(pool, stop == Stop::Clean ? Start::Clean : Start::Recovered);
  }
}

TEST_CASE("A clock that has been set back does not hide downtime") {
  PoolFile pool(Stop::Killed);
  pool.options.max_downtime = 2000;
  const Millis step = GENERATE(Millis{3000}, Millis{365} * 24 * 3600 * 1000);
  pool.clock.time -= step;
  pool.clock.booted -= step;
  SECTION("within a boot the gap is still known") {
    pool.clock.time += 1500;
    if (GENERATE(false, true)) return expect_start(pool, Start::Recovered);
    pool.clock.time += 2500;
    expect_discard(pool, "down for 4.0 s");
  }
  SECTION("across a reboot it is not") {
    pool.edit([](std::string& image) {
      put_state(image, State::Status, static_cast<Word>(PoolStatus::Clean));
    });
    pretend_another_boot(pool);
    expect_discard(pool, "ahead of this clock");
  }
}

TEST_CASE("A volatile device keeps its keys for one boot, however it was stopped") {
  struct Volatile final : StringMedium {
    Volatile(std::string& bytes, std::uint64_t boot_id) : StringMedium(bytes, true) {
      traits_.is_pmem = false;
      traits_.in_memory = true;
      traits_.boot_id = boot_id;
    }
  };
  std::string device(kSmallPoolBytes, '\0');
  const auto start_in_boot = [&](std::uint64_t boot_id) {
    return Store(options_syncing(true), std::make_unique<Volatile>(device, boot_id));
  };
  {
    Store first = start_in_boot(1);
    REQUIRE(populate(first));
    CHECK(!first.report().survives_power_loss);
  }
  {
    Store second = start_in_boot(1);
    CHECK(second.report().recovered_keys == 47);
    REQUIRE(second.close());
  }
  const Store third = start_in_boot(2);
  CHECK(third.report().recovered_keys == 0);
  CHECK_THAT(third.report().discard_reason, Has("from before a reboot"));
}

TEST_CASE("A page that the kernel failed to write back ends the pool's service, and its keys") {
  struct Failing final : StringMedium {
    using StringMedium::StringMedium;
    bool lost_a_write() override { return true; }
  };
  std::string file(kSmallPoolBytes, '\0');
  {
    Store store(small_pool_options(), std::make_unique<Failing>(file));
    REQUIRE(populate(store));
    Session(store).maintain();
    CHECK(store.failed());
  }
  const Store next(small_pool_options(), std::make_unique<StringMedium>(file));
  CHECK_THAT(next.report().discard_reason, Has("the disk failed to write"));
}

TEST_CASE("Downtime counts from the last heartbeat, not from the start") {
  PoolFile pool;
  pool.options.max_downtime = 10'000;
  {
    Store store(pool.options);
    pool.clock.time += 3'600'000;
    Session(store).maintain();
  }
  pool.clock.time += 9000;
  expect_start(pool, Start::Recovered);
}

TEST_CASE("Opening a pool without serving it does not shorten its downtime") {
  PoolFile pool;
  pool.options.max_downtime = 10'000;
  pool.clock.time += 9000;
  if (GENERATE(false, true)) {
    grow_pool(pool.options.path, kMinPoolBytes);
  } else {
    const Store killed_in_recovery(pool.options);
  }
  pool.clock.time += 9000;
  expect_discard(pool, "down for 18.0 s");
}

TEST_CASE("Any number of recovery threads finds the same keys", "[threads]") {
  PoolFile pool(Stop::Killed);
  for (const unsigned threads : {2U, 7U, 64U, 1U}) {
    pool.options.recovery_threads = threads;
    expect_start(pool, Start::Recovered);
  }
}

}  // namespace dewar::storage::sample
