#pragma once

#include <atomic>
#include <thread>

#include "server/commands/families.h"
#include "server/config/settings.h"
#include "server/dispatch/server.h"
#include "server/transport/listeners.h"
#include "storage/store.h"
#include "tests/support/process.h"

namespace dewar::test {

// The real serve() on a thread of this process, so that AllocationFaults reaches it. It reaches the
// allocations of libevent and OpenSSL too.
class InProcessServer {
 public:
  // It listens on a loopback port of its own, and with `pool-sync always` its pool is a file.
  explicit InProcessServer(server::Settings settings);
  ~InProcessServer();
  InProcessServer(const InProcessServer&) = delete;
  InProcessServer& operator=(const InProcessServer&) = delete;

  // Calls serve() on a new thread, and returns at once.
  void start();
  // Whether serve() has thrown.
  [[nodiscard]] bool failed_to_start() const { return failed_to_start_; }

  [[nodiscard]] int port() const { return port_.number(); }
  [[nodiscard]] server::ServerStats stats() const { return server_.stats(); }

 private:
  TempDir dir_;
  ReservedPort port_;
  server::LiveSettings settings_;
  server::Listeners listeners_;
  storage::Store store_;
  server::Server server_{settings_, store_, server::command_families()};
  std::atomic<bool> failed_to_start_{false};
  std::thread thread_;
};

// How many descriptors this process has open.
[[nodiscard]] std::size_t open_descriptors();

}  // namespace dewar::test
