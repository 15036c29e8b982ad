// Sends one worker's replies, applies the output limits, and decides what each connection waits for
// afterwards.
//
// No reply is sent before the writes that it acknowledges are durable. Usually that is so as soon
// as a connection's batch ends. With `pool-sync always`, replies wait for flush_pending(), which
// commits the writes of all connections with one sync.
#pragma once

#include "server/net/connection_table.h"

namespace dewar::server {

class ReplySender {
 public:
  ReplySender(Dispatcher& dispatcher, ConnectionTable& connections)
      : dispatcher_(dispatcher),
        stats_(dispatcher.worker_state().stats),
        connections_(connections) {}

  // Whether the connection's next request may run. One that has too much unsent output must wait,
  // which bounds the memory that a client can take by not reading.
  [[nodiscard]] bool may_execute(const Connection& connection) const {
    if (connection.closing || connection.blocked || connection.postponed || connection.awaits_disk)
      return false;
    if (connection.output().empty()) return true;
    if (dispatcher_.needs_auth(connection)) return false;
    const std::uint64_t backlog = dispatcher_.settings().client_reply_backlog;
    return backlog == 0 || connection.output().size() < backlog;
  }

  // Ends the batch, sends or queues `replies`, and empties it. If this throws, the caller must
  // empty `replies` and drop the connection.
  void send(Connection& connection, proto::Buffer& replies, std::size_t requests);
  // Has the next flush_pending() look at the connection's output and state.
  void flush_later(Connection& connection) noexcept;
  void flush_pending() noexcept;
  // Call it before each turn, with whether another follows in this iteration. Waking a client on
  // this machine costs more than a pipeline's requests do, so the replies of a few pipelines are
  // sent together.
  void begin_turn(bool more_turns) noexcept;

  // Mail can tell of another worker's writes, which must be durable before it is sent.
  void note_mail_delivered() noexcept { mail_delivered_ = true; }
  // While a script of this worker is busy, its batch cannot end. Replies from earlier in that batch
  // are then kept back, and only the new ones, which acknowledge no write, are sent.
  void set_script_busy(bool busy) noexcept { script_busy_ = busy; }

 private:
  void flush(Connection& connection);
  [[nodiscard]] std::size_t write(Connection& connection, std::span<const std::string_view> pieces);
  void close_or_rearm(Connection& connection);
  [[nodiscard]] const OutputLimit& output_limit(const Connection& connection) const;
  [[nodiscard]] bool over_hard_limit(const Connection& connection, std::size_t unsent) const;
  [[nodiscard]] bool over_soft_limit(Connection& connection) const;

  Dispatcher& dispatcher_;
  WorkerStats& stats_;
  std::array<std::string_view, Socket::kMostPieces> pieces_;  // of one write
  ConnectionTable& connections_;
  IntrusiveList<Connection, ReplySender> pending_;
  bool more_turns_ = false;
  std::int64_t gathering_since_ = 0;  // in steady_nanos(), or zero
  bool mail_delivered_ = false;
  bool script_busy_ = false;
};

}  // namespace dewar::server
