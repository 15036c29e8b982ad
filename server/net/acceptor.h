// Takes new connections, turns away those that may not stay, and shares the rest among the workers.
#pragma once

#include <memory>
#include <span>

#include "server/net/listeners.h"

namespace dewar::server {

class Server;
class SettingsView;
class Worker;
struct SocketAddress;

// The error that a new connection is turned away with, or nothing.
[[nodiscard]] std::string_view reason_to_refuse(const Settings& settings, const SocketAddress& peer,
                                                std::size_t connected);

class Acceptor {
 public:
  Acceptor(Server& server, const Listeners& listeners,
           std::span<const std::unique_ptr<Worker>> workers);

  // Until the server stops.
  void run();

 private:
  // False when the socket has no more to give for now.
  bool accept_one(const ListeningSocket& listener, SettingsView& settings);
  void shed_one(const ListeningSocket& listener);
  void refuse(const ListeningSocket& listener, const Descriptor& socket, std::string_view error);
  void admit(const ListeningSocket& listener, Descriptor socket, const SocketAddress& peer,
             const Settings& settings);
  Worker& least_loaded();

  Server& server_;
  const Listeners& listeners_;
  std::span<const std::unique_ptr<Worker>> workers_;
  std::size_t next_worker_ = 0;
  Descriptor spare_;  // given up for a moment to tell a client that there are no more
  std::int64_t next_warning_ = 0;
};

}  // namespace dewar::server
