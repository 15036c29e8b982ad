#include "server/replication/channel.h"

#include <netdb.h>
#include <poll.h>

#include <system_error>

#include "server/base/clock.h"
#include "server/transport/address.h"

namespace dewar::server::replication {

PeerClient::PeerClient(ClientId number, Mailbox& mailbox, Origin from, Modes kind,
                       std::shared_ptr<const EventFd> wakeup)
    : Client(number, mailbox, std::move(from)), wakeup_(std::move(wakeup)) {
  replace_modes(kUnauthenticated, kind);
}

void PeerClient::kill() noexcept {
  killed_ = true;
  wakeup_->signal();
}

Channel::Channel(Socket socket, const EventFd& wakeup, const LiveSettings& settings,
                 std::function<void()> check)
    : socket_(std::move(socket)), wakeup_(wakeup), settings_(settings), check_(std::move(check)) {}

Socket Channel::connect(const Endpoint& to, unsigned attempt, const Settings& settings) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error =
          ::getaddrinfo(to.host.c_str(), std::to_string(to.port).c_str(), &wanted, &found)) {
    throw LinkError(::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  std::vector<const addrinfo*> addresses;
  for (; found != nullptr; found = found->ai_next) addresses.push_back(found);
  const addrinfo& address = *addresses[attempt % addresses.size()];

  Descriptor fd(::socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd ||
      (::connect(fd.get(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS)) {
    throw LinkError(std::generic_category().message(errno));
  }
  tune_tcp_socket(fd.get(), static_cast<int>(settings.tcp_keepalive));
  if (!settings.tls_replication) return {std::move(fd), nullptr};
  const TlsContext tls(settings, TlsContext::Side::Client);  // the socket keeps a reference
  return {std::move(fd), &tls};
}

Client::Origin Channel::origin() const {
  SocketAddress peer;
  SocketAddress local;
  ::getpeername(socket_.fd(), peer.get(), &peer.size);
  ::getsockname(socket_.fd(), local.get(), &local.size);
  return {peer.text(), local.text(), socket_.fd()};
}

std::size_t Channel::account(Transfer done) {
  // The end shows again in the next call, after the caller has had these bytes.
  if (done.bytes != 0) return done.bytes;
  if (done.stop == Transfer::Stop::Ended) throw LinkError("the connection was closed");
  if (done.stop != Transfer::Stop::Failed) return 0;
  if (const char* const why = socket_.tls_failure()) throw LinkError(std::string("TLS: ") + why);
  throw LinkError(std::generic_category().message(errno));
}

std::size_t Channel::try_read(std::span<char> into) { return account(socket_.read(into)); }

std::size_t Channel::try_write(std::string_view bytes) {
  if (bytes.empty()) return 0;
  const Transfer done = socket_.write(bytes);
  write_stop_ = done.stop;
  return account(done);
}

void Channel::write(std::string_view bytes) {
  for (std::int64_t progress = steady_millis(); !bytes.empty();) {
    const std::size_t written = try_write(bytes);
    bytes.remove_prefix(written);
    if (written != 0) {
      progress = steady_millis();
      continue;
    }
    check_timeout(progress);
    // Input that is waiting to be read must not end the wait, unless TLS needs it.
    const short event = write_stop_ == Transfer::Stop::WantsRead ? POLLIN : POLLOUT;
    pollfd watched[] = {{socket_.fd(), event, 0}, {wakeup_.descriptor(), POLLIN, 0}};
    if (::poll(watched, 2, 100) > 0 && watched[1].revents != 0) wakeup_.clear();
    check_();
  }
}

bool Channel::wait(bool writing, std::chrono::microseconds most) {
  if (socket_.has_buffered_input()) most = {};
  const auto events = static_cast<short>(writing ? POLLIN | POLLOUT : POLLIN);
  pollfd watched[] = {{socket_.fd(), events, 0}, {wakeup_.descriptor(), POLLIN, 0}};
  const timespec limit{most.count() / 1'000'000, most.count() % 1'000'000 * 1000};
  if (::ppoll(watched, 2, &limit, nullptr) > 0 && watched[1].revents != 0) wakeup_.clear();
  check_();
  return socket_.has_buffered_input() || (watched[0].revents & ~POLLOUT) != 0;
}

void Channel::check_timeout(std::int64_t since) const {
  const std::int64_t silent = steady_millis() - since;
  if (silent > 1000 && silent / 1000 >= settings_.get()->repl_timeout) {
    throw LinkError("the other side was silent for longer than repl-timeout");
  }
}

}  // namespace dewar::server::replication
