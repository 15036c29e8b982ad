// What a server says and does when its pool file goes away or is damaged.
#include <filesystem>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {

TEST_CASE("a server whose pool file has gone no longer claims to survive anything") {
  TestServer server({"--pool-sync", "always"});
  Connection c(server.port());
  const auto survives = [&] {
    return c.info("pool_survives_kill") + c.info("pool_survives_power_loss");
  };
  const std::string elsewhere = server.dir().file("elsewhere");
  c("SET k v");
  CHECK(survives() == "11");

  std::filesystem::rename(server.pool_path(), elsewhere);
  CHECK(survives() == "00");
  std::filesystem::rename(elsewhere, server.pool_path());
  CHECK(survives() == "11");
  CHECK(c("SAVE") == "OK");

  std::filesystem::remove(server.pool_path());
  if (GENERATE(false, true)) write_file(server.pool_path(), "another file");
  CHECK(survives() == "00");
  for (const char* save : {"SAVE", "BGSAVE"})
    CHECK_THAT(c(save), StartsWith("-ERR the pool file has been deleted"));
  CHECK(eventually(
      [&] { return server.log().find("a restart will not find them") != std::string::npos; }));
  CHECK(c("GET k") == "v");
}

TEST_CASE("pool-on-damage format starts a server on its truncated pool") {
  TestServer server;
  Connection(server.port())("SET k v");
  server.kill();
  std::filesystem::resize_file(server.pool_path(), 1 << 20);
  REQUIRE(!server.try_start());
  CHECK_THAT(server.log(), Has("it is truncated") && Has("pool-on-damage format"));
  server.start({"--pool-on-damage", "format"});
  CHECK_THAT(server.log(), Has("The pool starts empty: it is truncated"));
  CHECK(Connection(server.port())("SET k new GET") == "nil");
  server.kill_and_restart({"--pool-on-damage", "format"});
  CHECK(Connection(server.port())("GET k") == "new");
}

}  // namespace dewar::test
