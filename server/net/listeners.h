// The listening sockets. They are bound before the pool is opened, so that a busy port or a bad
// certificate stops start-up with nothing changed on disk.
#pragma once

#include <cstdint>
#include <memory>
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
  // Binds port, tls-port and unixsocket, and loads the certificates. Throws as listen_tcp does.
  explicit Listeners(const Settings& settings);
  ~Listeners();  // removes the Unix socket's file
  Listeners(const Listeners&) = delete;
  Listeners& operator=(const Listeners&) = delete;

  [[nodiscard]] const std::vector<ListeningSocket>& sockets() const { return sockets_; }
  [[nodiscard]] const TlsContext* tls() const { return tls_.get(); }

 private:
  std::unique_ptr<TlsContext> tls_;
  std::vector<ListeningSocket> sockets_;
};

}  // namespace dewar::server
