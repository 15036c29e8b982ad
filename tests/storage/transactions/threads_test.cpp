#include <thread>

#include "storage/admin.h"
#include "storage/base/hashing.h"
#include "storage/types/hash.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

using namespace dewar::storage;
using namespace dewar::test;

namespace {

// Runs `work` on three sessions beside a maintenance thread, and adds up what they return.
int run_sessions(StoreFixture& fixture, const std::function<int(Client&, Random&)>& work) {
  std::atomic<int> total{0};
  const std::jthread background([&](const std::stop_token& stop) {
    for (Session session(*fixture.store); !stop.stop_requested(); fixture.clock.time += 1) {
      session.maintain();
      static_cast<void>(fixture.store->stats());
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
  std::vector<std::jthread> threads;
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    threads.emplace_back([&, seed] {
      Client client(*fixture.store);
      Random random(seed);
      total += work(client, random);
    });
  }
  threads.clear();
  return total;
}

int add_to(Txn& txn, const Key& key, int amount) {
  const Item item = txn.find(0, key);
  const int sum = (item ? std::stoi(std::string(txn.string(item))) : 0) + amount;
  if (amount != 0) txn.put(0, key, std::to_string(sum));
  return sum;
}

}  // namespace

TEST_CASE("transfers between keys are isolated across threads", "[threads]") {
  StoreFixture fixture(std::uint64_t{4} << 20);
  fixture.options.sync_always = GENERATE(false, true);
  fixture.open();
  const int rounds = fixture.options.sync_always ? 60 : 4000;
  const auto total = [](Session& session) {
    Txn txn(session, Intent::Read);
    txn.declare_all();
    int sum = 0;
    for (int i = 0; i < 8; ++i) sum += add_to(txn, session.key(std::to_string(i)), 0);
    return txn.commit() == Status::Ok ? sum : -1;
  };
  const int faults = run_sessions(fixture, [&](Client& client, Random& random) {
    int seen = 0;
    for (int i = 0; i < rounds; ++i) {
      client.session.begin_batch();
      const std::string from = std::to_string(random.below(8));
      const std::string to = std::to_string(random.below(8));
      {
        Txn txn(client.session, Intent::Grow);
        txn.declare(0, client.session.key(from));
        txn.declare(0, client.session.key(to));
        add_to(txn, client.session.key(from), -5);
        add_to(txn, client.session.key(to), 5);
        seen += txn.commit() != Status::Ok ? 1 : 0;
      }
      if (i % 10 == 0) seen += total(client.session) != 0 ? 1 : 0;
      seen += client.session.end_batch() != Status::Ok ? 1 : 0;
    }
    return seen;
  });
  CHECK(faults == 0);
  CHECK(total(fixture.open().session) == 0);
}

TEST_CASE("threads that all make collections go cold do not trip over each other", "[threads]") {
  StoreFixture fixture(std::uint64_t{8} << 20);
  fixture.options.shape.shard_bits = 1;
  fixture.options.limits.dram_bytes = 1;
  fixture.open();
  const std::string value = pattern(9000, 1);
  const int faults = run_sessions(fixture, [&](Client& client, Random& random) {
    int seen = 0;
    for (int i = 0; i < 10'000; ++i) {
      const std::string name = std::to_string(random.below(20));
      Txn txn(client.session, Intent::Grow);
      txn.declare(0, client.session.key(name));
      txn.create<Hash>(0, client.session.key(name)).set("field", value);
      seen += txn.commit() != Status::Ok ? 1 : 0;
    }
    return seen;
  });
  CHECK(faults == 0);
  CHECK(fixture.keys() == 20);
}

TEST_CASE("no value is torn or refused while threads evict, relocate, expire and flush",
          "[threads]") {
  StoreFixture fixture(std::uint64_t{4} << 20);
  fixture.options.shape.chunk_bytes = 8192;
  fixture.options.shape.shard_bits = 6;
  fixture.options.limits.dram_bytes = 256 << 10;
  fixture.open();
  const int faults = run_sessions(fixture, [&](Client& client, Random& random) {
    int seen = 0;
    for (int i = 0; i < 8000; ++i) {
      const std::uint64_t number = random.below(random.below(2) == 0 ? 50 : 8000);
      const std::string name = std::to_string(number);
      const Key key = client.session.key(name);
      const Lookup lookup{key.hash, 0, true};
      client.session.prefetch({&lookup, 1});
      const std::uint64_t kind = random.below(100);
      if (kind < 45) {
        const std::size_t size = random.below(kind == 0 ? 60'000 : i / 1000 % 2 == 0 ? 600 : 4000);
        seen += client.put_quickly(name, pattern(size, size + number),
                                   kind < 8 ? fixture.clock.now() + 3 : kNoExpiry) != Status::Ok
                    ? 1
                    : 0;
      } else if (kind < 85) {
        const std::optional<std::string> value =
            i % 2 == 0 ? client.get(name) : client.get_quickly(name);
        seen += value && *value != pattern(value->size(), value->size() + number) ? 1 : 0;
      } else if (kind < 90) {
        client.erase(name);
      } else {
        Txn txn(client.session, Intent::Grow);
        if (i % 300 == 0) {
          txn.declare_all();
          txn.flush(1);
        }
        txn.declare(1, key);
        const Item item = txn.find(1, key);
        (item ? txn.edit<Hash>(item) : txn.create<Hash>(1, key))
            .set(std::to_string(random.below(50)), pattern(200, i));
        seen += txn.commit() != Status::Ok ? 1 : 0;
      }
    }
    return seen;
  });
  CHECK(faults == 0);
  const Stats stats = fixture.store->stats();
  CHECK((stats.evicted > 0 && stats.relocated > 0 && stats.expired > 0 && stats.dram_hits > 0));
  fixture.open();
  CHECK(fixture.store->stats().pool_used == stats.pool_used);
  CHECK(fixture.keys() == stats.databases[0].keys);
  fixture.client.reset();
  fixture.store.reset();
  CHECK(check_pool(fixture.options.path, {}).damaged == 0);
}

TEST_CASE("a write is not refused for room that another thread is compacting", "[threads]") {
  StoreFixture fixture(std::uint64_t{4} << 20);
  fixture.options.limits.policy = Policy::NoEviction;
  Client& client = fixture.open();
  const Key key = client.session.key("hash");
  const auto change = [&](Intent intent, int first, const std::function<void(Hash&, int)>& edit) {
    Txn txn(client.session, intent);
    txn.declare(0, key);
    const Item item = txn.find(0, key);
    auto&& hash = item ? txn.edit<Hash>(item) : txn.create<Hash>(0, key);
    for (int i = first; i < first + 16; ++i) edit(hash, i);
    return txn.commit() == Status::Ok;
  };
  const std::string field_value(200, 'v');
  const std::string large(std::size_t{2} << 20, 'v');
  int refused = 0;
  for (int round = 0; round < 20; ++round) {
    int fields = 0;
    while (change(Intent::Grow, fields,
                  [&](Hash& hash, int i) { hash.set(std::to_string(i), field_value); }))
      fields += 16;
    for (int first = 0; first < fields; first += 16) {
      REQUIRE(change(Intent::Shrink, first, [](Hash& hash, int i) {
        if (i % 8 != 0) hash.erase(std::to_string(i));
      }));
    }
    const std::jthread background([&](const std::stop_token& stop) {
      for (Session session(*fixture.store); !stop.stop_requested();) session.maintain();
    });
    // The write begins once its bytes fit with some to spare, with much compacting still to do.
    while (fixture.store->stats().pool_used > (5U << 18)) std::this_thread::yield();
    refused += client.put("large", large) != Status::Ok ? 1 : 0;
    client.erase("large");
    client.erase("hash");
  }
  CHECK(refused == 0);
}
