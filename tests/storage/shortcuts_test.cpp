#include "storage/base/hashing.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

using namespace dewar::storage;
using namespace dewar::test;

TEST_CASE("shortcuts leave the same keys and counts as transactions, whatever they meet") {
  constexpr std::array<std::size_t, 8> kSizes{0, 1, 100, 101, 1500, 4096, 9000, 300'000};
  const unsigned hash_bits = GENERATE(8U, 64U);
  std::array<StoreFixture, 2> stores{StoreFixture(std::uint64_t{48} << 20),
                                     StoreFixture(std::uint64_t{48} << 20)};
  auto& [quick, slow] = stores;
  const auto on_both = [&](const auto& act) { std::for_each(stores.begin(), stores.end(), act); };
  on_both([&](StoreFixture& store) { store.options.shape.hash_bits = hash_bits; });
  Random random(hash_bits);
  for (int life = 0; life < 3; ++life) {
    on_both([](StoreFixture& store) { store.open(); });
    int wrong = 0;
    for (int i = 0; i < 3000; ++i) {
      const std::string name = std::to_string(random.below(100));
      const std::uint64_t kind = random.below(20);
      if (kind < 8) {
        const std::string value = pattern(kSizes.at(random.below(kind == 0 ? 8 : 7)), i);
        const Millis expiry = kind % 4 == 1 ? quick.clock.now() + 100 : kNoExpiry;
        wrong += quick.client->put_quickly(name, value, expiry) != Status::Ok ? 1 : 0;
        wrong += slow.client->put(name, value, expiry) != Status::Ok ? 1 : 0;
      } else if (kind == 8) {
        on_both([&](StoreFixture& store) {
          Txn txn(store.client->session, Intent::Grow);
          txn.declare_all();
          txn.write_at(0, store.client->session.key(name), 600, "a logged string");
          wrong += txn.commit() != Status::Ok ? 1 : 0;
        });
      } else {
        wrong += quick.client->get_quickly(name) != slow.client->get(name) ? 1 : 0;
      }
      on_both([](StoreFixture& store) { store.clock.time += 1; });
    }
    CHECK(wrong == 0);
    CHECK(quick.client->shortcuts > 1500);
    const auto counts = [](const StoreFixture& store) {
      const Stats stats = store.store->stats();
      return std::vector<std::uint64_t>{stats.databases[0].keys,
                                        stats.databases[0].expiring,
                                        stats.pool_used,
                                        stats.dram_hits,
                                        stats.pool_hits,
                                        stats.misses,
                                        stats.expired};
    };
    CHECK(counts(quick) == counts(slow));
  }
}

TEST_CASE("a deadline that a shortcut has set is swept without a read") {
  StoreFixture fixture(std::uint64_t{4} << 20);
  Client& client = fixture.open();
  fixture.maintain(20);
  REQUIRE(client.put_quickly("brief", "value", fixture.clock.now() + 5) == Status::Ok);
  REQUIRE(client.shortcuts == 1);
  fixture.clock.time += 10;
  fixture.maintain(20);
  CHECK(fixture.keys() == 0);
}
