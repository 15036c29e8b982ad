#include "server/transport/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <stdexcept>
#include <system_error>

#include "server/base/text.h"
#include "server/config/settings.h"

namespace dewar::server {
namespace {

// The oldest error in OpenSSL's queue is the cause; the rest are its callers.
std::string take_tls_error() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_GET_LIB(code) == ERR_LIB_SYS)
    return std::generic_category().message(ERR_GET_REASON(code));
  const char* const reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "the connection was lost";
}

// OpenSSL keeps one error queue for each thread, and a call that gets past a failed allocation can
// leave an entry in it. SSL_get_error() would then blame the next connection.
void clear_stale_tls_errors() {
  if (ERR_peek_error() != 0) ERR_clear_error();
}

void check_tls_setting(long result, std::string_view setting, std::string_view value) {
  if (result == 1) return;
  throw std::runtime_error(
      fmt::format("cannot use {} '{}': {}", setting, log::one_line(value), take_tls_error()));
}

// `prefix` is that of the settings' names.
void load_identity(SSL_CTX* context, const std::string& prefix, const std::string& certificate,
                   const std::string& key, std::string password) {
  check_tls_setting(SSL_CTX_use_certificate_chain_file(context, certificate.c_str()),
                    prefix + "cert-file", certificate);

  // Given a password, even an empty one, OpenSSL does not ask the terminal.
  SSL_CTX_set_default_passwd_cb_userdata(context, password.data());
  const int loaded = SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM);
  SSL_CTX_set_default_passwd_cb_userdata(context, nullptr);
  check_tls_setting(loaded, prefix + "key-file", key);
  check_tls_setting(SSL_CTX_check_private_key(context), prefix + "key-file", key);
}

void load_own_identity(SSL_CTX* context, const Settings& settings) {
  load_identity(context, "tls-", settings.tls_cert_file, settings.tls_key_file,
                settings.tls_key_file_pass);
}

void load_authorities(SSL_CTX* context, const Settings& settings) {
  const std::string& file = settings.tls_ca_cert_file;
  const std::string& folder = settings.tls_ca_cert_dir;
  check_tls_setting(SSL_CTX_load_verify_locations(context, file.empty() ? nullptr : file.c_str(),
                                                  folder.empty() ? nullptr : folder.c_str()),
                    file.empty() ? "tls-ca-cert-dir" : "tls-ca-cert-file",
                    file.empty() ? folder : file);
}

// As in Redis, a primary's certificate must be signed by an authority, but may have any name:
// Sentinel gives replicas an address.
void prepare_client(SSL_CTX* context, const Settings& settings) {
  if (settings.tls_ca_cert_file.empty() && settings.tls_ca_cert_dir.empty()) {
    throw std::runtime_error("tls-replication needs tls-ca-cert-file or tls-ca-cert-dir");
  }
  load_authorities(context, settings);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  if (!settings.tls_client_cert_file.empty()) {
    load_identity(context, "tls-client-", settings.tls_client_cert_file,
                  settings.tls_client_key_file, settings.tls_client_key_file_pass);
  } else if (!settings.tls_cert_file.empty()) {
    load_own_identity(context, settings);
  }
}

void require_client_certificates(SSL_CTX* context, const Settings& settings) {
  if (settings.tls_ca_cert_file.empty() && settings.tls_ca_cert_dir.empty()) {
    throw std::runtime_error(
        "tls-auth-clients needs tls-ca-cert-file or tls-ca-cert-dir; set it to no to accept "
        "clients without certificates");
  }
  load_authorities(context, settings);
  const bool always = settings.tls_auth_clients == TlsAuthClients::Yes;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | (always ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                     nullptr);
}

void choose_algorithms(SSL_CTX* context, const Settings& settings) {
  const std::string protocols = to_lower(settings.tls_protocols);
  const bool v12 = protocols.empty() || protocols.find("tlsv1.2") != std::string::npos;
  const bool v13 = protocols.empty() || protocols.find("tlsv1.3") != std::string::npos;
  if (!v12 && !v13) throw std::runtime_error("tls-protocols must name TLSv1.2, TLSv1.3 or both");
  SSL_CTX_set_min_proto_version(context, v12 ? TLS1_2_VERSION : TLS1_3_VERSION);
  SSL_CTX_set_max_proto_version(context, v13 ? TLS1_3_VERSION : TLS1_2_VERSION);
  if (const std::string& list = settings.tls_ciphers; !list.empty()) {
    check_tls_setting(SSL_CTX_set_cipher_list(context, list.c_str()), "tls-ciphers", list);
  }
  if (const std::string& list = settings.tls_ciphersuites; !list.empty()) {
    check_tls_setting(SSL_CTX_set_ciphersuites(context, list.c_str()), "tls-ciphersuites", list);
  }
  if (settings.tls_prefer_server_ciphers) {
    SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE);
  }
}

}  // namespace

