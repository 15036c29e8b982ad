// What `pool-sync everysec` promises about time. simulation_test.cpp covers its crashes.
#include "tests/crash/scenario.h"
#include "tests/support/catch.h"

namespace dewar::test::sim {
namespace {

struct EverySecond {
  EverySecond() {
    pool.options.sync_always = false;
    pool.options.sync_every_second = true;
    pool.options.log_bytes = 65536;
    pool.start();
  }

  Scenario pool{Disk::Kind::File};
};

}  // namespace

TEST_CASE_METHOD(EverySecond, "a reply waits for no sync, and one follows within a second",
                 "[everysec]") {
  const Contents both{{"a", "1"}, {"b", "2"}};
  pool.barriers.clear();
  REQUIRE(put_all(*pool.session, both) == Status::Ok);
  pool.store->sync_log();
  CHECK(pool.barriers.empty());
  CHECK(pool.recover(pool.disk.after_kill()) == both);
  CHECK(pool.after_power_cuts(100) == std::set<Contents>{{}, both});

  pool.clock.time += 1000;
  pool.store->sync_log();
  CHECK(pool.after_power_cuts(100) == std::set<Contents>{both});
}

TEST_CASE_METHOD(EverySecond, "writers are told to wait before the disk is two seconds behind",
                 "[everysec]") {
  pool.clock.time += 60'000;
  pool.store->sync_log();
  put_all(*pool.session, {{"k", "v"}});
  pool.clock.time += 1000;
  CHECK_FALSE(pool.store->disk_is_behind());
  bool behind = false;
  pool.at_barrier = [&](Barrier /*why*/) {
    pool.clock.time += 900;
    behind = pool.store->disk_is_behind();
  };
  pool.store->sync_log();
  pool.at_barrier = {};
  CHECK(behind);
  CHECK_FALSE(pool.store->disk_is_behind());
}

}  // namespace dewar::test::sim
