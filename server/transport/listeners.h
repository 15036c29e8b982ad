// The listening sockets. They are bound before the pool is opened, so that a busy port or a bad
// certificate stops start-up with nothing changed on disk.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "storage/base/descriptor.h"

namespace dewar::server {

class TlsContext;
struct Settings;

enum class Transport : std::uint8_t { Tcp, Tls, Unix };

struct ListeningSocket {
  Descriptor fd;  // non-blocking
  Transport transport = Transport::Tcp;
  std::string address;  // "127.0.0.1:6379", "[::1]:6379" or a path
};

// One socket for each address in `bind`. Throws std::runtime_error, with one line naming the cause.
[[nodiscard]] std::vector<ListeningSocket> listen_tcp(const Settings& settings, std::uint16_t port);

class Listeners {
 public:
  // Loads the certificates. It binds port, tls-port and unixsocket, unless it is given sockets.
  // Throws as listen_tcp does.
  explicit Listeners(const Settings& settings, std::vector<ListeningSocket> inherited = {});
  ~Listeners();  // removes the Unix socket's file
  Listeners(const Listeners&) = delete;
  Listeners& operator=(const Listeners&) = delete;

  [[nodiscard]] const std::vector<ListeningSocket>& sockets() const { return sockets_; }

  // These two are safe from any thread. A connection keeps the certificates that it began with.
  [[nodiscard]] std::shared_ptr<const TlsContext> tls() const;
  // See Server::load_certificates.
  [[nodiscard]] std::function<void()> load_certificates(const Settings& settings);

 private:
  const bool inherited_;
  mutable std::mutex tls_mutex_;
  std::shared_ptr<const TlsContext> tls_;
  std::vector<ListeningSocket> sockets_;
};

}  // namespace dewar::server
