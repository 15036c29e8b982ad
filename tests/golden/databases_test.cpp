// format-N-databases.pool.gz has keys in databases that the first release did not have: under an
// implied id, after a flush, and after a swap with one of the first sixteen.
#include "tests/golden/pools.h"

namespace dewar::test::golden {
namespace {

const Words kAllDatabases{"--databases", "64"};

void write_databases(TestServer& server) {
  server.start(kAllDatabases);
  Connection c(server.port());
  for (const std::string db : {"0", "15", "16", "30", "40", "63"}) {
    REQUIRE(c({"SELECT", db}) == "OK");
    c({"SET", "k", "from " + db});
  }
  for (const char* line : {"SELECT 30", "SET flushed 1", "FLUSHDB", "SET k 'after a flush'",
                           "SWAPDB 0 40", "SWAPDB 16 17"})
    REQUIRE(c(line) == "OK");
  REQUIRE(server.stop() == 0);
}

std::string read_databases(const TestServer& server) {
  Connection c(server.port());
  std::string found;
  for (int db = 0; c({"SELECT", std::to_string(db)}) == "OK"; ++db) {
    for (const std::string& key : c.call("KEYS *").texts())
      found += fmt::format("{} {}: {}; ", db, key, c({"GET", key}));
  }
  return found + c.info("pool_corrupt_records");
}

TEST_CASE("the golden pool of later databases keeps each key where it was") {
  TestServer server(TestServer::NotStarted{}, kFlags);
  GENERATE(false, true) ? write_databases(server) : unpack_golden_pool(server, "-databases");
  server.start();
  CHECK(read_databases(server) ==
        "0 k: from 40; 15 k: from 15; 17 k: from 16; 30 k: after a flush; 40 k: from 0; 63 k: from "
        "63; 0");
  CHECK_THAT(server.log(), Has("databases is 16, but database 63 has keys, so there are 64"));
  CHECK(Connection(server.port())("FLUSHALL") == "OK");
  server.kill_and_restart(kAllDatabases);
  CHECK(read_databases(server) == "0");
}

TEST_CASE("a pool gets the feature bit of later databases only when one is written") {
  TestServer server({"--databases", "50"});
  Connection c(server.port());
  CHECK(mismatches(c, {{"SET k v", "OK"},
                       {"CONFIG GET databases", "[databases, 50]"},
                       {"SELECT 50", "-ERR DB index is out of range"},
                       {"SWAPDB 0 50", "-ERR DB index is out of range"},
                       {"MOVE k 50", "-ERR DB index is out of range"},
                       {"SELECT 49", "OK"},
                       {"EXISTS k", ":0"},
                       {"MULTI", "OK"},
                       {"SELECT 50", "QUEUED"},
                       {"EXISTS k", "QUEUED"},
                       {"EXEC", "[-ERR DB index is out of range, :0]"},
                       {"FLUSHALL", "OK"}}) == "");
  CHECK(features_of(server) == 0);
  CHECK(c(GENERATE("SET k v", "SWAPDB 0 30")) == "OK");
  CHECK(features_of(server) == storage::kFeatureMoreDatabases);
}

TEST_CASE("a redis.conf that asks for more databases than there are still starts a server") {
  const TestServer server({"--databases", "256"});
  CHECK(Connection(server.port())("CONFIG GET databases") == "[databases, 64]");
  CHECK_THAT(server.log(), Has("databases is 256, but Dewar has 64 at most"));
}

TEST_CASE("write the golden pool of later databases, if this format lacks it", "[.write]") {
  if (std::filesystem::exists(golden_path("-databases"))) return;
  TestServer server(TestServer::NotStarted{}, kFlags);
  write_databases(server);
  pack_golden_pool(server, "-databases");
}

}  // namespace
}  // namespace dewar::test::golden
