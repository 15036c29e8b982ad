#include "server/net/connection.h"

#include <event2/event.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>

#include "server/net/worker.h"

namespace dewar::server {

void ByteQueue::consume(std::size_t count) {
  head_ += count;
  if (head_ == bytes_.size()) {
    bytes_.release();
    head_ = 0;
  } else if (head_ >= size()) {
    // Moving no more than was consumed keeps the cost linear, and what was consumed is given back.
    proto::Buffer rest;
    rest.append(view());
    bytes_.swap(rest);
    head_ = 0;
  }
}

void ByteQueue::take(proto::Buffer& from, std::size_t skip) {
  if (empty() && skip < from.size() && from.size() - skip >= from.capacity() / 2) {
    bytes_.swap(from);
    head_ = skip;
  } else {
    bytes_.append(from.view().substr(skip));
  }
  from.clear();
}

void EventDeleter::operator()(event* owned) const { event_free(owned); }

Connection::Connection(ClientId number, Worker& owner, Origin from, Descriptor connected)
    : Client(number, owner.mailroom(), std::move(from)),
      worker(owner),
      socket(std::move(connected)) {}

Transfer Connection::read(std::span<char> into) {
  if (tls) return tls->read(into);
  const ssize_t got = ::recv(socket.get(), into.data(), into.size(), 0);
  if (got > 0) return {static_cast<std::size_t>(got)};
  if (got == 0) return {0, Transfer::Stop::Ended};
  return {0,
          errno == EAGAIN || errno == EINTR ? Transfer::Stop::WantsRead : Transfer::Stop::Failed};
}

Transfer Connection::write(std::string_view bytes) {
  if (tls) return tls->write(bytes);
  const ssize_t sent = ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (sent >= 0) return {static_cast<std::size_t>(sent)};
  return {0,
          errno == EAGAIN || errno == EINTR ? Transfer::Stop::WantsWrite : Transfer::Stop::Failed};
}

bool Connection::begin_holding(int enough_input) {
  int unsent = 0;
  if (::ioctl(socket.get(), SIOCOUTQNSD, &unsent) != 0 || unsent == 0) return false;
  holding = ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent, sizeof unsent) == 0;
  if (holding) ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVLOWAT, &enough_input, sizeof(int));
  return holding;
}

void Connection::end_holding() {
  constexpr int kSystemDefault = 0;
  constexpr int kAnyInput = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kSystemDefault, sizeof(int));
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVLOWAT, &kAnyInput, sizeof(int));
  holding = false;
}

bool Connection::hung_up() const {
  pollfd probe{origin.fd, POLLRDHUP, 0};
  return ::poll(&probe, 1, 0) > 0;
}

}  // namespace dewar::server
