// Runs a conversation with a server once for each allocation that the server makes during it, with
// that allocation failing.
#pragma once

#include <functional>
#include <optional>

#include "tests/net_faults/in_process_server.h"
#include "tests/support/allocation_faults.h"
#include "tests/support/connection.h"

namespace dewar::test {

// A client of a server that is short of memory. The server may close the connection or answer a
// request with OOM. A wrong reply fails the test, and so does one that never comes.
class TolerantClient {
 public:
  explicit TolerantClient(int port) : connection_(port) {}

  void send(std::string_view bytes);
  // The next reply, or nothing once the connection is closed.
  [[nodiscard]] std::optional<std::string> read();
  // Reads a reply, and returns true if it is `expected`.
  bool expect(const std::string& expected);
  [[nodiscard]] int fd() const { return connection_.fd(); }

 private:
  RawConnection connection_;
  bool closed_ = false;
};

// One request as an array of bulk strings.
[[nodiscard]] std::string encode(const Words& words);

// Returns true if every reply was the one that a server with enough memory gives.
using Conversation = std::function<bool(InProcessServer& server)>;

// Runs `conversation` with the Nth allocation on the server's threads failing, and checks that the
// server then serves a new client and keeps nothing of the old ones. Returns false if there were
// fewer allocations than that, and then requires that the conversation went without a hitch.
[[nodiscard]] bool run_with_fault(InProcessServer& server, std::uint64_t successes,
                                  AllocationFaults::Mode mode, const Conversation& conversation);

// The same for every N, both with one failure and with all later allocations failing too. Each run
// has a new server, so that the allocations that a worker makes only once are reached.
void sweep(const server::Settings& settings, const Conversation& conversation);

// Returns once the server accepts connections. It sends no request, so no worker is warmed up.
void start_and_wait(InProcessServer& server);

}  // namespace dewar::test
