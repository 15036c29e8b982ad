#include <openssl/err.h>
#include <openssl/ssl.h>

#include "tests/net_faults/sweep.h"
#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/tls_identity.h"
#include "tests/support/wait.h"

namespace dewar::test {
namespace {

class TlsClient {
 public:
  TlsClient(SSL_CTX* context, int port) : socket_(port), ssl_(SSL_new(context), SSL_free) {
    SSL_set_fd(ssl_.get(), socket_.fd());
    SSL_set_connect_state(ssl_.get());
  }

  // Returns true if the server echoed `word`, and false if it said OOM or closed the connection.
  bool echo(const std::string& word) {
    const std::string request = encode({"ECHO", word});
    const std::string expected = "$" + std::to_string(word.size()) + "\r\n" + word + "\r\n";
    std::size_t moved = 0;
    ERR_clear_error();
    if (SSL_write_ex(ssl_.get(), request.data(), request.size(), &moved) != 1) return ended();
    std::string reply(expected.size(), '\0');
    for (std::size_t got = 0; got < reply.size(); got += moved) {
      if (SSL_read_ex(ssl_.get(), &reply[got], reply.size() - got, &moved) != 1) return ended();
      if (reply.starts_with("-OOM")) return false;
    }
    REQUIRE((reply == expected));
    return true;
  }

 private:
  // The socket blocks, so OpenSSL wants to go on only if it has waited for the server in vain.
  bool ended() {
    const int error = SSL_get_error(ssl_.get(), 0);
    REQUIRE((error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE));
    return false;
  }

  RawConnection socket_;
  std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
};

TEST_CASE("out of memory, a TLS connection works or is closed, and the next one works") {
  const auto mode = GENERATE(AllocationFaults::Mode::Once, AllocationFaults::Mode::FromThenOn);
  const TlsIdentity identity;
  const ReservedPort port;
  server::Settings settings;
  settings.threads = 1;
  settings.tls_port = static_cast<std::uint16_t>(port.number());
  settings.tls_cert_file = identity.certificate;
  settings.tls_key_file = identity.key;
  settings.tls_auth_clients = server::TlsAuthClients::No;
  // A handshake makes too many allocations for each run to have a server of its own.
  InProcessServer server(settings);
  start_and_wait(server);

  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_client_method()),
                                                             SSL_CTX_free);
  const std::string word = pattern(40'000, 1);
  const Conversation echo = [&](InProcessServer&) {
    return TlsClient(context.get(), port.number()).echo(word);
  };
  std::uint64_t successes = 0;
  do {
    REQUIRE(echo(server));
    REQUIRE(eventually([&] { return server.stats().connected_clients == 0; }));
  } while (run_with_fault(server, successes++, mode, echo));
  CHECK(successes > 100);
}

}  // namespace
}  // namespace dewar::test
