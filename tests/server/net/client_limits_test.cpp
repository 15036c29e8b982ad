// Limits on the size of requests, on unsent replies, on idle time and on the number of clients.
#include <sys/resource.h>

#include <deque>

#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

// Redis's tot-mem, for the connection with this name.
long long memory_held_by(Requester& c, const std::string& name) {
  const std::string list = c("CLIENT LIST");
  return std::stoll(list.substr(list.find("tot-mem=", list.find("name=" + name)) + 8));
}

TEST_CASE("a request past a size limit is refused by name and its connection closed") {
  TestServer server({"--proto-max-bulk-len", "2mb", "--proto-max-multibulk-len", "100",
                     "--proto-max-inline-len", "1kb", "--client-query-buffer-limit", "1mb"});
  const std::pair<std::string, const char*> cases[] = {
      {"*1\r\n$2097153\r\n", "invalid bulk length"},
      {"*101\r\n", "invalid multibulk length"},
      {std::string(1025, 'a'), "too big inline request"},
      {"*1\r\n$2000000\r\n" + std::string((1 << 20) - 13, 'a'), "client-query-buffer-limit"},
  };
  for (const auto& test : cases) {
    RawConnection c(server.port());
    c.send_bytes(test.first);
    CHECK_THAT(c.read_until_closed(), StartsWith("-ERR Protocol error") && Has(test.second));
  }
}

