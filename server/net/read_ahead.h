// Most clients send one request at a time, so their own windows have no lookups to overlap. This
// reads from several such connections before any of them has its turn, and prefetches for them all.
//
// What it has read waits in each connection's input, as any request that is yet to run does.
#pragma once

#include "server/net/reply_sender.h"

namespace dewar::server {

class ReadAhead {
 public:
  // `other` is the loop's one source that is not a connection.
  ReadAhead(Dispatcher& dispatcher, EventLoop& loop, ReplySender& sender, const EventSource& other)
      : dispatcher_(dispatcher), loop_(loop), sender_(sender), other_(other) {}

  // Looks at the next few sources of the loop's iteration, and says how many.
  [[nodiscard]] std::size_t run() noexcept;

 private:
  static constexpr std::size_t kMostConnections = 32;

  [[nodiscard]] bool suits(Connection& connection) const;
  void read(Connection& connection);
  void prefetch(std::span<Connection* const> connections);

  Dispatcher& dispatcher_;
  EventLoop& loop_;
  ReplySender& sender_;
  const EventSource& other_;
  proto::Parser parser_;
  std::vector<std::string_view> args_;
  std::array<char, 16 * kKiB> bytes_;
};

}  // namespace dewar::server
