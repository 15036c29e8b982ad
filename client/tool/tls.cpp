#include "client/tool/tls.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>
#include <thread>

namespace dewar::client::tool {
namespace {

constexpr std::size_t kPieceBytes = 16 << 10;

std::string last_error() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  const char* const reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "the server did not answer in TLS";
}

// Carries bytes between a TLS connection and the far end of a socket pair, until either closes.
class Tunnel {
 public:
  Tunnel(SSL_CTX& context, int socket)
      : socket_(fcntl(socket, F_DUPFD_CLOEXEC, 0)), tls_(SSL_new(&context), SSL_free) {}
  ~Tunnel() {
    close(socket_);
    close(plain_);
  }
  Tunnel(const Tunnel&) = delete;
  Tunnel& operator=(const Tunnel&) = delete;

  // Returns the other end of the pair.
  int open(const std::string& host, const std::string& address) {
    SSL* const tls = tls_.get();
    if (tls == nullptr || socket_ < 0) throw std::bad_alloc();
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host.c_str()) != 1) {
      SSL_set1_host(tls, host.c_str());
      SSL_ctrl(tls, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
               const_cast<char*>(host.c_str()));
    }
    ERR_clear_error();
    if (SSL_set_fd(tls, socket_) != 1 || SSL_connect(tls) != 1) {
      const long verdict = SSL_get_verify_result(tls);
      throw ConnectionError(
          "cannot start TLS with " + address + ": " +
              (verdict != X509_V_OK ? X509_verify_cert_error_string(verdict) : last_error()),
          false);
    }
    std::array<int, 2> pair{};
    if (fcntl(socket_, F_SETFL, O_NONBLOCK) != 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot make a socket");
    }
    plain_ = pair[0];
    return pair[1];
  }

  void run() {
    while (open_) {
      waits_ = {
          {{.fd = socket_, .events = 0, .revents = 0}, {.fd = plain_, .events = 0, .revents = 0}}};
      const bool sent = carry_out();
      if (carry_in() || sent || !open_) continue;
      // A socket that has failed would end every wait, even if it were asked for no event.
      for (pollfd& wait : waits_) wait.fd = wait.events == 0 ? -1 : wait.fd;
      poll(waits_.data(), waits_.size(), -1);
    }
  }

 private:
  struct Piece {
    std::array<char, kPieceBytes> bytes;
    std::string_view left;
  };

  // Both return the count of bytes, or note why there were none.
  std::size_t of_tls(int result) {
    if (result > 0) return result;
    const int why = SSL_get_error(tls_.get(), result);
    open_ &= why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE;
    waits_[0].events |= why == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    return 0;
  }
  std::size_t of_plain(ssize_t result, short event) {
    if (result > 0) return result;
    open_ &= result < 0 && (errno == EAGAIN || errno == EINTR);
    waits_[1].events |= event;
    return 0;
  }

  bool carry_out() {
    auto& [bytes, left] = out_;
    if (left.empty())
      left = {bytes.data(),
              of_plain(recv(plain_, bytes.data(), kPieceBytes, MSG_DONTWAIT), POLLIN)};
    if (left.empty()) return false;
    const std::size_t sent =
        of_tls(SSL_write(tls_.get(), left.data(), static_cast<int>(left.size())));
    left.remove_prefix(sent);
    return sent != 0;
  }

  bool carry_in() {
    auto& [bytes, left] = in_;
    if (left.empty())
      left = {bytes.data(), of_tls(SSL_read(tls_.get(), bytes.data(), kPieceBytes))};
    if (left.empty()) return false;
    const std::size_t sent =
        of_plain(send(plain_, left.data(), left.size(), MSG_DONTWAIT), POLLOUT);
    left.remove_prefix(sent);
    return sent != 0;
  }

  const int socket_;
  int plain_ = -1;
  std::unique_ptr<SSL, void (*)(SSL*)> tls_;
  bool open_ = true;
  std::array<pollfd, 2> waits_{};
  Piece out_{};
  Piece in_{};
};

}  // namespace

void use_tls(Options& options, const TlsFiles& files) {
  // Tunnels' threads may outlive main(), and OpenSSL's writes can raise SIGPIPE.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  if (!context) throw std::bad_alloc();
  const auto check = [](int result, const std::string& path) {
    if (result != 1) throw Error("cannot use " + path + ": " + last_error());
  };
  SSL_CTX* const raw = context.get();
  SSL_CTX_set_verify(raw, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_default_verify_paths(raw);
  if (!files.authorities.empty())
    check(SSL_CTX_load_verify_file(raw, files.authorities.c_str()), files.authorities);
  if (!files.certificate.empty()) {
    const std::string& key = files.key.empty() ? files.certificate : files.key;
    check(SSL_CTX_use_certificate_chain_file(raw, files.certificate.c_str()), files.certificate);
    check(SSL_CTX_use_PrivateKey_file(raw, key.c_str(), SSL_FILETYPE_PEM), key);
  }
  options.tunnel = [context, host = options.host, address = options.address()](int socket) {
    auto tunnel = std::make_unique<Tunnel>(*context, socket);
    const int plain = tunnel->open(host, address);
    std::thread([tunnel = std::move(tunnel)] { tunnel->run(); }).detach();
    return plain;
  };
}

}  // namespace dewar::client::tool
