#include "server/net/request_runner.h"

namespace dewar::server {
namespace {

// A turn reads this much at most, and stops running requests once it has this much to send.
constexpr std::size_t kTurnBytes = 256 * kKiB;
// An unfinished request up to this size is copied to the runner's buffer and completed there. A
// larger one is completed in the connection's own buffer.
constexpr std::size_t kCopiedInputBytes = 16 * kKiB;
constexpr std::size_t kMostSingleBytes = 8 * kKiB;
constexpr std::size_t kMostSpareBytes = 16 * kKiB * kKiB;
constexpr std::size_t kUnauthenticatedInputBytes = 256 * kKiB;

}  // namespace

bool RequestRunner::run_turn(Connection& connection, bool readable) {
  try {
    const std::size_t requests = read_and_execute(connection, readable);
    enforce_input_limit(connection);
    if (connection.closing) {
      connection.input().clear();
      connection.upload().reset();
    }
    sender_.send(connection, replies_, requests);
    if (replies_.capacity() > 4 * kTurnBytes) replies_.release();
    window_.shrink();
    return requests != 0;
  } catch (...) {
    connection.end_executing(false);
    replies_.release();
    window_.shrink();
    throw;
  }
}

std::size_t RequestRunner::read_and_execute(Connection& connection, bool readable) {
  ByteQueue& held = connection.input();
  readable = readable && !connection.input_ended() && !connection.closing;
  // While earlier requests are waiting to run, new ones stay in the socket, which slows the sender.
  if (connection.has_runnable_input() && sender_.may_execute(connection)) readable = false;

  std::string_view input = held.view();
  const bool uses_shared_buffer = readable && held.size() <= kCopiedInputBytes;
  if (uses_shared_buffer) {
    input_.clear();
    char* const start = input_.room(kCopiedInputBytes + kTurnBytes);
    input_.append(input);
    held.clear();
    input = {start, input.size() + connection.read({start + input.size(), kTurnBytes}, stats_)};
  } else if (readable) {
    const std::size_t most = std::min(held.size(), 4 * kTurnBytes);
    held.advance(connection.read({held.room(most), most}, stats_));
    input = held.view();
  }

  // A message that another worker sent before these requests arrived must precede their replies.
  mail_.deliver();
  connection.begin_executing();
  const Executed done =
      connection.upload() ? execute_with_upload(connection, input) : execute(connection, input);
  connection.end_executing(done.bytes < input.size() && !done.needs_input);
  uses_shared_buffer ? keep_rest(held, input.substr(done.bytes)) : consume(held, done.bytes);
  connection.input_bytes = held.size();
  connection.set_sends_singly(done.requests == 1 && done.bytes <= kMostSingleBytes);
  if (done.needs_input && held.size() > kCopiedInputBytes) [[unlikely]] {
    dispatcher_.advance_upload(connection, held.view(), connection.upload());
  }
  return done.requests;
}

// The upload is that of the first request, and ends when that has run.
RequestRunner::Executed RequestRunner::execute_with_upload(Connection& connection,
                                                           std::string_view input) {
  std::unique_ptr<storage::Upload> upload = std::move(connection.upload());
  upload->offer(input.data());
  const ScopeExit withdraw([offered = upload.get()] { offered->withdraw(); });
  const Executed done = execute(connection, input);
  if (done.bytes == 0 && !connection.closing) connection.upload() = std::move(upload);
  return done;
}

// A spare may be larger than the request, which must not count against a limit on clients.
void RequestRunner::keep_rest(ByteQueue& held, std::string_view rest) {
  if (rest.size() > kCopiedInputBytes && dispatcher_.settings().maxmemory_clients == 0) {
    held.exchange_memory(*std::ranges::max_element(spares_, {}, &proto::Buffer::capacity));
  }
  held.append(rest);
}

void RequestRunner::consume(ByteQueue& held, std::size_t count) noexcept {
  if (count == held.size() && held.capacity() > kTurnBytes && held.capacity() <= kMostSpareBytes) {
    const auto unused = std::ranges::find(spares_, 0, &proto::Buffer::capacity);
    if (unused != spares_.end()) return held.exchange_memory(*unused);
  }
  held.consume(count);
}

// Runs requests from the start of `input` until it ends, the connection must wait, or the turn has
// produced enough output.
RequestRunner::Executed RequestRunner::execute(Connection& connection, std::string_view input) {
  // The exact limit is applied when replies are sent. This looser one stops a single command from
  // building a reply without end.
  const std::uint64_t hard = dispatcher_.settings().output_limit_normal.hard;
  replies_.set_limit(hard == 0 ? proto::Buffer::kNoLimit : hard + 2 * kTurnBytes);
  proto::Writer reply(replies_, connection.protocol);

  Executed done;
  while (done.bytes < input.size() && !done.needs_input && sender_.may_execute(connection) &&
         replies_.size() < kTurnBytes) {
    window_.parse(input, done.bytes, parse_limits(connection), connection.take_progress());
    const std::size_t parsed = window_.requests().size();
    dispatcher_.prepare(connection, window_.requests());
    const std::size_t ran = execute_window(connection, reply);
    if (ran != 0) done.bytes = window_.end_of(ran - 1);
    done.requests += ran;
    if (ran < parsed || connection.closing || connection.blocked) break;
    done.bytes = window_.end();
    // A request such as AUTH changes the limits for those behind it. So an error counts only at the
    // start of a window, and one that is found later is parsed again.
    if (window_.stop() == proto::Parse::Error && parsed == 0) {
      stats_.protocol_errors += 1;
      log::verbose("Closing client {} at {}: {}", connection.id, connection.origin.address,
                   window_.error());
      reject_input(connection, window_.error());
    } else if (window_.stop() == proto::Parse::Incomplete) {
      connection.save_progress(window_.progress());
      done.needs_input = true;
    }
  }
  return done;
}

// Returns how many of the window's requests have been run.
std::size_t RequestRunner::execute_window(Connection& connection, proto::Writer& reply) {
  constexpr proto::Writer::Mark kEnough{kTurnBytes};
  std::span<const Request> left = window_.requests();
  while (!left.empty()) {
    const std::size_t taken = dispatcher_.take_shortcuts(connection, left, reply, kEnough);
    left = left.subspan(taken);
    if (taken != 0) connection.nanos_undone = 0;
    if (!left.empty() && reply.mark() < kEnough) {
      if (!execute_one(connection, left.front(), reply)) break;
      left = left.subspan(1);
      connection.nanos_undone = 0;
    }
    mail_.deliver(connection, replies_);
    if (connection.closing || connection.blocked || reply.mark() >= kEnough) break;
  }
  return window_.requests().size() - left.size();
}

// Returns false if the request has been postponed. It then stays in the input.
bool RequestRunner::execute_one(Connection& connection, const Request& request,
                                proto::Writer& reply) {
  if (!dispatcher_.execute(connection, request, reply)) [[unlikely]] {
    if (!connection.awaits_disk) timeouts_.postpone(connection);
    return false;
  }
  if (connection.blocked) [[unlikely]] {
    timeouts_.start_block_timeout(connection);
  }
  return true;
}

proto::ParseLimits RequestRunner::parse_limits(const Connection& connection) const {
  const Settings& settings = dispatcher_.settings();
  return {settings.proto_max_multibulk_len, settings.proto_max_bulk_len,
          settings.proto_max_inline_len, !dispatcher_.needs_auth(connection)};
}

void RequestRunner::enforce_input_limit(Connection& connection) {
  const std::uint64_t limit = dispatcher_.needs_auth(connection)
                                  ? kUnauthenticatedInputBytes
                                  : dispatcher_.settings().client_query_buffer_limit;
  if (connection.input().size() <= limit) return;
  stats_.query_buffer_disconnections += 1;
  log::warning("Closing client {} at {}: it is over client-query-buffer-limit", connection.id,
               connection.origin.address);
  reject_input(connection, "ERR Protocol error: request is over client-query-buffer-limit");
}

void RequestRunner::reject_input(Connection& connection, std::string_view error) {
  stats_.add_error(error);
  // A blocked client would take the error for the reply to its blocking command.
  if (!connection.blocked) proto::Writer(replies_).error(error);
  connection.closing = true;
}

}  // namespace dewar::server
