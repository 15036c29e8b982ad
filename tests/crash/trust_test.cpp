// What a start makes of its device's unsafe shutdowns, and what a rollback leaves of expiry.
#include "storage/types/hash.h"
#include "tests/crash/scenario.h"
#include "tests/support/catch.h"

namespace dewar::test::sim {

TEST_CASE("a pool that was in use at an unsafe shutdown starts empty", "[trust]") {
  const Contents keys{{"k", "v"}};
  Scenario pool(Disk::Kind::Pmem);
  pool.disk.unsafe_shutdowns = 3;
  pool.start();
  put_all(*pool.session, keys);
  const auto after_power_cut = [&](std::optional<std::uint64_t> count) {
    Disk image = pool.disk.after_losing_all_pending();
    image.unsafe_shutdowns = count;
    return image;
  };
  CHECK(pool.recover(after_power_cut(3)) == keys);
  CHECK(pool.recover(after_power_cut({})).empty());
  CHECK(pool.recover(after_power_cut({}).in_the_boot_of(pool.disk)) == keys);

  SECTION("and then counts from there") {
    pool.start(after_power_cut(4));
    CHECK_THAT(pool.store->report().discard_reason, Has("unsafe shutdown"));
    put_all(*pool.session, keys);
    CHECK(pool.recover(after_power_cut(4)) == keys);
  }
  SECTION("but not one that had stopped") {
    REQUIRE(pool.store->close());
    CHECK(pool.recover(after_power_cut(4)) == keys);
  }
}

TEST_CASE("a key that a transaction found expired stays gone when that rolls back", "[trust]") {
  Scenario pool(GENERATE(Disk::Kind::Pmem, Disk::Kind::File));
  pool.start();
  put_all(*pool.session, {{"k", "v"}}, pool.clock.time + 10);
  pool.clock.time += 11;
  pool.session->begin_batch();
  {
    Txn txn(*pool.session, Intent::Grow);
    txn.declare_all();
    CHECK(!txn.find(0, pool.session->key("k")));
    pool.clock.time -= 11;
    if (GENERATE(false, true)) txn.flush_all();
    if (GENERATE(false, true)) {
      txn.put(0, pool.session->key("huge"), std::string(100 * kTinyChunk, 'x'));
      CHECK(txn.commit() == Status::TooLarge);
    }
  }
  REQUIRE(pool.session->end_batch() == Status::Ok);
  CHECK(!get(*pool.session, "k"));
  CHECK(pool.after_power_cuts() == std::set<Contents>{{}});
  CHECK(pool.store->stats().expired == 1);
}

TEST_CASE("so does a field of a hash", "[trust]") {
  Scenario pool(Disk::Kind::Pmem);
  pool.start();
  const auto fields = [&] {
    Txn txn(*pool.session, Intent::Read);  // it is never committed
    txn.declare_all();
    return txn.view<Hash>(txn.find(0, pool.session->key("h"))).size();
  };
  {
    Txn txn(*pool.session, Intent::Grow);
    txn.declare_all();
    auto& hash = txn.create<ExpiringHash>(0, pool.session->key("h"));
    hash.set("lasting", "v");
    hash.set_with_deadline("brief", "v", pool.clock.time + 10);
    REQUIRE(txn.commit() == Status::Ok);
  }
  CHECK(fields() == 2);
  pool.clock.time += 11;
  CHECK(fields() == 1);
  pool.clock.time -= 11;
  pool.start(pool.disk.after_losing_all_pending());
  CHECK(fields() == 1);
}

}  // namespace dewar::test::sim
