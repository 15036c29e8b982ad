#include <set>
#include <thread>

#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

using namespace dewar::storage;
using namespace dewar::test;

namespace {

std::uint64_t count_keys(Session& session) { return Txn(session, Intent::Read).size(0); }

std::multiset<std::string> scan_all(Session& session) {
  std::multiset<std::string> names;
  std::uint64_t cursor = 0;
  do {
    cursor = Txn(session, Intent::Read).scan(0, cursor, 10, [&](std::string_view name, Type) {
      names.emplace(name);
    });
  } while (cursor != 0);
  return names;
}

}  // namespace

// All on one thread, so a reader that waited for the other session would never return.
TEST_CASE("a database is counted, scanned and sampled while another session is in the store") {
  StoreFixture fixture(std::uint64_t{4} << 20);
  Client& writer = fixture.open();
  REQUIRE(writer.put("a", "1") == Status::Ok);
  Session reader(*fixture.store);
  writer.session.begin_batch();
  REQUIRE(writer.put("b", "2") == Status::Ok);
  CHECK(scan_all(reader) == std::multiset<std::string>{"a", "b"});
  CHECK(Txn(reader, Intent::Read).random_key(0).value_or("").size() == 1);
  {
    Txn open(writer.session, Intent::Grow);
    open.declare(0, reader.key("c"));
    open.put(0, reader.key("c"), "3");
    CHECK(count_keys(reader) == 2);
    REQUIRE(open.commit() == Status::Ok);
  }
  CHECK(count_keys(reader) == 3);
  CHECK(writer.session.end_batch() == Status::Ok);
}

TEST_CASE("an expired key that a scan or a sample leaves out is gone for good") {
  StoreFixture fixture(std::uint64_t{4} << 20);
  Client& client = fixture.open();
  REQUIRE(client.put("brief", "v", fixture.clock.now() + 5) == Status::Ok);
  std::vector<std::string> reported;
  client.on_removed = [&](Db, std::string_view key, Removal) { reported.emplace_back(key); };
  fixture.clock.time += 10;
  CHECK((GENERATE(true, false) ? scan_all(client.session).empty()
                               : !Txn(client.session, Intent::Read).random_key(0)));
  CHECK(reported == std::vector<std::string>{"brief"});
  CHECK(count_keys(client.session) == 0);
  fixture.clock.time -= 10;
  CHECK_FALSE(fixture.open().has("brief"));
}

TEST_CASE("a reader of the whole database never sees half a transaction", "[threads]") {
  StoreFixture fixture(std::uint64_t{4} << 20);
  fixture.options.shape.shard_bits = 3;
  Client& client = fixture.open();
  REQUIRE(client.put("stays", "v") == Status::Ok);
  REQUIRE(client.put("0", "v") == Status::Ok);
  std::atomic<int> renames{0};
  const std::jthread writer([&](const std::stop_token& stop) {
    for (Session session(*fixture.store); !stop.stop_requested(); ++renames) {
      const std::array names{std::to_string(renames), std::to_string(renames + 1)};
      Txn txn(session, Intent::Grow);
      for (const std::string& name : {names[0], names[1], std::string("stays")})
        txn.declare(0, session.key(name));
      txn.erase(0, session.key(names[0]));
      txn.erase(0, session.key("stays"));
      txn.put(0, session.key(names[1]), "v");
      txn.put(0, session.key("stays"), "v");
      if (txn.commit() != Status::Ok) std::abort();
    }
  });
  int wrong = 0;
  for (int reads = 0; reads < 2000 || renames < 2000; ++reads) {
    wrong += count_keys(client.session) != 2 ? 1 : 0;
    wrong += scan_all(client.session).count("stays") != 1 ? 1 : 0;
    wrong += Txn(client.session, Intent::Read).random_key(0) ? 0 : 1;
  }
  CHECK(wrong == 0);
}
