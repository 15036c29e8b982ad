#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/server.h"
#include "tests/support/tls_identity.h"

namespace dewar::test {
namespace {

TEST_CASE("TLS serves redis-cli, and checks client certificates as it is told to") {
  const TlsIdentity own;
  const TlsIdentity stranger;
  const ReservedPort port;
  const std::string mode = GENERATE("yes", "optional", "no");
  TestServer server({"--tls-port", port.text(), "--tls-cert-file", own.certificate,
                     "--tls-key-file", own.key, "--tls-ca-cert-file", own.certificate,
                     "--tls-auth-clients", mode});
  const auto cli = [&](const TlsIdentity* as, const Words& command, std::string_view input = {}) {
    Words argv{"redis-cli", "-h",    "127.0.0.1", "-p",
               port.text(), "--tls", "--cacert",  own.certificate};
    if (as != nullptr) argv.insert(argv.end(), {"--cert", as->certificate, "--key", as->key});
    argv.insert(argv.end(), command.begin(), command.end());
    return run(argv, {}, input).output;
  };
  CAPTURE(mode);
  CHECK((cli(nullptr, {"PING"}) == "PONG\n") == (mode != "yes"));
  CHECK((cli(&stranger, {"PING"}) == "PONG\n") == (mode == "no"));
  const std::string value = times_over("0123456789", 600'000);
  CHECK(cli(&own, {"-x", "SET", "k"}, value) == "OK\n");
  CHECK((cli(&own, {"GET", "k"}) == value + "\n"));
  CHECK_THAT(cli(&own, {"--pipe"}, times_over("INCR n\r\n", 5000)),
             Has("errors: 0, replies: 5000"));

  RawConnection plain(port.number());
  plain.send_bytes("SET plain text\r\n");
  CHECK_THAT(plain.read_until_closed(), !Has("OK"));
}

TEST_CASE("a bad TLS setting stops start-up by name, before the pool is made") {
  const TlsIdentity own;
  const TlsIdentity stranger;
  const ReservedPort port;
  const std::pair<Words, const char*> cases[] = {
      {{"--tls-cert-file", own.dir.file("absent")}, "tls-cert-file"},
      {{"--tls-key-file", stranger.key}, "tls-key-file"},
      {{"--tls-auth-clients", "yes"}, "tls-ca-cert-file"},
      {{"--tls-ciphers", "nonsense"}, "tls-ciphers"},
  };
  TestServer server(TestServer::NotStarted{},
                    {"--tls-port", port.text(), "--tls-cert-file", own.certificate,
                     "--tls-key-file", own.key, "--tls-auth-clients", "no"});
  for (const auto& test : cases) {
    REQUIRE_FALSE(server.try_start(test.first));
    CHECK(server.wait() == 1);
    CHECK_THAT(server.log(), Has(test.second));
    CHECK(server.dir().names().empty());
  }
}

}  // namespace
}  // namespace dewar::test
