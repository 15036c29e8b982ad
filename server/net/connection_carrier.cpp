#include "server/net/connection_carrier.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <thread>

#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

template <class Texts>
std::vector<std::string> copy_of(const Texts& texts) {
  return {texts.begin(), texts.end()};
}

std::vector<std::string_view> views_of(const std::vector<std::string>& texts) {
  return {texts.begin(), texts.end()};
}

// Closing a socket that has unread requests makes the kernel drop the replies that it still holds,
// so they count as sent only once the peer has acknowledged them.
bool try_to_send_all(Connection& connection) {
  OutputQueue& output = connection.output();
  std::array<std::string_view, 1> piece;
  if (!output.empty()) output.consume(connection.write(output.front(piece, SIZE_MAX)));
  if (connection.aborted()) return true;
  int unacknowledged = 0;
  ::ioctl(connection.origin.fd, SIOCOUTQ, &unacknowledged);
  return output.empty() && unacknowledged == 0;
}

}  // namespace

void ConnectionCarrier::pack(std::vector<CarriedConnection>& carried,
                             std::int64_t deadline) noexcept {
  mail_.deliver();
  connections_.for_each([&](Connection& connection) {
    std::shared_ptr<const Waiter> waiter;
    if (connection.blocked) {
      waiter = dispatcher_.shared().waiters.release(connection.id, "");
      // A thread outside the workers, such as SAVE's, may be about to answer it.
      for (mail_.deliver(); connection.blocked && steady_millis() < deadline; mail_.deliver())
        std::this_thread::yield();
    }
    // A replica that is in its handshake begins it again.
    const bool sound = !connection.aborted() && !connection.replica_traits && !connection.blocked &&
                       connection.output_loss() == OutputLoss::None;
    if (sound && connection.socket().uses_tls()) return;
    best_effort([&] {
      if (!sound) return;
      reserve_more(carried);
      CarriedConnection next = describe(connection, waiter.get());
      next.origin.fd = ::fcntl(connection.origin.fd, F_DUPFD_CLOEXEC, 0);
      if (next.origin.fd >= 0) carried.push_back(std::move(next));
    });
    connections_.close(connection);
    connection.input().clear();
  });

  // The state of a TLS connection is inside OpenSSL, which cannot export it.
  for (bool waiting = true; waiting;) {
    waiting = false;
    connections_.for_each([&](Connection& connection) {
      if (try_to_send_all(connection) || steady_millis() >= deadline)
        return connections_.close(connection);
      waiting = true;
    });
    if (waiting) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  connections_.free_closed();
}

CarriedConnection ConnectionCarrier::describe(Connection& connection, const Waiter* waiter) const {
  CarriedConnection to;
  to.id = connection.id;
  to.origin = connection.origin;
  to.created = connection.created;
  to.last_active = connection.last_active;
  to.user = user_name(*dispatcher_.shared().users.table(), connection);
  to.db = connection.db;
  to.protocol = connection.protocol;
  to.labels = connection.labels();
  to.modes = connection.modes();
  to.no_evict = connection.no_evict;
  to.closing = connection.closing;
  to.watching = !connection.watched.empty() || connection.dirty;
  to.multi_aborted = connection.multi.aborted();
  for (const StoredRequest& request : connection.multi.requests())
    to.queued.push_back(copy_of(request.args()));
  for (std::size_t kind = 0; kind < to.topics.size(); ++kind)
    to.topics[kind] = copy_of(connection.topics[kind]);
  to.redirect = connection.redirect;
  to.prefixes = copy_of(connection.prefixes);
  if (waiter != nullptr) {
    to.blocked_request = copy_of(waiter->request.args());
    to.block_position = static_cast<std::int64_t>(waiter->position);
    to.block_deadline = connection.block_deadline();
    if (waiter->silent) to.modes |= kReplySkip;
  }
  to.input = connection.input().view();
  to.output = connection.output().copy();
  return to;
}

void ConnectionCarrier::unpack(const CarriedConnection& from) noexcept {
  Descriptor socket(from.origin.fd);
  ::fcntl(socket.get(), F_SETFD, FD_CLOEXEC);
  std::shared_ptr<Connection> connection;
  const bool enrolled = best_effort([&] {
    connection = std::make_shared<Connection>(from.id, dispatcher_.worker_state().mailbox,
                                              from.origin, Socket(std::move(socket), nullptr));
    connection->created = from.created;
    dispatcher_.shared().users.enroll(connection);
  });
  if (!enrolled) return;
  connections_.count_assigned();
  const OutputLoss loss = catch_output_loss([&] {
    connections_.open(*connection);
    restore_state(*connection, from);
  });
  if (loss != OutputLoss::None) connections_.drop(*connection, loss);
}

void ConnectionCarrier::restore_state(Connection& connection, const CarriedConnection& from) {
  SharedState& shared = dispatcher_.shared();
  if (!shared.users.resume(connection, from.user, (from.modes & kUnauthenticated) == 0))
    return connections_.close(connection);
  connection.db = from.db;
  connection.wrote = true;  // so that a WAIT covers whatever it wrote before
  connection.protocol = from.protocol;
  connection.no_evict = from.no_evict;
  connection.closing = from.closing;
  for (const auto label :
       {&Client::Labels::name, &Client::Labels::library, &Client::Labels::library_version}) {
    connection.set_label(label, from.labels.*label);
  }
  connection.output().append(from.output);

  // A watched key may expire while nobody watches, and an EXEC that fails is only tried again.
  if (from.watching) shared.watches.make_dirty(connection);
  if (from.multi_aborted) connection.multi.abort();
  for (const std::vector<std::string>& request : from.queued) {
    const std::vector<std::string_view> args = views_of(request);
    const Command* const command = dispatcher_.server().commands().resolve(args);
    const bool known = command != nullptr && command->accepts(args.size());
    known ? connection.multi.add(*command, command->flags, args) : connection.multi.abort();
  }
  for (std::size_t kind = 0; kind < from.topics.size(); ++kind) {
    const std::vector<std::string>& topics = from.topics[kind];
    if (!topics.empty())
      shared.pubsub.subscribe(connection, Subscription(kind), {topics.begin(), topics.end()});
  }
  if ((from.modes & kTracking) != 0) {
    shared.tracking.enable(connection, from.modes & kTrackingModes, from.redirect,
                           views_of(from.prefixes));
  }
  if ((from.modes & kMonitoring) != 0) shared.monitors.add(connection);
  connection.set_modes(from.modes & (kInMulti | kReplyOff | kReplySkip | kNoTouch | kCaching),
                       true);
}

void ConnectionCarrier::resume(const CarriedConnection& from) noexcept {
  const std::shared_ptr<Client> client = dispatcher_.shared().clients.find(from.id);
  if (!client) return;
  auto& connection = static_cast<Connection&>(*client);
  loop_.read_clock();
  const OutputLoss loss = catch_output_loss([&] {
    if (!from.blocked_request.empty()) block_again(connection, from);
    if (connection.closed()) return;
    connection.input().append(from.input);
    connection.input_bytes = connection.input().size();
    connection.end_executing(!connection.input().empty());
    connection.last_active = from.last_active;
    sender_.flush_later(connection);
  });
  if (loss != OutputLoss::None) connections_.drop(connection, loss);
  sender_.flush_pending();
}

// The command runs before any other client's, so it keeps its place among the waiters, and finds
// the keys as it left them.
void ConnectionCarrier::block_again(Connection& connection, const CarriedConnection& from) {
  proto::Buffer request;
  proto::Writer out(request);
  out.array(from.blocked_request.size());
  for (const std::string& arg : from.blocked_request) out.bulk(arg);
  connection.input().take(request);
  connection.end_executing(true);
  connection.make_ready(kResumed);
  give_turn_(connection);
  if (!connection.blocked || connection.closed() || from.block_deadline == INT64_MAX) return;
  connection.set_block_deadline(from.block_deadline);
  connection.set_timer(std::max<std::int64_t>(from.block_deadline - steady_millis(), 0));
}

}  // namespace dewar::server