TlsContext::TlsContext(const Settings& settings, Side side)
    : context_(SSL_CTX_new(TLS_method()), SSL_CTX_free), side_(side) {
  SSL_CTX* const context = context_.get();
  if (context == nullptr) throw std::runtime_error("cannot start OpenSSL: " + take_tls_error());
  // RESP delimits its own requests, so a missing close_notify cannot truncate one unnoticed.
  SSL_CTX_set_options(
      context, SSL_OP_NO_COMPRESSION | SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                SSL_MODE_RELEASE_BUFFERS);
  constexpr unsigned char kSessionContext[] = "dewar";
  SSL_CTX_set_session_id_context(context, kSessionContext, sizeof kSessionContext);
  choose_algorithms(context, settings);
  if (side == Side::Client) {
    prepare_client(context, settings);
    return;
  }
  if (settings.tls_cert_file.empty() || settings.tls_key_file.empty()) {
    throw std::runtime_error("tls-port needs tls-cert-file and tls-key-file");
  }
  load_own_identity(context, settings);
  if (settings.tls_auth_clients != TlsAuthClients::No)
    require_client_certificates(context, settings);
}

TlsStream::TlsStream(const TlsContext& context, int fd)
    : ssl_(SSL_new(context.context_.get()), SSL_free) {
  if (!ssl_ || SSL_set_fd(ssl_.get(), fd) != 1) throw std::bad_alloc();
  context.side_ == TlsContext::Side::Server ? SSL_set_accept_state(ssl_.get())
                                            : SSL_set_connect_state(ssl_.get());
}

Transfer TlsStream::read(std::span<char> into) {
  // A record that is not full is usually the last that the peer has written, so reading stops
  // there.
  constexpr std::size_t kFullRecord = SSL3_RT_MAX_PLAIN_LENGTH;
  if (failure_ != nullptr) return {.stop = Transfer::Stop::Failed};
  clear_stale_tls_errors();
  Transfer done;
  for (std::size_t got = kFullRecord; got == kFullRecord && done.bytes < into.size();) {
    if (SSL_read_ex(ssl_.get(), &into[done.bytes], into.size() - done.bytes, &got) != 1) {
      done.stop = why_stopped();
      break;
    }
    done.bytes += got;
  }
  return done;
}

Transfer TlsStream::write(std::string_view bytes) {
  if (failure_ != nullptr) return {.stop = Transfer::Stop::Failed};
  clear_stale_tls_errors();
  Transfer done;
  for (std::size_t sent = 0; done.bytes < bytes.size(); done.bytes += sent) {
    if (SSL_write_ex(ssl_.get(), &bytes[done.bytes], bytes.size() - done.bytes, &sent) != 1) {
      done.stop = why_stopped();
      break;
    }
  }
  return done;
}

Transfer::Stop TlsStream::why_stopped() {
  switch (SSL_get_error(ssl_.get(), 0)) {
    case SSL_ERROR_WANT_READ: return Transfer::Stop::WantsRead;
    case SSL_ERROR_WANT_WRITE: return Transfer::Stop::WantsWrite;
    case SSL_ERROR_ZERO_RETURN: return Transfer::Stop::Ended;
    default: break;
  }
  failure_ = ERR_reason_error_string(ERR_peek_error());
  if (failure_ == nullptr) failure_ = "the connection was lost";
  log::verbose("A TLS connection failed: {}", take_tls_error());
  return Transfer::Stop::Failed;
}

// After a failed allocation, OpenSSL 3.5 may have no record layer, and SSL_pending() would crash.
// SSL_set_accept_state() does not report that failure, so failure_ alone does not tell.
bool TlsStream::has_buffered_input() const {
  return failure_ == nullptr && established() && SSL_pending(ssl_.get()) > 0;
}

bool TlsStream::established() const { return SSL_is_init_finished(ssl_.get()) == 1; }

void TlsStream::shut_down() noexcept {
  if (failure_ == nullptr && established()) SSL_shutdown(ssl_.get());
  ERR_clear_error();
}

}  // namespace dewar::server
