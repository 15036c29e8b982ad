#include "server/net/reply_sender.h"

#include "server/base/clock.h"

namespace dewar::server {

namespace {

constexpr std::size_t kLeastGatheredRequests = 8;
constexpr std::size_t kMostGatheredBytes = 8 * kKiB;
constexpr std::int64_t kMostGatheredNanos = 200'000;
// A socket whose reader keeps up never fills, and other clients must still have their turns.
constexpr std::size_t kMostBytesInTurn = 4 * kMiB;

}  // namespace

void ReplySender::begin_turn(bool more_turns) noexcept {
  more_turns_ = more_turns;
  if (gathering_since_ != 0 && steady_nanos() - gathering_since_ >= kMostGatheredNanos)
    flush_pending();
}

void ReplySender::send(Connection& connection, proto::Buffer& replies, std::size_t requests) {
  OutputQueue& output = connection.output();
  if (dispatcher_.commits_in_groups()) {
    if (!script_busy_) connection.set_awaiting_sync(true);
    output.take(replies);
    connections_.count_memory(connection);
    flush_later(connection);
  } else if (!dispatcher_.end_batch()) {
    replies.clear();
  } else if (more_turns_ && requests >= kLeastGatheredRequests &&
             replies.size() <= kMostGatheredBytes) {
    output.take(replies);
    connections_.count_memory(connection);
    flush_later(connection);
    if (gathering_since_ == 0) gathering_since_ = steady_nanos();
  } else if (output.empty() && connection.output_loss() == OutputLoss::None &&
             !over_hard_limit(connection, replies.size())) [[likely]] {
    const std::size_t sent = replies.empty() ? 0 : write(connection, std::array{replies.view()});
    output.take(replies, sent);
    close_or_rearm(connection);
  } else {
    output.take(replies);
    flush(connection);
  }
}

void ReplySender::flush_later(Connection& connection) noexcept {
  const bool listed = connection.ListHook<ReplySender>::linked();
  if (!listed && !connection.closed()) pending_.push_back(connection);
}

void ReplySender::flush_pending() noexcept {
  gathering_since_ = 0;
  if (!dispatcher_.end_batch()) return;
  if (dispatcher_.commits_in_groups() && std::exchange(mail_delivered_, false) &&
      !dispatcher_.await_other_batches()) {
    return;
  }
  pending_.for_each([this](Connection& connection) {
    if (script_busy_ && (connection.awaiting_sync() || connection.executing())) return;
    connection.ListHook<ReplySender>::unlink();
    connection.set_awaiting_sync(false);
    const OutputLoss loss = catch_output_loss([&] { flush(connection); });
    if (loss != OutputLoss::None) connections_.drop(connection, loss);
  });
}

void ReplySender::flush(Connection& connection) {
  OutputQueue& output = connection.output();
  if (connection.output_loss() != OutputLoss::None) {
    return connections_.drop(connection, connection.output_loss());
  }
  if (over_hard_limit(connection, output.size()) || over_soft_limit(connection)) {
    return connections_.drop(connection, OutputLoss::OverLimit);
  }
  const auto room = std::span(pieces_).first(connection.socket().most_pieces());
  for (std::size_t left = kMostBytesInTurn; !output.empty() && !connection.awaiting_writable();) {
    const auto pieces = output.front(room, kMostBytesInTurn);
    std::size_t offered = 0;
    for (const std::string_view piece : pieces) offered += piece.size();
    const std::size_t sent = write(connection, pieces);
    output.consume(sent);
    if (sent < offered || sent >= left) break;
    left -= sent;
  }
  close_or_rearm(connection);
}

std::size_t ReplySender::write(Connection& connection, std::span<const std::string_view> pieces) {
  const std::size_t sent = connection.write(pieces);
  stats_.writes += 1;
  stats_.net_output_bytes += sent;
  return sent;
}

// This follows every attempt to send. It closes a connection that has nothing more to do, and
// otherwise asks for the events that will let it go on.
void ReplySender::close_or_rearm(Connection& connection) {
  const bool sent_all = connection.output().empty();
  connection.output_bytes = connection.output().size();
  connections_.count_memory(connection);
  if (sent_all) connection.reset_soft_limit_clock();
  // A client that has shut down its sending side still gets the replies to what it sent.
  const bool waits = connection.blocked || connection.postponed;
  const bool finished = connection.closing ||
                        (connection.input_ended() && (waits || !connection.has_runnable_input()));
  if (connection.aborted() || (finished && (sent_all || waits))) {
    return connections_.close(connection);
  }

  if (connection.input_ended() || connection.closing) connection.stop_reading();
  if (!sent_all) connection.await_writable();
  if (finished) return;
  if ((connection.has_runnable_input() && may_execute(connection)) ||
      connection.socket().has_buffered_input()) {
    connection.make_ready(kResumed);
  }
}

const OutputLimit& ReplySender::output_limit(const Connection& connection) const {
  const Settings& settings = dispatcher_.settings();
  return connection.listens() ? settings.output_limit_pubsub : settings.output_limit_normal;
}

bool ReplySender::over_hard_limit(const Connection& connection, std::size_t unsent) const {
  const std::uint64_t hard = output_limit(connection).hard;
  return hard != 0 && unsent > hard;
}

bool ReplySender::over_soft_limit(Connection& connection) const {
  const OutputLimit& limit = output_limit(connection);
  const std::int64_t millis = connection.millis_over_soft_limit(limit.soft);
  return millis > 0 && static_cast<std::uint64_t>(millis) / 1000 >= limit.soft_seconds;
}

}  // namespace dewar::server
