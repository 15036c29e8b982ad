// Compacting and freeing parts, where that meets a transaction.
#include "storage/admin.h"
#include "tests/storage/fixture.h"
#include "tests/storage/sample_pool.h"
#include "tests/support/catch.h"

namespace dewar::storage::sample {
namespace {

// A list whose first part waits for compaction, and a large string that may be evicted.
struct SparseList : test::StoreFixture {
  using Elements = std::vector<std::string>;

  SparseList() : StoreFixture(kMinPoolBytes) {
    options.limits.policy = Policy::Volatile;
    open();
    REQUIRE(client->put("evictable", half_the_pool, kDeadline) == Status::Ok);
    commit([&](Txn& txn) {
      List& list = txn.create<List>(0, key("sparse"));
      for (const std::string& element : {model[0], text_of(800, 3), model[1]})
        list.push_back(element);
    });
    commit([&](Txn& txn) { edit(txn, "sparse").erase(1, 1); });
  }

  [[nodiscard]] Key key(std::string_view name) const { return client->session.key(name); }
  List& edit(Txn& txn, std::string_view name) const {
    return txn.edit<List>(txn.find(0, key(name)));
  }
  void commit(const std::function<void(Txn&)>& work) {
    REQUIRE(transact(client->session, work) == Status::Ok);
  }
  void make_room(Txn& txn) const {
    txn.end_command();
    txn.put(0, key("large"), half_the_pool);
    REQUIRE(store->stats().evicted == 1);
  }
  [[nodiscard]] std::uint64_t compactions() const {
    return store->stats().count_of(PartEvent::Compaction);
  }
  Elements elements() {
    Elements found;
    commit([&](Txn& txn) {
      txn.view<List>(txn.find(0, key("sparse"))).for_each([&](std::string_view element) {
        found.emplace_back(element);
      });
    });
    return found;
  }

  const std::string half_the_pool = std::string(kMinPoolBytes / 2, 'v');
  Elements model{text_of(2600, 1), text_of(3500, 2)};
};

}  // namespace

TEST_CASE_METHOD(SparseList, "a transaction edits a part that was compacted into a slot it freed") {
  commit([&](Txn& txn) {
    List& brief = txn.create<List>(0, key("brief"));
    for (int i = 0; i < 2; ++i) brief.push_back(model[0]);
    brief.erase(1, 1);
    brief.erase(0, 1);
    make_room(txn);
    REQUIRE(compactions() == 1);
    edit(txn, "sparse").push_front("first");
  });
  model.insert(model.begin(), "first");
  open();
  CHECK((elements() == model));
}

TEST_CASE_METHOD(SparseList, "a sparse part that a rollback brings back is still compacted") {
  {
    Txn txn(client->session, Intent::Grow);
    txn.declare_all();
    edit(txn, "sparse").erase(0, 1);
    make_room(txn);
  }
  maintain(1);
  CHECK(compactions() == 1);
  CHECK((elements() == model));
}

TEST_CASE("a flush leaves the parts of its collections to the background") {
  constexpr unsigned kLists = 500;
  test::StoreFixture pool(4 * kMinPoolBytes);
  Session& session = pool.open().session;
  const std::string element = text_of(3000, 1);
  REQUIRE(Status::Ok == transact(session, [&](Txn& txn) {
            for (unsigned i = 0; i < 2 * kLists; ++i) {
              const std::string name = std::to_string(i / 2);
              add_to<List>(txn, session.key(name), [&](List& list) { list.push_back(element); });
              txn.end_command();
            }
          }));
  REQUIRE(transact(session, [](Txn& txn) { txn.flush_all(); }) == Status::Ok);
  CHECK(pool.store->stats().pending_frees == kLists);
  CHECK(pool.store->stats().pool_used == 0);
  pool.maintain(1);
  CHECK(pool.store->stats().pending_frees == 0);
  CHECK(pool.store->stats().pool_used == 0);
}

TEST_CASE("a hash that grows large by overwrites is no longer searched from end to end") {
  test::StoreFixture pool(kMinPoolBytes);
  Session& session = pool.open().session;
  for (const std::size_t bytes : {1, 3000}) {
    REQUIRE(Status::Ok == transact(session, [&](Txn& txn) {
              add_to<Hash>(txn, session.key("hash"), [&](Hash& hash) {
                for (int i = 0; i < 100; ++i) hash.set(std::to_string(i), text_of(bytes, i));
                // Only the hashed form can be scanned a little at a time.
                const std::uint64_t cursor = hash.scan(0, 1, [](auto /*field*/, auto /*value*/) {});
                CHECK((cursor != 0) == (bytes > 1));
                CHECK(hash.size() == 100);
              });
            }));
  }
}

TEST_CASE("pops from a list in a full pool still share their syncs") {
  constexpr unsigned kPops = 1000;
  test::StoreFixture pool(kMinPoolBytes);
  pool.options.limits.policy = Policy::NoEviction;
  Session* session = &pool.open().session;
  const auto edit = [&](const std::function<void(List&)>& work) {
    return transact(*session, [&](Txn& txn) { add_to<List>(txn, session->key("list"), work); });
  };
  while (edit([](List& list) { list.push_back(std::string(900, 'v')); }) == Status::Ok) {
  }
  pool.options.sync_always = true;
  session = &pool.open().session;
  session->begin_batch();
  for (unsigned i = 0; i < kPops; ++i)
    REQUIRE(edit([](List& list) { list.erase(0, 1); }) == Status::Ok);
  REQUIRE(session->end_batch() == Status::Ok);
  CHECK(pool.store->stats().syncs <= kPops / 32);
}

}  // namespace dewar::storage::sample
