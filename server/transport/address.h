#pragma once

#include <sys/socket.h>

#include <string>

namespace dewar::server {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  [[nodiscard]] int family() const { return storage.ss_family; }

  // "127.0.0.1:6379" or "[::1]:6379".
  [[nodiscard]] std::string text() const;
  // A loopback address or a Unix socket.
  [[nodiscard]] bool is_local() const;
};

}  // namespace dewar::server
