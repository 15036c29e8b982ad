#include "server/transport/listeners.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <system_error>

#include "server/config/settings.h"
#include "server/transport/address.h"
#include "server/transport/tls.h"

namespace dewar::server {
namespace {

[[noreturn]] void fail_to_listen(std::string_view where, std::string_view why) {
  throw std::runtime_error(fmt::format("cannot listen on {}: {}", log::one_line(where), why));
}

[[noreturn]] void fail_to_listen(std::string_view where, int error) {
  fail_to_listen(where, std::generic_category().message(error));
}

Descriptor open_stream_socket(int family) {
  return Descriptor(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// Returns errno, or 0.
int bind_and_listen(Descriptor& fd, const SocketAddress& address, std::uint32_t backlog) {
  fd = open_stream_socket(address.family());
  if (!fd) return errno;
  const int on = 1;
  ::setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (address.family() == AF_INET6)
    ::setsockopt(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
  const bool listening = ::bind(fd.get(), address.get(), address.size) == 0 &&
                         ::listen(fd.get(), static_cast<int>(backlog)) == 0;
  return listening ? 0 : errno;
}

// A killed server leaves its socket's file behind. Anything else at that path is not ours to
// remove.
void remove_stale_socket(const std::string& path, const SocketAddress& address) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode)) fail_to_listen(path, "the file exists and is not a socket");
  const Descriptor probe = open_stream_socket(AF_UNIX);
  if (::connect(probe.get(), address.get(), address.size) == 0 || errno != ECONNREFUSED) {
    fail_to_listen(path, EADDRINUSE);
  }
  ::unlink(path.c_str());
}

ListeningSocket listen_unix(const Settings& settings) {
  const std::string& path = settings.unixsocket;
  SocketAddress address;
  auto& local = reinterpret_cast<sockaddr_un&>(address.storage);
  if (path.size() >= sizeof local.sun_path) fail_to_listen(path, ENAMETOOLONG);
  local.sun_family = AF_UNIX;
  path.copy(local.sun_path, path.size());
  address.size = sizeof local;
  remove_stale_socket(path, address);

  // Nobody can connect before listen(), so the mode is in place first.
  Descriptor fd = open_stream_socket(AF_UNIX);
  if (!fd || ::bind(fd.get(), address.get(), address.size) != 0) fail_to_listen(path, errno);
  if ((settings.unixsocketperm != 0 && ::chmod(path.c_str(), settings.unixsocketperm) != 0) ||
      ::listen(fd.get(), static_cast<int>(settings.tcp_backlog)) != 0) {
    const int error = errno;
    ::unlink(path.c_str());
    fail_to_listen(path, error);
  }
  return {std::move(fd), Transport::Unix, path};
}

}  // namespace

std::vector<ListeningSocket> listen_tcp(const Settings& settings, std::uint16_t port) {
  std::vector<ListeningSocket> sockets;
  for (std::string host : settings.bind) {
    const bool optional = host.starts_with('-');
    if (optional) host.erase(0, 1);
    if (host == "*") host = "0.0.0.0";
    if (host == "::*") host = "::";

    addrinfo hints{};
    hints.ai_family = host.find(':') == std::string::npos ? AF_INET : AF_INET6;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    const int lookup = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
    if (lookup != 0) fail_to_listen(host, ::gai_strerror(lookup));
    SocketAddress address;
    address.size = found->ai_addrlen;
    std::memcpy(&address.storage, found->ai_addr, address.size);
    ::freeaddrinfo(found);

    Descriptor fd;
    const int error = bind_and_listen(fd, address, settings.tcp_backlog);
    const bool absent = error == EADDRNOTAVAIL || error == EAFNOSUPPORT || error == EPROTONOSUPPORT;
    if (optional && absent) continue;
    if (error != 0) fail_to_listen(address.text(), error);
    sockets.push_back({std::move(fd), Transport::Tcp, address.text()});
  }
  return sockets;
}

Listeners::Listeners(const Settings& settings, std::vector<ListeningSocket> inherited)
    : inherited_(!inherited.empty()), sockets_(std::move(inherited)) {
  load_certificates(settings)();
  if (inherited_) return;
  if (settings.port != 0) sockets_ = listen_tcp(settings, settings.port);
  if (settings.tls_port != 0) {
    for (ListeningSocket& socket : listen_tcp(settings, settings.tls_port)) {
      socket.transport = Transport::Tls;
      sockets_.push_back(std::move(socket));
    }
  }
  if (!settings.unixsocket.empty()) sockets_.push_back(listen_unix(settings));
  if (sockets_.empty()) {
    throw std::runtime_error("nothing to listen on: set port, tls-port or unixsocket");
  }
}

std::shared_ptr<const TlsContext> Listeners::tls() const {
  const std::lock_guard lock(tls_mutex_);
  return tls_;
}

std::function<void()> Listeners::load_certificates(const Settings& settings) {
  auto loaded = settings.tls_port != 0 ? std::make_shared<const TlsContext>(settings) : nullptr;
  return [this, loaded] {
    const std::lock_guard lock(tls_mutex_);
    tls_ = loaded;
  };
}

Listeners::~Listeners() {
  // After an upgrade that fails to start, the previous program goes on using the socket.
  if (inherited_ && std::uncaught_exceptions() != 0) return;
  for (const ListeningSocket& socket : sockets_) {
    if (socket.transport == Transport::Unix) ::unlink(socket.address.c_str());
  }
}

}  // namespace dewar::server
