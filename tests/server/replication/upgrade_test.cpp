#include <list>

#include "tests/server/replication/helpers.h"

namespace dewar::test {
namespace {

[[nodiscard]] bool upgrades(Node& server) {
  const std::string done = std::to_string(server.number("upgrades_done") + 1);
  ::kill(server.pid(), SIGUSR2);
  return comes_to(server, "upgrades_done", done);
}

TEST_CASE("a replica continues with a partial resync after either side is upgraded in place") {
  Node primary;
  Node replica;
  CHECK(follow(replica, primary.port()) == "OK");  // It is in no file, and must be carried.
  REQUIRE(catches_up(primary, replica));
  {
    const Background load([port = primary.port()] { return port; },
                          [](Requester& c) {
                            for (int i = 0; i < 50; ++i)
                              c.send(i % 2 == 0 ? "INCR n" : "RPUSH list element");
                            for (int i = 0; i < 50; ++i) c.read_reply();
                            std::this_thread::sleep_for(std::chrono::milliseconds(1));
                          });
    for (int round = 0; round < 2; ++round) {
      REQUIRE(upgrades(primary));
      CHECK(comes_to(primary, "sync_partial_ok", "1"));
      CHECK(comes_to(replica, "master_link_status", "up"));
      REQUIRE(upgrades(replica));
      CHECK(comes_to(primary, "sync_partial_ok", "2"));
      CHECK(primary.info("sync_full") == "0");
    }
  }
  CHECK(primary("GET n") != "nil");
  CHECK(settled_differences(primary, replica) == "");
  CHECK_THAT(replica("SET k v"), StartsWith("-READONLY"));
}

TEST_CASE("through a replica's upgrade, ids stay unique and subscribers miss no message") {
  Node primary({"--repl-backlog-size", "8mb"});
  Node replica(following(primary.port()));
  REQUIRE(catches_up(primary, replica));
  // Restoring these takes longer than reaching the primary again.
  std::list<RawConnection> idle;
  for (int i = 0; i < 400; ++i) REQUIRE(idle.emplace_back(replica.port())("PING") == "PONG");
  RawConnection subscriber(replica.port());
  REQUIRE(subscriber("SUBSCRIBE news") == "[subscribe, news, :1]");

  std::atomic<int> sent = 0;
  {
    const Background load([port = primary.port()] { return port; },
                          [&](Requester& c) {
                            for (int i = 0; i < 50; ++i)
                              c.send("PUBLISH news " + std::to_string(sent++));
                            for (int i = 0; i < 50; ++i) c.read_reply();
                            std::this_thread::sleep_for(std::chrono::milliseconds(3));
                          });
    for (int round = 0; round < 5; ++round) {
      REQUIRE(upgrades(replica));
      REQUIRE(comes_to(replica, "master_link_status", "up"));
      CHECK_THAT(replica("CLIENT LIST TYPE master"), Has("flags=M"));
    }
  }
  for (int i = 0; i < sent; ++i) {
    const std::string expected = "[message, news, " + std::to_string(i) + "]";
    if (const std::string message = subscriber.read(); message != expected)
      FAIL(message << " came instead of " << expected);
  }
}

TEST_CASE("WAIT goes on through an upgrade, which a FAILOVER puts off") {
  Node primary;
  Node replica(following(primary.port()));
  REQUIRE(catches_up(primary, replica));
  ::kill(replica.pid(), SIGSTOP);
  RawConnection writer(primary.port());
  CHECK(writer("SET k v") == "OK");
  CHECK(primary("FAILOVER") == "OK");
  ::kill(primary.pid(), SIGUSR2);
  CHECK(logs(primary, "keeps serving: a FAILOVER is in progress"));
  CHECK(primary("FAILOVER ABORT") == "OK");
  CHECK(comes_to(primary, "master_failover_state", "no-failover"));

  writer.send("WAIT 1 0");
  CHECK(comes_to(primary, "blocked_clients", "1"));
  CHECK(upgrades(primary));
  CHECK(primary.info("blocked_clients") == "1");
  ::kill(replica.pid(), SIGCONT);
  CHECK(writer.read() == ":1");
  CHECK(replica("GET k") == "v");
}

}  // namespace
}  // namespace dewar::test
