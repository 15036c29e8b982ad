#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "server/transport/tls.h"
#include "storage/base/descriptor.h"

namespace dewar::server {

// Turns off Nagle's algorithm, and has the kernel probe a silent peer. 0 seconds leaves that off.
void tune_tcp_socket(int fd, int keepalive_seconds);

// A connected, non-blocking socket, with or without TLS.
class Socket {
 public:
  // `tls` is null for a plain socket.
  Socket(Descriptor fd, const TlsContext* tls);

  [[nodiscard]] Transfer read(std::span<char> into);
  // What it leaves unwritten must start the next write.
  [[nodiscard]] Transfer write(std::string_view bytes);
  // The same for pieces that follow one another: at least one, and up to most_pieces().
  [[nodiscard]] Transfer write(std::span<const std::string_view> pieces);
  static constexpr std::size_t kMostPieces = 32;
  [[nodiscard]] std::size_t most_pieces() const { return tls_ ? 1 : kMostPieces; }
  void close() noexcept;

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] bool is_open() const { return static_cast<bool>(fd_); }
  [[nodiscard]] bool uses_tls() const { return tls_ != nullptr; }
  [[nodiscard]] bool in_handshake() const { return tls_ && !tls_->established(); }
  // Why TLS has failed, or null.
  [[nodiscard]] const char* tls_failure() const { return tls_ ? tls_->failure() : nullptr; }
  // Whether read() has bytes to return that the kernel no longer has, and so will not announce.
  [[nodiscard]] bool has_buffered_input() const { return tls_ && tls_->has_buffered_input(); }

 private:
  Descriptor fd_;
  std::unique_ptr<TlsStream> tls_;
};

}  // namespace dewar::server
