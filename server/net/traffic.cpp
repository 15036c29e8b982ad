// A connection's turn: bytes in, requests, bytes out.
#include <event2/event.h>

#include "server/net/worker.h"

namespace dewar::server {
namespace {

// A turn reads this much at most, and stops running requests once it has this much to send.
constexpr std::size_t kTurnBytes = 256 * kKiB;
// An unfinished request up to this size is completed in the worker's buffer.
constexpr std::size_t kCarriedBytes = 16 * kKiB;
// What a client may hold in either direction before it has authenticated.
constexpr std::size_t kGuestBufferBytes = 256 * kKiB;
constexpr std::int64_t kPauseRetryMillis = 10;
// A turn of so few requests with replies so large may be that of a client that is behind.
constexpr std::size_t kTrickleRequests = 8;
constexpr std::size_t kTrickleReplyBytes = 2 * kKiB;

}  // namespace

void Worker::receive(Connection& connection, bool readable) {
  Workspace& space = workspace();
  ByteQueue& held = connection.input;
  readable = readable && !connection.input_ended && !connection.closing;
  // Input that is merely waiting for its turn is left in the socket, which holds the sender back.
  if (connection.has_runnable_input && may_execute(connection)) readable = false;

  std::string_view input = held.view();
  const bool borrowed = readable && held.size() <= kCarriedBytes;
  if (borrowed) {
    space.input.clear();
    char* const start = space.input.room(kCarriedBytes + kTurnBytes);
    space.input.append(input);
    held.consume(input.size());
    input = {start, input.size() + read(connection, {start + input.size(), kTurnBytes})};
  } else if (readable) {
    const std::size_t most = std::min(held.size(), 4 * kTurnBytes);
    held.back().advance(read(connection, {held.back().room(most), most}));
    input = held.view();
  }

  // What another worker did before this request was sent comes before its reply.
  collect_mail();
  const std::size_t used = execute(connection, input);
  borrowed ? held.back().append(input.substr(used)) : held.consume(used);
  connection.input_bytes = held.size();
  const bool guest = dispatcher_.needs_auth(connection);
  if (held.size() > (guest ? kGuestBufferBytes : settings().client_query_buffer_limit)) {
    desk_.tally.query_buffer_disconnections += 1;
    log::warning("Closing client {} at {}: it is over client-query-buffer-limit", connection.id,
                 connection.origin.address);
    refuse_input(connection, "ERR Protocol error: request is over client-query-buffer-limit");
  }
  if (connection.closing) held.consume(held.size());
  send_replies(connection);
}

std::size_t Worker::read(Connection& connection, std::span<char> into) {
  const Transfer done = connection.read(into);
  desk_.tally.reads += 1;
  desk_.tally.net_input_bytes += done.bytes;
  if (done.bytes != 0) connection.last_active = now_;
  if (done.stop == Transfer::Stop::WantsWrite) await_writable(connection);
  if (done.stop == Transfer::Stop::Ended || done.stop == Transfer::Stop::Failed) {
    connection.input_ended = true;
    connection.killed = connection.killed || done.stop == Transfer::Stop::Failed;
  }
  return done.bytes;
}

bool Worker::may_execute(const Connection& connection) const {
  if (connection.closing || connection.blocked || connection.postponed) return false;
  if (connection.output.empty()) return true;
  if (dispatcher_.needs_auth(connection)) return false;
  const std::uint64_t backlog = settings().client_reply_backlog;
  return backlog == 0 || connection.output.size() < backlog;
}

proto::ParseLimits Worker::parse_limits(const Connection& connection) const {
  const Settings& now = settings();
  return {now.proto_max_multibulk_len, now.proto_max_bulk_len, now.proto_max_inline_len,
          !dispatcher_.needs_auth(connection)};
}

// Runs requests from the start of `input`, and says how many bytes it has finished with.
std::size_t Worker::execute(Connection& connection, std::string_view input) {
  Workspace& space = workspace();
  // The limit is checked exactly when the replies are sent. This stops a command that runs wild.
  const std::uint64_t hard = settings().output_limit_normal.hard;
  space.output.set_limit(hard == 0 ? proto::Buffer::kNoLimit : hard + 2 * kTurnBytes);
  proto::Writer reply(space.output, connection.protocol);
  connection.executing = true;

  std::size_t used = 0;
  std::size_t requests = 0;
  bool wants_more = false;
  while (used < input.size() && !wants_more && may_execute(connection) &&
         space.output.size() < kTurnBytes) {
    Window& window = space.window;
    parse_window(connection, input, used, window);
    dispatcher_.prepare(connection, {window.requests.data(), window.count});
    const std::size_t done = execute_window(connection, window, reply);
    if (done != 0) used = window.ends[done - 1];
    requests += done;
    if (done < window.count || connection.closing || connection.blocked) break;
    used = window.end;
    // Those requests may have changed the limits, as AUTH does, so an error must come again first.
    if (window.stop == proto::Parse::Error && window.count == 0) {
      desk_.tally.protocol_errors += 1;
      log::verbose("Closing client {} at {}: {}", connection.id, connection.origin.address,
                   space.parser.error());
      refuse_input(connection, space.parser.error());
    } else if (window.stop == proto::Parse::Incomplete) {
      connection.progress = window.progress;
      wants_more = true;
    }
  }
  if (requests != 0)
    pacer_.note_turn(connection.pace, requests, woke_,
                     std::int64_t{settings().pipeline_pause} * 1000);
  connection.executing = false;
  connection.has_runnable_input = used < input.size() && !wants_more;
  return used;
}

void Worker::parse_window(Connection& connection, std::string_view input, std::size_t from,
                          Window& window) {
  Workspace& space = workspace();
  const proto::ParseLimits limits = parse_limits(connection);
  std::array<std::size_t, kWindow + 1> first_arg;
  first_arg[0] = 0;
  space.args.clear();
  window.count = 0;
  window.end = from;
  window.progress = std::exchange(connection.progress, {});
  do {
    window.stop = space.parser.parse(input.substr(window.end), limits, window.progress, space.args);
    if (window.stop != proto::Parse::Complete) break;
    window.end += space.parser.consumed();
    if (space.args.size() == first_arg[window.count]) continue;  // an empty request has no reply
    window.ends[window.count] = window.end;
    first_arg[++window.count] = space.args.size();
  } while (window.count < kWindow && !space.parser.holds_arguments());

  for (std::size_t i = 0; i < window.count; ++i) {
    window.requests[i].args =
        Args(space.args).subspan(first_arg[i], first_arg[i + 1] - first_arg[i]);
  }
}

// Says how many of its requests have been run.
std::size_t Worker::execute_window(Connection& connection, const Window& window,
                                   proto::Writer& reply) {
  constexpr proto::Writer::Mark kEnough{kTurnBytes};
  std::span<const Request> left(window.requests.data(), window.count);
  while (!left.empty()) {
    left = left.subspan(dispatcher_.take_shortcuts(connection, left, reply, kEnough));
    if (!left.empty() && reply.mark() < kEnough) {
      if (!execute_one(connection, left.front(), reply)) break;
      left = left.subspan(1);
    }
    if (desk_.mailroom.pending()) [[unlikely]] {
      collect_mail(&connection);
    }
    if (connection.closing || connection.blocked || reply.mark() >= kEnough) break;
  }
  return window.count - left.size();
}

// False if the request has not been run.
bool Worker::execute_one(Connection& connection, const Request& request, proto::Writer& reply) {
  if (!dispatcher_.execute(connection, request, reply)) [[unlikely]] {
    connection.postponed = true;
    desk_.tally.postponed_clients += 1;
    set_timer(connection, kPauseRetryMillis);
    return false;
  }
  if (connection.blocked) [[unlikely]] {
    const storage::Millis timeout = connection.block_timeout;
    connection.wake_at = timeout == 0 ? INT64_MAX : steady_millis() + timeout + 1;
    if (timeout != 0) set_timer(connection, timeout + 1);
  }
  return true;
}

void Worker::refuse_input(Connection& connection, std::string_view error) {
  desk_.tally.add_rejection(nullptr, error);
  if (!connection.blocked) proto::Writer(workspace().output).error(error);
  connection.closing = true;
}

void Worker::send_replies(Connection& connection) {
  Workspace& space = workspace();
  proto::Buffer& replies = space.output;
  if (dispatcher_.commits_in_groups()) {
    connection.awaiting_sync = connection.awaiting_sync || !under_script_;
    connection.output.take(replies);
    flush_later(connection);
  } else if (!dispatcher_.end_batch()) {
    replies.clear();
  } else if (connection.output.empty() && !connection.overflowed &&
             !over_hard_limit(connection, replies.size())) [[likely]] {
    const std::size_t sent = replies.empty() ? 0 : write(connection, replies.view());
    connection.output.take(replies, sent);
    settle(connection);
    if (sent >= kTrickleReplyBytes && connection.pace.last_requests < kTrickleRequests)
      hold_if_behind(connection);
  } else {
    connection.output.take(replies);
    flush(connection);
  }
  if (replies.capacity() > 4 * kTurnBytes) replies.release();
  if (space.args.capacity() > kTurnBytes / sizeof(std::string_view)) {
    space.args = std::vector<std::string_view>();
  }
}

void Worker::flush_later(Connection& connection) {
  if (std::exchange(connection.listed_for_flush, true)) return;
  unflushed_.push_back(std::static_pointer_cast<Connection>(connection.shared_from_this()));
}

// With `pool-sync always` this is the one commit for everyone who had a turn.
void Worker::flush_listed() {
  if (!dispatcher_.end_batch()) return;
  if (dispatcher_.commits_in_groups() && std::exchange(opened_mail_, false) &&
      !dispatcher_.await_other_batches()) {
    return;
  }
  std::size_t kept = 0;
  for (std::size_t i = 0; i < unflushed_.size(); ++i) {
    Connection& connection = *unflushed_[i];
    if (under_script_ && (connection.awaiting_sync || connection.executing)) {
      unflushed_[kept++].swap(unflushed_[i]);
      continue;
    }
    connection.listed_for_flush = connection.awaiting_sync = false;
    try {
      flush(connection);
    } catch (const std::bad_alloc&) {
      abandon(connection, "there is no memory for its buffers");
    }
  }
  unflushed_.resize(kept);
}

void Worker::flush(Connection& connection) {
  if (!connection.socket) return;
  ByteQueue& output = connection.output;
  if (connection.overflowed || over_hard_limit(connection, output.size()) ||
      over_soft_limit(connection)) {
    desk_.tally.output_buffer_disconnections += 1;
    return abandon(connection, "it is over client-output-buffer-limit");
  }
  if (!output.empty() && !connection.awaiting_writable) {
    output.consume(write(connection, output.view()));
  }
  settle(connection);
}

std::size_t Worker::write(Connection& connection, std::string_view bytes) {
  const Transfer done = connection.write(bytes);
  desk_.tally.writes += 1;
  desk_.tally.net_output_bytes += done.bytes;
  if (done.bytes != 0) connection.last_active = now_;
  if (done.stop == Transfer::Stop::Failed || done.stop == Transfer::Stop::Ended) {
    connection.killed = true;
  }
  return done.bytes;
}

// Decides what a connection waits for next, now that what could be sent has been.
void Worker::settle(Connection& connection) {
  const bool sent_all = connection.output.empty();
  connection.output_bytes = connection.output.size();
  if (sent_all) connection.over_soft_limit_since = 0;
  // A client that has shut down its sending side still gets the replies to what it sent.
  const bool waits = connection.blocked || connection.postponed;
  const bool finished =
      connection.closing || (connection.input_ended && (waits || !connection.has_runnable_input));
  if (connection.killed || (finished && (sent_all || waits))) return close(connection);

  if (connection.input_ended || connection.closing) event_del(connection.on_readable.get());
  if (!sent_all) await_writable(connection);
  if (finished) return;
  if ((connection.has_runnable_input && may_execute(connection)) ||
      (connection.tls && connection.tls->has_buffered_input())) {
    resume(connection);
  }
}

const OutputLimit& Worker::output_limit(const Connection& connection) const {
  return connection.listens() ? settings().output_limit_pubsub : settings().output_limit_normal;
}

bool Worker::over_hard_limit(const Connection& connection, std::size_t unsent) const {
  const std::uint64_t hard = output_limit(connection).hard;
  return hard != 0 && unsent > hard;
}

bool Worker::over_soft_limit(Connection& connection) const {
  const OutputLimit& limit = output_limit(connection);
  std::int64_t& since = connection.over_soft_limit_since;
  if (limit.soft == 0 || connection.output.size() <= limit.soft) {
    since = 0;
    return false;
  }
  if (since == 0) since = now_;
  return static_cast<std::uint64_t>(now_ - since) / 1000 >= limit.soft_seconds && now_ > since;
}

}  // namespace dewar::server