TEST_CASE("queued commands, watches and subscriptions have limits") {
  TestServer server({"--client-transaction-limit", "2kb", "--client-query-buffer-limit", "1mb"});
  Connection c(server.port());
  const std::string big(1200, 'x');
  c("MULTI");
  CHECK(c({"SET", "a", big}) == "QUEUED");
  CHECK_THAT(c({"SET", "b", big}), Has("client-transaction-limit"));
  CHECK_THAT(c("EXEC"), StartsWith("-EXECABORT"));
  CHECK_THAT(c({"WATCH", big}), Has("client-transaction-limit"));
  CHECK(mismatches(
            c, {{"MULTI", "OK"}, {"SET a 1", "QUEUED"}, {"EXEC", "nil"}, {"DBSIZE", ":0"}}) == "");
  CHECK(mismatches(c, {{"MULTI", "OK"}, {"EXEC", "[]"}}) == "");
  CHECK_THAT(c({"SUBSCRIBE", std::string(600'000, 'x')}), Has("client-query-buffer-limit"));
}

TEST_CASE("a client that trickles a huge request holds what it has sent, and delays nobody") {
  TestServer server({"--threads", "1"});
  Connection other(server.port());
  RawConnection slow(server.port());
  slow("CLIENT SETNAME slow");
  for (const char byte : std::string_view("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$500000000\r\nabc")) {
    slow.send_bytes({&byte, 1});
    REQUIRE(other("PING") == "PONG");
  }
  CHECK(memory_held_by(other, "slow") < 10'000);
}

TEST_CASE("a client that does not read is held back, delays nobody, and loses no reply") {
  TestServer server({"--threads", "1", "--client-reply-backlog", "1mb"});
  Connection other(server.port());
  const std::string value(100'000, 'v');
  other({"SET", "k", value});
  RawConnection slow(server.port());
  slow("CLIENT SETNAME slow");
  constexpr int kRequests = 600;
  slow.send_bytes(times_over("GET k\r\n", kRequests) + "SET done 1\r\n");
  REQUIRE(eventually([&] { return memory_held_by(other, "slow") > 1'000'000; }));
  for (int i = 0; i < 50; ++i) REQUIRE(memory_held_by(other, "slow") < 2'000'000);
  CHECK(other("GET done") == "nil");
  int right = 0;
  for (int i = 0; i < kRequests; ++i) right += slow.read() == value ? 1 : 0;
  CHECK(right == kRequests);
  CHECK(slow.read() == "OK");
}

TEST_CASE("a reply far past the output limit is an error, and its command is undone") {
  TestServer server({"--client-output-buffer-limit", "normal 100kb 0 0"});
  Connection c(server.port());
  c({"SET", "k", std::string(2 << 20, 'v')});
  CHECK(c("GETDEL k") == "-ERR the reply is larger than client-output-buffer-limit");
  CHECK(c("EXISTS k") == ":1");
}

TEST_CASE("a subscriber that does not read is dropped at its hard or its soft limit", "[threads]") {
  TestServer server(
      {"--client-output-buffer-limit", GENERATE("pubsub 1mb 0 0", "pubsub 0 100kb 1")});
  Connection c(server.port());
  RawConnection slow(server.port());
  slow("SUBSCRIBE news");
  for (int i = 0; i < 200; ++i) c({"PUBLISH", "news", std::string(100'000, 'm')});
  CHECK(eventually([&] { return c("PUBSUB NUMSUB news") == "[news, :0]"; }));
  CHECK_THAT(server.log(), Has("client-output-buffer-limit"));
}

TEST_CASE("an idle client is closed, but not one that is subscribed or blocked") {
  TestServer server;
  RawConnection subscriber(server.port());
  RawConnection blocked(server.port());
  RawConnection idle(server.port());
  subscriber("SUBSCRIBE news");
  blocked.send("BLPOP q 0");
  REQUIRE(eventually([&] { return idle.info("blocked_clients") == "1"; }));
  CHECK(idle("CONFIG SET timeout 1") == "OK");
  CHECK(idle.read_until_closed().empty());
  CHECK(subscriber("PING") == "[pong, ]");
  Connection(server.port())("RPUSH q x");
  CHECK(blocked.read() == "[q, x]");
}

TEST_CASE("a connection past maxclients is told so") {
  TestServer server({"--maxclients", "1"});
  Connection first(server.port());
  CHECK(first("PING") == "PONG");
  CHECK(RawConnection(server.port()).read_until_closed() ==
        "-ERR max number of clients reached\r\n");
  CHECK(first.info("rejected_connections") == "1");
}

TEST_CASE("out of descriptors, the server refuses newcomers and recovers") {
  TestServer server;
  Connection first(server.port());
  CHECK(first("PING") == "PONG");
  const rlimit few{48, 48};
  REQUIRE(::prlimit(server.pid(), RLIMIT_NOFILE, &few, nullptr) == 0);
  {
    std::deque<RawConnection> clients;
    for (int i = 0; i < 60; ++i) clients.emplace_back(server.port());
    CHECK(clients.back().read_until_closed() == "-ERR max number of clients reached\r\n");
    CHECK(first("PING") == "PONG");
  }
  REQUIRE(eventually([&] { return first("CLIENT LIST").find("cmd=NULL") == std::string::npos; }));
  CHECK(Connection(server.port())("PING") == "PONG");
  CHECK_THAT(server.log(), Has("out of file descriptors"));
}

TEST_CASE("ten thousand connections are served at once") {
  rlimit files{};
  REQUIRE(::getrlimit(RLIMIT_NOFILE, &files) == 0);
  files.rlim_cur = files.rlim_max;
  REQUIRE(::setrlimit(RLIMIT_NOFILE, &files) == 0);
  const auto count = std::min<rlim_t>(10'000, files.rlim_max - 100);
  if (count < 10'000) WARN("the descriptor limit allows only " << count << " connections");

  TestServer server({"--tcp-backlog", "10000"});
  std::deque<RawConnection> clients;
  for (rlim_t i = 0; i < count; ++i) clients.emplace_back(server.port()).send_bytes("INCR n\r\n");
  rlim_t sum = 0;
  for (RawConnection& c : clients) sum += c.read_reply().integer();
  CHECK(sum == count * (count + 1) / 2);
  CHECK(clients.front().info("connected_clients") == std::to_string(count));
}

}  // namespace
}  // namespace dewar::test
