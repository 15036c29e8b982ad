#include "tests/net_faults/sweep.h"

#include <sys/socket.h>

#include <system_error>

#include "server/base/log.h"
#include "tests/support/catch.h"
#include "tests/support/wait.h"

namespace dewar::test {

void TolerantClient::send(std::string_view bytes) {
  try {
    connection_.send_bytes(bytes);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::broken_pipe && error.code() != std::errc::connection_reset)
      throw;
  }
}

std::optional<std::string> TolerantClient::read() {
  if (closed_) return std::nullopt;  // What is left in the buffer is only part of a reply.
  try {
    return connection_.read();
  } catch (const std::runtime_error& error) {
    if (error.what() != std::string_view("the server closed the connection")) throw;
    closed_ = true;
    return std::nullopt;
  }
}

bool TolerantClient::expect(const std::string& expected) {
  const std::optional<std::string> reply = read();
  if (!reply || reply->starts_with("-OOM")) return false;
  if (*reply != expected) {
    FAIL(server::log::one_line("got " + reply->substr(0, 80) + " for " + expected.substr(0, 80)));
  }
  return true;
}

std::string encode(const Words& words) {
  std::string bytes = "*" + std::to_string(words.size()) + "\r\n";
  for (const std::string& word : words) {
    bytes.append("$").append(std::to_string(word.size())).append("\r\n");
    bytes.append(word).append("\r\n");
  }
  return bytes;
}

void start_and_wait(InProcessServer& server) {
  server.start();
  const RawConnection probe(server.port());
  REQUIRE(eventually([&] { return server.stats().connections_received == 1; }));
  ::shutdown(probe.fd(), SHUT_RDWR);
  REQUIRE(eventually([&] { return server.stats().connected_clients == 0; }));
}

bool run_with_fault(InProcessServer& server, std::uint64_t successes, AllocationFaults::Mode mode,
                    const Conversation& conversation) {
  CAPTURE(successes, mode);
  const std::size_t descriptors = open_descriptors();
  const AllocationFaults faults(successes, mode, AllocationFaults::Threads::Others);
  const bool flawless = conversation(server);
  // The faults go on while the server closes the conversation's connections.
  REQUIRE(eventually(
      [&] { return server.stats().connected_clients == 0 && open_descriptors() <= descriptors; }));
  const bool fired = AllocationFaults::stop();
  REQUIRE((fired || flawless));

  {
    RawConnection next(server.port());
    REQUIRE(next("ECHO next") == "next");
    REQUIRE(eventually([&] { return server.stats().connected_clients == 1; }));
    const server::ServerStats stats = server.stats();
    REQUIRE(stats.blocked_clients == 0);
    REQUIRE(stats.pubsub_channels == 0);
    REQUIRE(eventually([&] { return server.stats().client_buffer_bytes == 0; }));
  }
  REQUIRE(eventually([&] { return server.stats().connected_clients == 0; }));
  return fired;
}

void sweep(const server::Settings& settings, const Conversation& conversation) {
  for (const auto mode : {AllocationFaults::Mode::Once, AllocationFaults::Mode::FromThenOn}) {
    std::uint64_t successes = 0;
    for (;; ++successes) {
      InProcessServer server(settings);
      start_and_wait(server);
      if (!run_with_fault(server, successes, mode, conversation)) break;
    }
    CHECK(successes > 0);
  }
}

}  // namespace dewar::test
