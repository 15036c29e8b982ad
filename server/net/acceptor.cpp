#include "server/net/acceptor.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>

#include "server/net/worker.h"
#include "server/transport/address.h"

namespace dewar::server {
namespace {

constexpr std::string_view kTooManyClients = "ERR max number of clients reached";
constexpr std::string_view kProtectedMode =
    "DENIED Dewar is running in protected mode: no password is set, so it accepts connections from "
    "this machine only. Set requirepass, or, if every host that can reach this port is trusted, "
    "start the server with --protected-mode no.";

Descriptor open_spare_descriptor() { return Descriptor(::open("/dev/null", O_RDONLY | O_CLOEXEC)); }

}  // namespace

std::string_view reason_to_refuse(const Settings& settings, const acl::User& default_user,
                                  const SocketAddress& peer, std::size_t connected) {
  if (settings.protected_mode && default_user.takes_any_password() && !peer.is_local()) {
    return kProtectedMode;
  }
  return connected >= settings.maxclients ? kTooManyClients : std::string_view();
}

Acceptor::Acceptor(Server& server, const Listeners& listeners,
                   std::span<const std::unique_ptr<Worker>> workers)
    : server_(server),
      listeners_(listeners),
      workers_(workers),
      settings_(server.settings()),
      spare_(open_spare_descriptor()) {
  for (const ListeningSocket& socket : listeners.sockets()) {
    watched_.push_back({socket.fd.get(), POLLIN, 0});
  }
  watched_.push_back({server.stop_descriptor(), POLLIN, 0});
}

void Acceptor::run() {
  constexpr int kAcceptsPerPoll = 256;
  const std::vector<ListeningSocket>& sockets = listeners_.sockets();
  while (!server_.stopping()) {
    if (::poll(watched_.data(), watched_.size(), -1) <= 0) continue;
    for (std::size_t i = 0; i < sockets.size(); ++i) {
      if (watched_[i].revents == 0) continue;
      for (int taken = 0; taken < kAcceptsPerPoll && accept_one(sockets[i]);) ++taken;
    }
  }
}

bool Acceptor::accept_one(const ListeningSocket& listener) {
  SocketAddress peer;
  Descriptor socket(
      ::accept4(listener.fd.get(), peer.get(), &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) {
    if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      refuse_with_spare_descriptor(listener);
    }
    return false;
  }
  settings_.refresh();
  const std::string_view refusal =
      reason_to_refuse(*settings_, server_.shared().users.table()->default_user(), peer,
                       server_.shared().clients.size());
  try {
    refusal.empty() ? assign_to_worker(listener, std::move(socket), peer)
                    : refuse(listener, socket, refusal);
  } catch (const std::bad_alloc&) {
    server_.shared().rejected_connections += 1;
  }
  return true;
}

// The listener stays readable until the connection is taken, so doing nothing would spin.
void Acceptor::refuse_with_spare_descriptor(const ListeningSocket& listener) {
  constexpr std::int64_t kWarningMillis = 10'000;
  spare_.reset();
  Descriptor socket(::accept4(listener.fd.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  const bool taken = static_cast<bool>(socket);
  const bool nobody_waits = !taken && errno == EAGAIN;
  if (taken) refuse(listener, socket, kTooManyClients);
  socket.reset();
  spare_ = open_spare_descriptor();
  if (nobody_waits) return;
  if (!taken) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  if (const std::int64_t now = steady_millis(); now >= next_warning_) {
    next_warning_ = now + kWarningMillis;
    log::warning("Refusing connections: out of file descriptors. Raise the limit (ulimit -n).");
  }
}

void Acceptor::refuse(const ListeningSocket& listener, const Descriptor& socket,
                      std::string_view error) {
  server_.shared().rejected_connections += 1;
  if (listener.transport == Transport::Tls) return;  // Giving the reason would take a handshake.
  // The reply is sent in pieces, so that refusing needs no memory.
  const auto piece = [](std::string_view text) {
    return iovec{const_cast<char*>(text.data()), text.size()};
  };
  std::array pieces{piece("-"), piece(error), piece("\r\n")};
  msghdr reply{};
  reply.msg_iov = pieces.data();
  reply.msg_iovlen = pieces.size();
  ::sendmsg(socket.get(), &reply, MSG_NOSIGNAL);
  // Closing a socket with unread input resets the connection, and the client might miss the error.
  std::array<char, 4096> request;
  ::recv(socket.get(), request.data(), request.size(), 0);
}

void Acceptor::assign_to_worker(const ListeningSocket& listener, Descriptor socket,
                                const SocketAddress& peer) {
  Client::Origin origin;
  origin.fd = socket.get();
  origin.unix_socket = listener.transport == Transport::Unix;
  if (origin.unix_socket) {
    origin.address = origin.local_address = listener.address + ":0";
  } else {
    SocketAddress local;
    ::getsockname(origin.fd, local.get(), &local.size);
    origin.address = peer.text();
    origin.local_address = local.text();
    tune_tcp_socket(origin.fd, static_cast<int>(settings_->tcp_keepalive));
  }
  SharedState& shared = server_.shared();
  Worker& worker = least_loaded();
  const auto tls = listener.transport == Transport::Tls ? listeners_.tls() : nullptr;
  const auto connection =
      std::make_shared<Connection>(shared.clients.next_id(), worker.mailbox(), std::move(origin),
                                   Socket(std::move(socket), tls.get()));
  // This is the last step that can fail, so a registered client always reaches its worker.
  shared.users.enroll(connection);
  shared.connections_received += 1;
  worker.adopt(*connection);
}

// Workers with equal loads are chosen in rotation.
Worker& Acceptor::least_loaded() {
  std::size_t best = next_worker_;
  for (std::size_t step = 1; step < workers_.size(); ++step) {
    const std::size_t i = (next_worker_ + step) % workers_.size();
    if (workers_[i]->load() < workers_[best]->load()) best = i;
  }
  next_worker_ = (best + 1) % workers_.size();
  return *workers_[best];
}

}  // namespace dewar::server
