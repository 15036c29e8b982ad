#include "server/transport/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace dewar::server {
namespace {

Transfer outcome_of_send(ssize_t sent) {
  if (sent >= 0) return {static_cast<std::size_t>(sent)};
  const bool retry = errno == EAGAIN || errno == EINTR;
  return {0, retry ? Transfer::Stop::WantsWrite : Transfer::Stop::Failed};
}

}  // namespace

void tune_tcp_socket(int fd, int keepalive_seconds) {
  const auto set = [fd](int level, int option, int value) {
    ::setsockopt(fd, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  if (keepalive_seconds == 0) return;
  constexpr int kProbes = 3;
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, keepalive_seconds);
  set(IPPROTO_TCP, TCP_KEEPINTVL, std::max(keepalive_seconds / kProbes, 1));
  set(IPPROTO_TCP, TCP_KEEPCNT, kProbes);
}

Socket::Socket(Descriptor fd, const TlsContext* tls)
    : fd_(std::move(fd)),
      tls_(tls != nullptr ? std::make_unique<TlsStream>(*tls, fd_.get()) : nullptr) {}

Transfer Socket::read(std::span<char> into) {
  if (tls_) return tls_->read(into);
  const ssize_t got = ::recv(fd_.get(), into.data(), into.size(), 0);
  if (got > 0) return {static_cast<std::size_t>(got)};
  if (got == 0) return {0, Transfer::Stop::Ended};
  const bool retry = errno == EAGAIN || errno == EINTR;
  return {0, retry ? Transfer::Stop::WantsRead : Transfer::Stop::Failed};
}

Transfer Socket::write(std::string_view bytes) {
  if (tls_) return tls_->write(bytes);
  return outcome_of_send(::send(fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

Transfer Socket::write(std::span<const std::string_view> pieces) {
  if (pieces.size() == 1) return write(pieces[0]);
  std::array<iovec, kMostPieces> vectors;
  std::ranges::transform(pieces, vectors.begin(), [](std::string_view piece) {
    return iovec{const_cast<char*>(piece.data()), piece.size()};
  });
  msghdr message{};
  message.msg_iov = vectors.data();
  message.msg_iovlen = pieces.size();
  return outcome_of_send(::sendmsg(fd_.get(), &message, MSG_NOSIGNAL));
}

void Socket::close() noexcept {
  if (tls_) tls_->shut_down();
  tls_.reset();
  fd_.reset();
}

}  // namespace dewar::server
