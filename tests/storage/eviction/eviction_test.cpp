#include <sys/mman.h>
#include <sys/resource.h>

#include "storage/pool/medium.h"
#include "storage/types/list.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

using namespace dewar::storage;
using namespace dewar::test;

namespace {

constexpr std::uint64_t kSmallPool = std::uint64_t{8} << 20;

std::string numbered(const std::string& prefix, std::uint64_t number) {
  return prefix + std::to_string(number);
}

// Returns how many were refused.
std::uint64_t write_keys(Client& client, const std::string& prefix, std::uint64_t count,
                         std::size_t size, Millis expiry = kNoExpiry) {
  const std::string value = pattern(size, size);
  std::uint64_t refused = 0;
  for (std::uint64_t i = 0; i < count; ++i)
    refused += client.put(numbered(prefix, i), value, expiry) != Status::Ok ? 1 : 0;
  return refused;
}

std::uint64_t count_keys(Client& client, const std::string& prefix, std::uint64_t count,
                         Touch touch = Touch::None) {
  std::uint64_t present = 0;
  for (std::uint64_t i = 0; i < count; ++i)
    present += client.get(numbered(prefix, i), 0, touch) ? 1 : 0;
  return present;
}

}  // namespace

TEST_CASE("room follows the workload from one value size to the next") {
  constexpr std::uint64_t kPool = std::uint64_t{64} << 20;
  StoreFixture fixture(kPool);
  Client& client = fixture.open();
  for (const std::size_t size : {1000, 4096, 300'000, 1500}) {
    const std::uint64_t count = 3 * kPool / size;
    const std::string prefix = numbered("size", size) + ":";
    CHECK(write_keys(client, prefix, count, size) == 0);
    CHECK(count_keys(client, prefix, count, Touch::Read) * size >= kPool * 85 / 100);
  }
  const std::string large = pattern(kPool * 2 / 5, 1);
  CHECK(client.put("large", large) == Status::Ok);
  CHECK((fixture.open().get("large") == large));
}

TEST_CASE("a scan over cold keys leaves the hot set in place") {
  StoreFixture fixture(kSmallPool);
  Client& client = fixture.open();
  // In a pool that is already full, the hot keys start on probation.
  const bool full = GENERATE(false, true);
  const std::uint64_t hot = full ? 500 : 2000;
  if (full) write_keys(client, "filler", 2 * kSmallPool / 1000, 1000);
  write_keys(client, "hot", hot, 1000);
  for (int pass = 0; pass < 3; ++pass) count_keys(client, "hot", hot, Touch::Read);
  CHECK(write_keys(client, "cold", 4 * kSmallPool / 1000, 1000) == 0);
  CHECK(count_keys(client, "hot", hot) >= hot * 97 / 100);
}

TEST_CASE("old keys that nobody reads give way to new ones") {
  StoreFixture fixture(kSmallPool);
  Client& client = fixture.open();
  const std::uint64_t count = kSmallPool / 1000;
  write_keys(client, "old", count, 1000);
  write_keys(client, "new", 2 * count, 1000);
  CHECK(count_keys(client, "old", count) < count / 50);
}

TEST_CASE("a volatile policy never evicts a key without a deadline") {
  StoreFixture fixture(kSmallPool);
  fixture.options.limits.policy =
      GENERATE(Policy::Volatile, Policy::VolatileRandom, Policy::VolatileTtl);
  Client& client = fixture.open();
  write_keys(client, "kept", 3000, 1000);
  CHECK(write_keys(client, "lent", 12'000, 1000, fixture.clock.now() + 60'000) == 0);
  const std::uint64_t evicted = fixture.store->stats().evicted;
  CHECK(client.put("huge", pattern(6 << 20, 1)) == Status::NoRoom);
  CHECK(fixture.store->stats().evicted == evicted);

  const std::uint64_t refused = write_keys(client, "more", 5000, 1000);
  CHECK(refused > 0);
  CHECK(count_keys(client, "lent", 12'000) == 0);
  CHECK(count_keys(client, "kept", 3000) + count_keys(client, "more", 5000) == 8000 - refused);
}

// The pool's pages are unmapped first, so each chunk that is looked at costs a page fault.
TEST_CASE("a refusal under a volatile policy does not search the pool", "[native]") {
  StoreFixture fixture(std::uint64_t{32} << 20);
  fixture.options.limits.policy =
      GENERATE(Policy::Volatile, Policy::VolatileRandom, Policy::VolatileTtl);
  std::unique_ptr<Medium> medium =
      open_medium(fixture.options.path, Access::Serve, fixture.options.size);
  const std::span<char> pool = medium->bytes();
  Store store(fixture.options, std::move(medium));
  Client client(store);
  const std::string value(1040, 'v');  // in one size class, whatever the key
  const Millis later = fixture.clock.now() + 1'000'000;
  int keys = 0;
  while (client.put(std::to_string(keys), value, keys % 20 == 0 ? later : kNoExpiry) == Status::Ok)
    ++keys;
  REQUIRE(store.stats().databases[0].expiring == 0);

  const auto faults_of_refusing = [&](const std::string& key, const std::string& refused) {
    REQUIRE(client.put(key, refused) == Status::NoRoom);
    madvise(pool.data(), pool.size(), MADV_DONTNEED);
    rusage before{};
    rusage after{};
    getrusage(RUSAGE_THREAD, &before);
    REQUIRE(client.put(key, refused) == Status::NoRoom);
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_minflt - before.ru_minflt;
  };
  CHECK(faults_of_refusing("new", value) < 50);
  CHECK(faults_of_refusing("new", std::string(1 << 20, 'v')) < 50);

  const auto expire = [&](int key) {
    Txn txn(client.session, Intent::Shrink);
    txn.declare_all();
    txn.set_expiry(0, client.session.key(std::to_string(key)), later);
    REQUIRE(txn.commit() == Status::Ok);
  };
  expire(1);  // but the write is using it
  CHECK(faults_of_refusing("1", value) < 50);
  for (int key = 1; key < keys; key += 100) expire(key);  // but they are too few
  CHECK(faults_of_refusing("new", std::string(1 << 20, 'v')) < 50);
  CHECK(client.put("new", value) == Status::Ok);
}

TEST_CASE("volatile-ttl evicts the nearest deadlines first") {
  StoreFixture fixture(kSmallPool);
  fixture.options.limits.policy = Policy::VolatileTtl;
  Client& client = fixture.open();
  const std::string value = pattern(1000, 1);
  for (std::uint64_t i = 0; i < 3000; ++i) {
    client.put(numbered("late", i), value, fixture.clock.now() + 1'000'000);
    client.put(numbered("soon", i), value, fixture.clock.now() + 1000);
  }
  CHECK(write_keys(client, "new", 3000, 1000) == 0);
  CHECK(count_keys(client, "soon", 3000) < 3000);
  CHECK(count_keys(client, "late", 3000) == 3000);
}

TEST_CASE("noeviction refuses, loses nothing, and still lets data be removed") {
  StoreFixture fixture(kSmallPool);
  fixture.options.limits.policy = Policy::NoEviction;
  Client& client = fixture.open();
  const Key list = client.session.key("list");
  const auto edit_list = [&](Intent intent, const std::function<void(List&)>& change) {
    Txn txn(client.session, intent);
    txn.declare(0, list);
    const Item item = txn.find(0, list);
    change(item ? txn.edit<List>(item) : txn.create<List>(0, list));
    return txn.commit();
  };
  for (int i = 0; i < 3000; ++i)
    edit_list(Intent::Grow, [](List& items) { items.push_back("an element of the list"); });
  const std::uint64_t refused = write_keys(client, "key", 60'000, 100);
  REQUIRE(refused > 0);
  CHECK(count_keys(client, "key", 60'000) == 60'000 - refused);

  for (int i = 0; i < 2990; ++i)
    REQUIRE(edit_list(Intent::Shrink, [](List& items) { items.erase(0, 1); }) == Status::Ok);
  {
    Txn txn(client.session, Intent::Shrink);
    txn.declare_all();
    for (std::uint64_t i = 0; i < 20'000; i += 2)
      txn.erase(0, client.session.key(numbered("key", i)));
    CHECK(txn.commit() == Status::Ok);
  }
  // The freed slots are of another size, and scattered.
  CHECK(write_keys(client, "other", 800, 1000) == 0);
  CHECK(fixture.store->stats().evicted == 0);
  CHECK(count_keys(fixture.open(), "key", 60'000) == 50'000 - refused);
}

TEST_CASE("what can never fit is refused before anything is evicted") {
  StoreFixture fixture(kSmallPool);
  Client& client = fixture.open();
  REQUIRE(client.put("large", pattern(5 << 20, 1)) == Status::Ok);
  write_keys(client, "key", 1000, 1000);
  CHECK(client.put("larger", pattern(9 << 20, 2)) == Status::TooLarge);
  CHECK(client.put("large", pattern(5 << 20, 3)) == Status::TooLarge);
  CHECK(client.put(std::string(kMaxKeyBytes + 1, 'k'), "value") == Status::KeyTooLong);
  CHECK(client.put(std::string(kMaxKeyBytes, 'k'), pattern(100'000, 4)) == Status::Ok);
  CHECK(fixture.store->stats().evicted == 0);
  CHECK((client.get("large") == pattern(5 << 20, 1)));
  CHECK((fixture.open().get(std::string(kMaxKeyBytes, 'k')) == pattern(100'000, 4)));
}

TEST_CASE("expired keys go before live ones, also after a restart") {
  StoreFixture fixture(kSmallPool);
  write_keys(fixture.open(), "live", 3000, 1000);
  write_keys(*fixture.client, "brief", 3500, 1000, fixture.clock.now() + 10);
  fixture.clock.time += 11;
  Client& client = GENERATE(true, false) ? fixture.open() : *fixture.client;
  write_keys(client, "new", 3500, 1000);
  CHECK(fixture.store->stats().evicted == 0);
  fixture.maintain(50);
  CHECK(fixture.store->stats().expired == 3500);
  CHECK(fixture.keys() == 6500);
}

TEST_CASE("lowering the limit at run time frees room in the background") {
  StoreFixture fixture(kSmallPool);
  Client& client = fixture.open();
  write_keys(client, "key", 7000, 1000);
  fixture.options.limits.max_bytes = 2 << 20;
  fixture.store->set_limits(fixture.options.limits);
  fixture.maintain(50);
  CHECK(fixture.store->stats().pool_used <= 2 << 20);
  CHECK(fixture.keys() > 1700);

  fixture.options.limits.max_bytes = 0;
  fixture.store->set_limits(fixture.options.limits);
  write_keys(client, "more", 7000, 1000);
  CHECK(fixture.keys() > 6800);
}

TEST_CASE("a flood of tiny keys is bounded by the index limit") {
  StoreFixture fixture(kSmallPool);
  fixture.options.limits.index_bytes = 160'000;
  const bool evicting = GENERATE(true, false);
  fixture.options.limits.policy = evicting ? Policy::AllKeys : Policy::NoEviction;
  Client& client = fixture.open();
  CHECK((write_keys(client, "k", 40'000, 1) == 0) == evicting);
  const Stats stats = fixture.store->stats();
  CHECK(stats.max_keys == 10'000);
  CHECK((fixture.keys() > 9900 && fixture.keys() < 10'100));
  CHECK(client.put(evicting ? "k39999" : "k0", "overwritten") == Status::Ok);
}
