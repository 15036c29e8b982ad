#include "storage/base/hashing.h"
#include "storage/types/hash.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

using namespace dewar::storage;
using namespace dewar::test;

namespace {

constexpr std::uint64_t kHotBudget = std::uint64_t{1} << 20;

struct HotFixture : StoreFixture {
  HotFixture() : StoreFixture(std::uint64_t{64} << 20) {
    options.limits.dram_bytes = kHotBudget;
    options.logged_collections = true;  // no other kind is ever in the hot tier
    open();
  }

  // Returns the number of fields afterwards.
  std::size_t add_fields(const std::string& name, int first, int count) {
    Txn txn(client->session, Intent::Grow);
    const Key key = client->session.key(name);
    txn.declare(0, key);
    const Item item = txn.find(0, key);
    Hash& hash = item ? txn.edit<Hash>(item) : txn.create<Hash>(0, key);
    for (int i = first; i < first + count; ++i) hash.set(std::to_string(i), pattern(100, i));
    const std::size_t size = hash.size();
    return txn.commit() == Status::Ok ? size : 0;
  }

  [[nodiscard]] Stats stats() const { return store->stats(); }
};

}  // namespace

TEST_CASE("hot keys are served from DRAM, the rest from the pool, within the budget") {
  HotFixture fixture;
  Client& client = *fixture.client;
  constexpr int kKeys = 10 * kHotBudget / 500;
  for (int i = 0; i < kKeys; ++i) client.put(std::to_string(i), pattern(500, i));
  CHECK(fixture.stats().dram_used == 0);

  Random random(1);
  int wrong = 0;
  const auto read = [&](int count, int keys) {
    const Stats before = fixture.stats();
    for (int i = 0; i < count; ++i) {
      const std::uint64_t number = random.below(keys);
      wrong += client.get(std::to_string(number)) != pattern(500, number) ? 1 : 0;
      if (i % 100 == 0) fixture.maintain(1);
    }
    return static_cast<double>(fixture.stats().dram_hits - before.dram_hits) / count;
  };
  CHECK(read(2 * kKeys, kKeys) < 0.15);
  read(10'000, 500);
  CHECK(read(5000, 500) > 0.9);
  CHECK(wrong == 0);
  CHECK(fixture.stats().dram_used <= kHotBudget);

  fixture.options.limits.dram_bytes = 0;
  fixture.store->set_limits(fixture.options.limits);
  fixture.maintain(100);
  CHECK(read(1000, 500) == 0);
  CHECK(fixture.stats().dram_keys == 0);
}

TEST_CASE("copies of keys that are not hot stop at 8 MiB, and hot ones keep to their pace") {
  StoreFixture fixture(std::uint64_t{96} << 20);
  Client& client = fixture.open();
  constexpr int kKeys = 60'000;
  for (int i = 0; i < kKeys; ++i) client.put(std::to_string(i), pattern(1000, i));
  const auto mebibytes_after_reading = [&](int times_running) {
    fixture.maintain(1);
    for (int i = 0; i < 2 * kKeys; ++i) client.get(std::to_string(i / times_running % kKeys));
    return fixture.store->stats().dram_used >> 20;
  };
  CHECK(mebibytes_after_reading(1) == 8);
  const std::uint64_t burst = mebibytes_after_reading(2);
  CHECK((burst >= 14 && burst <= 18));
  fixture.clock.time -= 3'600'000;
  CHECK(mebibytes_after_reading(2) == burst);
  fixture.clock.time += 2048;
  CHECK(mebibytes_after_reading(2) == burst + 8);
}

TEST_CASE("a page-sized value earns its copy later than a small one") {
  HotFixture fixture;
  fixture.client->put("small", pattern(100, 1));
  fixture.client->put("page", pattern(4096, 2));
  const auto read_both = [&] {
    CHECK(fixture.client->get("small") == pattern(100, 1));
    CHECK(fixture.client->get("page") == pattern(4096, 2));
    return fixture.stats().dram_keys;
  };
  CHECK(read_both() == 0);
  CHECK(read_both() == 1);
  CHECK(read_both() == 2);
}

TEST_CASE("collections go cold to keep to the budget, and come back whole") {
  HotFixture fixture;
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 1000; ++i)
      REQUIRE(fixture.add_fields(std::to_string(i), round * 20, 20) == (round + 1) * 20U);
    CHECK(fixture.stats().dram_used <= kHotBudget * 11 / 10);
    CHECK(fixture.stats().dram_keys > 20);
  }
}

TEST_CASE("a collection larger than the budget stays only while it is in use") {
  HotFixture fixture;
  REQUIRE(fixture.add_fields("giant", 0, 30'000) == 30'000);
  for (int i = 0; i < 300; ++i) fixture.add_fields(std::to_string(i), 0, 50);
  const std::uint64_t from_pool = fixture.stats().pool_hits;
  CHECK(fixture.add_fields("giant", 30'000, 1) == 30'001);
  CHECK(fixture.stats().pool_hits == from_pool);

  fixture.clock.time += 11'000;
  fixture.maintain(3);
  CHECK(fixture.stats().dram_used <= kHotBudget * 11 / 10);
  CHECK(fixture.add_fields("giant", 30'001, 1) == 30'002);
}
