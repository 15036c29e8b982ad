#include "server/net/connection.h"

#include <poll.h>

#include "storage/base/no_fail.h"

namespace dewar::server {

Connection::Connection(ClientId number, Mailbox& mailbox, Origin from, Socket connected)
    : Client(number, mailbox, std::move(from)), socket_(std::move(connected)) {}

void Connection::open(EventLoop& owner) {
  self_ = shared_from_this();
  attach(owner, socket_.fd());
}

void Connection::close() noexcept {
  closing = true;
  detach();
  ListHook<ReplySender>::unlink();
  if (taker_ && !aborted_ && output_loss_ == OutputLoss::None && output_.empty())
    best_effort([this] { taker_(std::move(socket_)); });
  socket_.close();
  // These use the store, which a connection may outlive.
  output_.clear();
  upload_.reset();
}

bool Connection::hung_up() const {
  pollfd probe{origin.fd, POLLRDHUP, 0};
  return ::poll(&probe, 1, 0) > 0;
}

std::size_t Connection::read(std::span<char> into, WorkerStats& stats) {
  const Transfer done = socket_.read(into);
  stats.reads += 1;
  stats.net_input_bytes += done.bytes;
  if (done.bytes != 0) last_active = loop().now_millis();
  if (done.stop == Transfer::Stop::WantsWrite) await_writable();
  if (done.stop == Transfer::Stop::Ended || done.stop == Transfer::Stop::Failed) {
    input_ended_ = true;
    aborted_ = aborted_ || done.stop == Transfer::Stop::Failed;
  }
  return done.bytes;
}

std::size_t Connection::write(std::span<const std::string_view> pieces) {
  const Transfer done = socket_.write(pieces);
  if (done.bytes != 0) last_active = loop().now_millis();
  if (done.stop == Transfer::Stop::Ended || done.stop == Transfer::Stop::Failed) abort();
  return done.bytes;
}

std::int64_t Connection::millis_over_soft_limit(std::uint64_t limit) {
  if (limit == 0 || output_.size() <= limit) {
    reset_soft_limit_clock();
    return 0;
  }
  if (over_soft_limit_since_ == 0) over_soft_limit_since_ = loop().now_millis();
  return loop().now_millis() - over_soft_limit_since_;
}

}  // namespace dewar::server
