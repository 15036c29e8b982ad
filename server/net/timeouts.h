// What happens to one worker's connections as time passes: blocking commands time out, postponed
// requests are tried again, and idle connections are closed.
#pragma once

#include "server/net/reply_sender.h"

namespace dewar::server {

class Timeouts {
 public:
  Timeouts(Dispatcher& dispatcher, const EventLoop& loop, ConnectionTable& connections,
           ReplySender& sender)
      : dispatcher_(dispatcher), loop_(loop), connections_(connections), sender_(sender) {}

  // These three throw std::bad_alloc if the timer cannot be set. The connection would then wait for
  // ever, so the caller must close it.
  //
  // Stops running the connection's requests, and tries the next one again shortly.
  void postpone(Connection& connection);
  // Starts the timeout of the command that has just blocked.
  void start_block_timeout(Connection& connection);
  void on_timer(Connection& connection);

  // Closes the connections that have been idle, in a TLS handshake, or over the soft output limit
  // for too long. It is called once a second.
  void sweep() noexcept;

 private:
  [[nodiscard]] bool has_expired(const Connection& connection) const;

  Dispatcher& dispatcher_;
  const EventLoop& loop_;
  ConnectionTable& connections_;
  ReplySender& sender_;
};

}  // namespace dewar::server
