// Takes new connections, refuses those that may not stay, and shares the rest among the workers.
#pragma once

#include <poll.h>

#include <memory>
#include <span>
#include <vector>

#include "server/acl/user.h"
#include "server/config/settings.h"
#include "server/transport/listeners.h"

namespace dewar::server {

class Server;
class Worker;
struct SocketAddress;

// The error that a new connection is refused with. It is empty if the connection may stay.
[[nodiscard]] std::string_view reason_to_refuse(const Settings& settings,
                                                const acl::User& default_user,
                                                const SocketAddress& peer, std::size_t connected);

class Acceptor {
 public:
  Acceptor(Server& server, const Listeners& listeners,
           std::span<const std::unique_ptr<Worker>> workers);

  // Runs until the server stops. A connection for which there is no memory is closed.
  void run();

 private:
  // Returns false if no connection was waiting, or none can be accepted now.
  bool accept_one(const ListeningSocket& listener);
  void refuse_with_spare_descriptor(const ListeningSocket& listener);
  void refuse(const ListeningSocket& listener, const Descriptor& socket, std::string_view error);
  void assign_to_worker(const ListeningSocket& listener, Descriptor socket,
                        const SocketAddress& peer);
  Worker& least_loaded();

  Server& server_;
  const Listeners& listeners_;
  std::span<const std::unique_ptr<Worker>> workers_;
  std::size_t next_worker_ = 0;
  SettingsView settings_;
  std::vector<pollfd> watched_;  // The listeners in order, then the server's stop descriptor.
  // When the process is out of descriptors, closing this one makes room to tell a client so.
  Descriptor spare_;
  std::int64_t next_warning_ = 0;
};

}  // namespace dewar::server
