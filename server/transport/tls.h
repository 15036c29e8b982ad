// TLS through OpenSSL, on non-blocking sockets.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

struct ssl_ctx_st;
struct ssl_st;

namespace dewar::server {

struct Settings;

// How many bytes a read or a write moved, and why it moved no more.
struct Transfer {
  enum class Stop : std::uint8_t {
    None,
    WantsRead,   // go on when the socket is readable
    WantsWrite,  // go on when it is writable
    Ended,       // the peer has finished sending
    Failed,
  };
  std::size_t bytes = 0;
  Stop stop = Stop::None;
};

class TlsContext {
 public:
  // A replica is the client on its link to its primary.
  enum class Side : bool { Server, Client };

  // Throws std::runtime_error, naming the setting at fault.
  explicit TlsContext(const Settings& settings, Side side = Side::Server);

 private:
  friend class TlsStream;
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
  Side side_;
};

// One end of a connection. The handshake happens inside the first reads and writes.
class TlsStream {
 public:
  TlsStream(const TlsContext& context, int fd);

  [[nodiscard]] Transfer read(std::span<char> into);
  // What it leaves unwritten must start the next write.
  [[nodiscard]] Transfer write(std::string_view bytes);
  // Whether OpenSSL has taken bytes from the socket that read() has yet to return.
  [[nodiscard]] bool has_buffered_input() const;
  [[nodiscard]] bool established() const;
  // Why the connection has failed, if it has. It is a literal. OpenSSL allows no I/O after that.
  [[nodiscard]] const char* failure() const { return failure_; }
  // Sends close_notify, if the socket takes it at once.
  void shut_down() noexcept;

 private:
  Transfer::Stop why_stopped();

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  const char* failure_ = nullptr;
};

}  // namespace dewar::server
