// Whichever allocation fails, the server at worst closes the connection that needed it.
#include <poll.h>
#include <sys/socket.h>

#include <deque>

#include "tests/net_faults/sweep.h"
#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/wait.h"

namespace dewar::test {
namespace {

// With one worker, all clients share one pair of buffers.
server::Settings with_workers(std::uint32_t count) {
  server::Settings settings;
  settings.threads = count;
  return settings;
}

TEST_CASE("out of memory, pipelining clients get their own replies in order") {
  server::Settings settings = with_workers(1);
  settings.pool_sync = GENERATE(server::PoolSync::No, server::PoolSync::Always);
  sweep(settings, [](InProcessServer& server) {
    constexpr int kClients = 3;
    constexpr int kRounds = 40;
    const auto word = [](int client, int round) {
      return "client-" + std::to_string(client) + "-round-" + std::to_string(round);
    };
    // Each pipeline comes in two parts, and the first ends inside a request.
    std::deque<TolerantClient> clients;
    Words second_parts;
    for (int c = 0; c < kClients; ++c) {
      std::string requests;
      for (int r = 0; r < kRounds; ++r) {
        requests += encode({"ECHO", word(c, r)}) + "INCR \"" + word(c, 0) + "\"\r\n";
      }
      const std::size_t cut = requests.find(word(c, kRounds / 2));
      clients.emplace_back(server.port()).send(requests.substr(0, cut));
      second_parts.push_back(requests.substr(cut));
    }
    bool flawless = true;
    for (int c = 0; c < kClients; ++c) {
      int count = 0;
      for (int r = 0; r < kRounds; ++r) {
        if (r == kRounds / 2) clients[c].send(second_parts[c]);
        flawless &= clients[c].expect(word(c, r));
        if (clients[c].expect(":" + std::to_string(count + 1))) ++count;
      }
      flawless &= count == kRounds;
    }
    return flawless;
  });
}

TEST_CASE("out of memory, a large value arrives whole or not at all") {
  const std::string value = pattern(700'000, 1);
  sweep(with_workers(1), [&](InProcessServer& server) {
    TolerantClient c(server.port());
    c.send(encode({"SET", "large", value}));
    const bool stored = c.expect("OK");
    c.send("GET large\r\nPING\r\n");
    const bool got = c.expect(stored ? value : "nil");
    return c.expect("PONG") && stored && got;
  });
}

TEST_CASE("out of memory, a slow reader's replies have no gap and delay nobody") {
  const std::string value = pattern(500'000, 2);
  server::Settings settings = with_workers(1);
  settings.client_reply_backlog = 1 << 20;
  sweep(settings, [&](InProcessServer& server) {
    // This is more than the kernel's buffers hold, so the server has to keep some of it.
    constexpr int kRequests = 14;
    TolerantClient slow(server.port());
    slow.send(encode({"SET", "page", value}));
    if (!slow.expect("OK")) return false;
    std::string requests;
    for (int i = 0; i < kRequests; ++i)
      requests += "GET page\r\nECHO " + std::to_string(i) + "\r\n";
    slow.send(requests);
    pollfd closed{slow.fd(), POLLRDHUP, 0};
    REQUIRE(eventually([&] {
      const server::ServerStats stats = server.stats();
      return stats.client_buffer_bytes >= value.size() || stats.connected_clients == 0 ||
             stats.error_replies != 0 || ::poll(&closed, 1, 0) > 0;
    }));

    TolerantClient other(server.port());
    other.send("ECHO other\r\n");
    bool flawless = other.expect("other");
    for (int i = 0; i < kRequests; ++i) {
      flawless &= slow.expect(value);
      flawless &= slow.expect(std::to_string(i));
    }
    return flawless;
  });
}

TEST_CASE("out of memory, a blocked or postponed client does not wait for ever") {
  sweep(with_workers(1), [](InProcessServer& server) {
    TolerantClient blocked(server.port());
    blocked.send("BLPOP queue 0.001\r\nECHO unblocked\r\n");
    bool flawless = blocked.expect("nil");
    flawless &= blocked.expect("unblocked");

    TolerantClient postponed(server.port());
    postponed.send("CLIENT PAUSE 5 WRITE\r\nDEL k\r\n");
    flawless &= postponed.expect("OK");
    return postponed.expect(":0") && flawless;
  });
}

TEST_CASE("out of memory, a subscriber gets a published message or is closed") {
  sweep(with_workers(2), [](InProcessServer& server) {
    TolerantClient subscriber(server.port());
    subscriber.send("SUBSCRIBE news\r\n");
    if (!subscriber.expect("[subscribe, news, :1]")) return false;
    TolerantClient publisher(server.port());
    const std::string message = pattern(2000, 3);
    publisher.send(encode({"PUBLISH", "news", message}));
    if (publisher.read() != ":1") return false;
    return subscriber.expect("[message, news, " + message + "]");
  });
}

TEST_CASE("out of memory, bad input and one client too many are still refused") {
  server::Settings settings = with_workers(1);
  settings.maxclients = 1;
  sweep(settings, [](InProcessServer& server) {
    TolerantClient first(server.port());
    first.send("PING\r\n");
    if (!first.expect("PONG")) return false;
    REQUIRE(RawConnection(server.port()).read_until_closed() ==
            "-ERR max number of clients reached\r\n");
    first.send("*1\r\n$x\r\nPING\r\n");
    const bool told = first.expect("-ERR Protocol error: invalid bulk length");
    REQUIRE_FALSE(first.read().has_value());
    return told;
  });
}

TEST_CASE("out of memory while it starts, serve() either throws or serves") {
  const auto mode = GENERATE(AllocationFaults::Mode::Once, AllocationFaults::Mode::FromThenOn);
  int failed_starts = 0;
  for (std::uint64_t successes = 0;; ++successes) {
    CAPTURE(successes, mode);
    InProcessServer server(with_workers(2));
    const AllocationFaults faults(successes, mode, AllocationFaults::Threads::Others);
    server.start();
    const RawConnection probe(server.port());
    REQUIRE(eventually([&] {
      const server::ServerStats stats = server.stats();
      return server.failed_to_start() ||
             stats.connections_received + stats.rejected_connections == 1;
    }));
    const bool fired = AllocationFaults::stop();
    if (server.failed_to_start()) {
      REQUIRE(fired);
      ++failed_starts;
    } else {
      REQUIRE(RawConnection(server.port())("PING") == "PONG");
    }
    if (!fired) break;
  }
  CHECK(failed_starts > 0);
}

}  // namespace
}  // namespace dewar::test
