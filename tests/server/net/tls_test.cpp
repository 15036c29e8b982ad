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

TEST_CASE("a renewed certificate is picked up while serving, and a bad one is not") {
  const TlsIdentity live;
  const TlsIdentity first;
  const TlsIdentity renewed;
  const auto install = [&](const std::string& certificate, const std::string& key) {
    write_file(live.certificate, read_file(certificate));
    write_file(live.key, read_file(key));
  };
  install(first.certificate, first.key);
  const ReservedPort port;
  TestServer server({"--tls-port", port.text(), "--tls-cert-file", live.certificate,
                     "--tls-key-file", live.key, "--tls-auth-clients", "no"});
  const auto cli = [&](const TlsIdentity& trusted, const Words& command) {
    Words argv{"redis-cli", "-p", port.text(), "--tls", "--cacert", trusted.certificate};
    argv.insert(argv.end(), command.begin(), command.end());
    return argv;
  };
  const auto shows = [&](const TlsIdentity& identity) {
    return run(cli(identity, {"PING"})).output == "PONG\n";
  };
  Connection c(server.port());
  Process earlier(cli(first, {"BLPOP", "queue", "0"}));
  REQUIRE(eventually([&] { return c.info_number("blocked_clients") == 1; }));

  const bool by_signal = GENERATE(true, false);
  const auto reload = [&] {
    if (!by_signal) return c({"CONFIG", "SET", "timeout", "77", "tls-cert-file", live.certificate});
    const std::size_t from = server.log().size();
    ::kill(server.pid(), SIGHUP);
    CHECK(eventually([&] { return server.log().find("certificates", from) != std::string::npos; }));
    return server.log().substr(from);
  };
  install(renewed.certificate, first.key);
  CHECK_THAT(reload(), Has("cannot use tls-key-file"));
  CHECK(shows(first));
  CHECK(c("CONFIG GET timeout") == "[timeout, 0]");

  install(renewed.certificate, renewed.key);
  CHECK_THAT(reload(), Has(by_signal ? "Reloaded" : "OK"));
  CHECK(shows(renewed));
  CHECK_FALSE(shows(first));
  c("RPUSH queue still-connected");
  CHECK(earlier.wait() == 0);
  CHECK_THAT(earlier.output(), Has("still-connected"));

  CHECK_THAT(c({"CONFIG", "SET", "tls-cert-file", first.certificate}), Has("immutable"));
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
