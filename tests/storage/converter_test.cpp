// Values that the first release logged are written again in parts, in the background.
#include "storage/admin.h"
#include "storage/types/long_string.h"
#include "tests/storage/fixture.h"
#include "tests/storage/sample_pool.h"
#include "tests/support/catch.h"

namespace dewar::storage::sample {
namespace {

// A pool that the first release wrote, with one list of a sixteenth of its size.
struct OldPool : test::StoreFixture {
  static constexpr int kElements = 2500;

  OldPool() : StoreFixture(kMinPoolBytes) {
    options.logged_collections = true;
    open();
    for (int i = 0; i < kElements; ++i) push();
    const auto expire = [&](Txn& txn) { txn.set_expiry(0, key(), kDeadline); };
    REQUIRE(transact(client->session, expire) == Status::Ok);
  }

  [[nodiscard]] Key key() const { return client->session.key("list"); }
  void upgrade() {
    options.logged_collections = false;
    open();
  }
  void push() {
    model.push_back(text_of(100, pushes++));
    REQUIRE(Status::Ok == transact(client->session, [&](Txn& txn) {
              add_to<List>(txn, key(), [&](List& list) { list.push_back(model.back()); });
            }));
  }
  void fill() {
    while (store->stats().evicted == 0 &&
           client->put(std::to_string(fillers), text_of(900, 1)) == Status::Ok)
      ++fillers;
  }
  void check_list() {
    std::vector<std::string> found;
    transact(client->session, [&](Txn& txn) {
      const Item item = txn.find(0, key());
      REQUIRE(item.expiry == kDeadline);
      txn.view<List>(item).for_each([&](std::string_view element) { found.emplace_back(element); });
    });
    CHECK((found == model));
  }
  [[nodiscard]] bool converted() const {
    return store->stats().count_of(PartEvent::StagedConversion) != 0;
  }
  // Each slice is a second later than the last.
  bool converts_within(int slices) {
    for (; slices > 0 && !converted(); --slices, clock.time += 1000) maintain(1);
    return converted();
  }

  std::vector<std::string> model;
  std::uint64_t pushes = 0;
  int fillers = 0;
};

}  // namespace

TEST_CASE_METHOD(OldPool, "a large logged value is converted unasked, and then needs no DRAM") {
  upgrade();
  CHECK(converts_within(100));
  check_list();
  CHECK(store->stats().dram_used == 0);
  CHECK(store->stats().pool_used < kElements * 120);
  open();
  check_list();
}

TEST_CASE_METHOD(OldPool, "a conversion catches up with writes, and with a log that is rewritten") {
  upgrade();
  const bool rewrites = GENERATE(false, true);
  for (int slice = 0; slice < 100 && !converted(); ++slice) {
    for (int i = 0; i < 200; ++i) push();
    if (rewrites && slice == 1) {
      model.erase(model.begin(), model.begin() + kElements - 500);
      transact(client->session,
               [&](Txn& txn) { txn.edit<List>(txn.find(0, key())).erase(0, kElements - 500); });
    }
    maintain(1);
  }
  CHECK(converted());
  check_list();
}

TEST_CASE_METHOD(OldPool, "a conversion that is cut short leaves nothing behind") {
  upgrade();
  const std::uint64_t used = store->stats().pool_used;
  check_list();
  maintain(4);
  REQUIRE(store->stats().pool_used > used);
  if (GENERATE(false, true)) {
    open();
    CHECK(store->stats().pool_used == used);
    check_list();
  } else {
    CHECK(client->erase("list"));
    maintain(4);
    CHECK(store->stats().pool_used == 0);
    CHECK(!client->has("list"));
  }
}

TEST_CASE_METHOD(OldPool,
                 "a full pool stays whole, and converts once it has room or evicts anyway") {
  options.limits.policy = Policy::NoEviction;
  open();
  fill();
  const bool evicts = GENERATE(false, true);
  options.limits.policy = evicts ? Policy::AllKeys : Policy::NoEviction;
  std::string log;
  options.log = [&](Severity /*severity*/, std::string_view line) { log += line; };
  upgrade();
  check_list();
  CHECK(!converts_within(30));
  CHECK(keys() == fillers + 1U);
  CHECK_THAT(log, test::Has("until the pool has room"));
  check_list();
  for (int i = 0; i < fillers / 2 && !evicts; ++i) client->erase(std::to_string(i));
  if (evicts) fill();
  CAPTURE(evicts);
  CHECK(converts_within(100));
  check_list();
}

TEST_CASE("a long logged string is converted a slice at a time") {
  test::StoreFixture pool(kMinPoolBytes);
  pool.options.logged_collections = true;
  std::string text = text_of(300'000, 1);
  Session* session = &pool.open().session;
  transact(*session, [&](Txn& txn) { txn.write_at(0, session->key("text"), 0, text); });
  transact(*session, [&](Txn& txn) { txn.write_at(0, session->key("text"), 70'000, "patch"); });
  text.replace(70'000, 5, "patch");
  pool.options.logged_collections = false;
  CHECK(pool.open().get("text") == text);
  const std::uint64_t used = pool.store->stats().pool_used;
  pool.maintain(2);
  CHECK(pool.store->stats().pool_used > used);
  CHECK(pool.store->stats().pool_used < used + text.size() / 4);
  pool.maintain(30);
  CHECK((pool.open().get("text") == text));
  CHECK(pool.store->stats().dram_used == 0);
}

TEST_CASE("the zeros that a logged string leaves out count towards its conversion") {
  const bool fits = GENERATE(true, false);
  test::StoreFixture pool(kMinPoolBytes);
  pool.options.logged_collections = true;
  pool.options.limits.policy = Policy::Volatile;
  std::string text = text_of(1000, 1);
  Session* session = &pool.open().session;
  transact(*session, [&](Txn& txn) { txn.write_at(0, session->key("bits"), 0, text); });
  text.resize(fits ? kMinPoolBytes / 8 : 2 * kMinPoolBytes);
  REQUIRE(Status::Ok == transact(*session, [&](Txn& txn) {
            txn.edit<LongString>(txn.find(0, session->key("bits"))).write_at(text.size(), "end");
          }));
  text += "end";
  pool.options.logged_collections = false;
  test::Client& client = pool.open();
  for (int i = 0; pool.store->stats().evicted == 0; ++i)
    client.put(std::to_string(i), text_of(900, 1), kDeadline);
  const std::uint64_t keys = pool.keys();
  CHECK((client.get("bits") == text));
  pool.maintain(1);
  CHECK(pool.keys() > keys - keys / 8);
  pool.maintain(100);
  CHECK(pool.keys() > keys - keys / 4);
  CHECK(pool.store->stats().count_of(PartEvent::StagedConversion) == (fits ? 1 : 0));
  CHECK((pool.open().get("bits") == text));
}

}  // namespace dewar::storage::sample
