// Runs the server:
//
//   Listeners listeners(*settings.get());
//   storage::Store store(options);
//   Server server(settings, store);
//   const bool sound = serve(server, listeners);
#pragma once

namespace dewar::server {

struct CarriedClients;
class Listeners;
class Server;

// Starts the workers and the maintenance thread, and accepts connections on this thread until
// Server::request_stop(). It raises the descriptor limit and ignores SIGPIPE. On return every
// thread and Session is gone. It returns false, with the cause logged, if the pool failed to sync.
// The caller must then exit with a failure, and not close the store. Throws std::runtime_error or
// std::bad_alloc if it cannot start, and then no connection has been accepted.
//
// It begins with the connections in `carried`, and leaves its own there if the server has stopped
// for an upgrade.
[[nodiscard]] bool serve(Server& server, const Listeners& listeners,
                         CarriedClients* carried = nullptr);

}  // namespace dewar::server
