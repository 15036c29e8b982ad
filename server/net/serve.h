// Runs the server:
//
//   Listeners listeners(*settings.get());
//   storage::Store store(options);
//   Server server(settings, store);
//   const bool sound = serve(server, listeners);
#pragma once

#include <functional>

namespace dewar::server {

struct CarriedClients;
class Listeners;
class Server;

// For threads other than the workers that run commands, such as a replica's link to its primary.
// They must rest while connections are carried in or out, or a subscriber would miss messages.
struct OtherThreads {
  std::function<void()> start = [] {};  // once the carried connections are in place
  std::function<void()> stop = [] {};   // before connections are packed for an upgrade
};

// Starts the workers and the maintenance thread, and accepts connections on this thread until
// Server::request_stop(). It raises the descriptor limit and ignores SIGPIPE. On return every
// thread and Session is gone. It returns false, with the cause logged, if the pool failed to sync.
// The caller must then exit with a failure, and not close the store. Throws std::runtime_error or
// std::bad_alloc if it cannot start, and then no connection has been accepted.
//
// It begins with the connections in `carried`, and leaves its own there if the server has stopped
// for an upgrade.
[[nodiscard]] bool serve(Server& server, const Listeners& listeners,
                         CarriedClients* carried = nullptr, const OtherThreads& others = {});

}  // namespace dewar::server
