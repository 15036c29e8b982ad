// Limits on clients, passwords and TLS.
#include <arpa/inet.h>
#include <sys/resource.h>

#include <deque>

#include "server/config/settings.h"
#include "server/net/acceptor.h"
#include "server/net/address.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

// Redis's tot-mem, for the connection with this name.
long long memory_held_by(Requester& c, const std::string& name) {
  const std::string list = c("CLIENT LIST");
  return std::stoll(list.substr(list.find("tot-mem=", list.find("name=" + name)) + 8));
}

std::string times_over(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TEST_CASE("a request past a size limit is refused by name and its connection closed") {
  TestServer server({"--proto-max-bulk-len", "2mb", "--proto-max-multibulk-len", "100",
                     "--proto-max-inline-len", "1kb", "--client-query-buffer-limit", "1mb"});
  const std::pair<std::string, const char*> cases[] = {
      {"*1\r\n$2097153\r\n", "invalid bulk length"},
      {"*101\r\n", "invalid multibulk length"},
      {std::string(1025, 'a'), "too big inline request"},
      {"*1\r\n$2000000\r\n" + std::string((1 << 20) - 13, 'a'), "client-query-buffer-limit"},
  };
  for (const auto& test : cases) {
    RawConnection c(server.port());
    c.send_bytes(test.first);
    CHECK_THAT(c.read_until_closed(), StartsWith("-ERR Protocol error") && Has(test.second));
  }
}

TEST_CASE("queued commands, watches and subscriptions have limits") {
  TestServer server({"--client-transaction-limit", "2kb", "--client-query-buffer-limit", "1mb"});
  Connection c(server.port());
  const std::string big(1200, 'x');
  c("MULTI");
  CHECK(c({"SET", "a", big}) == "QUEUED");
  CHECK_THAT(c({"SET", "b", big}), Has("client-transaction-limit"));
  CHECK_THAT(c("EXEC"), StartsWith("-EXECABORT"));
  CHECK_THAT(c({"WATCH", big}), Has("client-transaction-limit"));
  CHECK(mismatches(
            c, {{"MULTI", "OK"}, {"SET a 1", "QUEUED"}, {"EXEC", "nil"}, {"DBSIZE", ":0"}}) == "");
  CHECK(mismatches(c, {{"MULTI", "OK"}, {"EXEC", "[]"}}) == "");
  CHECK_THAT(c({"SUBSCRIBE", std::string(600'000, 'x')}), Has("client-query-buffer-limit"));
}

TEST_CASE("a client that trickles a huge request holds what it has sent, and delays nobody") {
  TestServer server({"--threads", "1"});
  Connection other(server.port());
  RawConnection slow(server.port());
  slow("CLIENT SETNAME slow");
  for (const char byte : std::string_view("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$500000000\r\nabc")) {
    slow.send_bytes({&byte, 1});
    REQUIRE(other("PING") == "PONG");
  }
  CHECK(memory_held_by(other, "slow") < 10'000);
}

TEST_CASE("a client that does not read is held back, delays nobody, and loses no reply") {
  TestServer server({"--threads", "1", "--client-reply-backlog", "1mb"});
  Connection other(server.port());
  const std::string value(100'000, 'v');
  other({"SET", "k", value});
  RawConnection slow(server.port());
  slow("CLIENT SETNAME slow");
  constexpr int kRequests = 600;
  slow.send_bytes(times_over("GET k\r\n", kRequests) + "SET done 1\r\n");
  REQUIRE(eventually([&] { return memory_held_by(other, "slow") > 1'000'000; }));
  for (int i = 0; i < 50; ++i) REQUIRE(memory_held_by(other, "slow") < 2'000'000);
  CHECK(other("GET done") == "nil");
  int right = 0;
  for (int i = 0; i < kRequests; ++i) right += slow.read() == value ? 1 : 0;
  CHECK(right == kRequests);
  CHECK(slow.read() == "OK");
}

TEST_CASE("a reply far past the output limit is an error, and its command is undone") {
  TestServer server({"--client-output-buffer-limit", "normal 100kb 0 0"});
  Connection c(server.port());
  c({"SET", "k", std::string(2 << 20, 'v')});
  CHECK(c("GETDEL k") == "-ERR the reply is larger than client-output-buffer-limit");
  CHECK(c("EXISTS k") == ":1");
}

TEST_CASE("a subscriber that does not read is dropped at its hard or its soft limit", "[threads]") {
  TestServer server(
      {"--client-output-buffer-limit", GENERATE("pubsub 1mb 0 0", "pubsub 0 100kb 1")});
  Connection c(server.port());
  RawConnection deaf(server.port());
  deaf("SUBSCRIBE news");
  for (int i = 0; i < 200; ++i) c({"PUBLISH", "news", std::string(100'000, 'm')});
  CHECK(eventually([&] { return c("PUBSUB NUMSUB news") == "[news, :0]"; }));
  CHECK_THAT(server.log(), Has("client-output-buffer-limit"));
}

TEST_CASE("an idle client is closed, but not one that is subscribed or blocked") {
  TestServer server;
  RawConnection subscriber(server.port());
  RawConnection blocked(server.port());
  RawConnection idle(server.port());
  subscriber("SUBSCRIBE news");
  blocked.send("BLPOP q 0");
  REQUIRE(eventually([&] { return idle.info("blocked_clients") == "1"; }));
  CHECK(idle("CONFIG SET timeout 1") == "OK");
  CHECK(idle.read_until_closed().empty());
  CHECK(subscriber("PING") == "[pong, ]");
  Connection(server.port())("RPUSH q x");
  CHECK(blocked.read() == "[q, x]");
}

TEST_CASE("a connection past maxclients is told so") {
  TestServer server({"--maxclients", "1"});
  Connection first(server.port());
  CHECK(first("PING") == "PONG");
  CHECK(RawConnection(server.port()).read_until_closed() ==
        "-ERR max number of clients reached\r\n");
  CHECK(first.info("rejected_connections") == "1");
}

TEST_CASE("out of descriptors, the server refuses newcomers and recovers") {
  TestServer server;
  Connection first(server.port());
  CHECK(first("PING") == "PONG");
  const rlimit few{48, 48};
  REQUIRE(::prlimit(server.pid(), RLIMIT_NOFILE, &few, nullptr) == 0);
  {
    std::deque<RawConnection> crowd;
    for (int i = 0; i < 60; ++i) crowd.emplace_back(server.port());
    CHECK(crowd.back().read_until_closed() == "-ERR max number of clients reached\r\n");
    CHECK(first("PING") == "PONG");
  }
  REQUIRE(eventually([&] { return first("CLIENT LIST").find("cmd=NULL") == std::string::npos; }));
  CHECK(Connection(server.port())("PING") == "PONG");
  CHECK_THAT(server.log(), Has("out of file descriptors"));
}

TEST_CASE("ten thousand connections are served at once") {
  rlimit files{};
  REQUIRE(::getrlimit(RLIMIT_NOFILE, &files) == 0);
  files.rlim_cur = files.rlim_max;
  REQUIRE(::setrlimit(RLIMIT_NOFILE, &files) == 0);
  const auto count = std::min<rlim_t>(10'000, files.rlim_max - 100);
  if (count < 10'000) WARN("the descriptor limit allows only " << count << " connections");

  TestServer server({"--tcp-backlog", "10000"});
  std::deque<RawConnection> crowd;
  for (rlim_t i = 0; i < count; ++i) crowd.emplace_back(server.port()).send_bytes("INCR n\r\n");
  rlim_t sum = 0;
  for (RawConnection& c : crowd) sum += c.read_reply().integer();
  CHECK(sum == count * (count + 1) / 2);
  CHECK(crowd.front().info("connected_clients") == std::to_string(count));
}

TEST_CASE("an HTTP request is dropped before its body can run") {
  TestServer server;
  for (const char* head : {"POST / HTTP/1.1", "GET / HTTP/1.0", "PUT /x HTTP/1.1", "Host: a"}) {
    RawConnection browser(server.port());
    browser.send_bytes(std::string(head) + "\r\n\r\nSET k v\r\n");
    CHECK(browser.read_until_closed().empty());
  }
  Connection c(server.port());
  CHECK(mismatches(c, {{"GET k", "nil"}, {"SET version HTTP/1.1", "OK"}}) == "");
}

TEST_CASE("with requirepass, nothing but logging in works until a client has") {
  TestServer server({"--requirepass", "sesame"});
  RawConnection c(server.port());
  CHECK(mismatches(c, {
                          {"GET k", "-NOAUTH Authentication required."},
                          {"MULTI", "-NOAUTH..."},
                          {"HELLO 3", "-NOAUTH HELLO must be called..."},
                          {"AUTH sesam", "-WRONGPASS..."},
                          {"AUTH sesamesesame", "-WRONGPASS..."},
                          {"AUTH ''", "-WRONGPASS..."},
                          {"AUTH admin sesame", "-WRONGPASS..."},
                          {"HELLO 3 AUTH default no", "-WRONGPASS..."},
                          {"AUTH sesame", "OK"},
                          {"GET k", "nil"},
                          {"RESET", "RESET"},
                          {"GET k", "-NOAUTH..."},
                          {"HELLO 3 AUTH default sesame", "{server..."},
                          {"GET k", "nil"},
                      }) == "");
}

TEST_CASE("requests are small until AUTH, and may be large right behind it") {
  TestServer server({"--requirepass", "sesame"});
  const std::string large = "*2\r\n$6\r\nEXISTS\r\n$20000\r\n";
  RawConnection guest(server.port());
  guest.send_bytes(large);
  CHECK(guest.read_until_closed() == "-ERR Protocol error: unauthenticated bulk length\r\n");
  RawConnection member(server.port());
  member.send_bytes("AUTH sesame\r\n" + large + std::string(20000, 'k') + "\r\n");
  CHECK(member.read() == "OK");
  CHECK(member.read() == ":0");
}

TEST_CASE("a password shows in neither MONITOR, the slow log nor the log") {
  TestServer server(
      {"--requirepass", "sesame", "--slowlog-log-slower-than", "0", "--loglevel", "debug"});
  RawConnection monitor(server.port());
  RawConnection c(server.port());
  monitor("AUTH sesame");
  monitor("MONITOR");
  for (const char* line : {"AUTH sesame-typo", "AUTH default sesame", "HELLO 2 AUTH default sesame",
                           "CONFIG SET timeout 0 requirepass sesame2", "ECHO end"}) {
    c(line);
  }
  std::string shown;
  while (!shown.ends_with("\"end\"")) shown += monitor.read();
  CHECK_THAT(shown, Has("(redacted)") && !Has("sesame"));
  CHECK_THAT(c("SLOWLOG GET 100"), Has("requirepass, (redacted)") && !Has("sesame"));
  CHECK_THAT(server.log(), !Has("sesame"));
}

TEST_CASE("protected mode refuses other hosts until there is a password") {
  const auto refusal = [](const server::Settings& settings, int family, const char* host) {
    server::SocketAddress peer;
    peer.storage.ss_family = family;
    void* const v4 = &reinterpret_cast<sockaddr_in&>(peer.storage).sin_addr;
    void* const v6 = &reinterpret_cast<sockaddr_in6&>(peer.storage).sin6_addr;
    ::inet_pton(family, host, family == AF_INET ? v4 : v6);
    return std::string(server::reason_to_refuse(settings, peer, 0).substr(0, 6));
  };
  server::Settings settings;
  CHECK(refusal(settings, AF_INET, "192.0.2.1") == "DENIED");
  CHECK(refusal(settings, AF_INET6, "2001:db8::1") == "DENIED");
  CHECK(refusal(settings, AF_INET, "127.0.0.1").empty());
  CHECK(refusal(settings, AF_INET6, "::1").empty());
  settings.requirepass = "sesame";
  CHECK(refusal(settings, AF_INET, "192.0.2.1").empty());
  settings = {};
  settings.protected_mode = false;
  CHECK(refusal(settings, AF_INET, "192.0.2.1").empty());
}

// A self-signed certificate, which is its own authority.
struct TlsIdentity {
  TlsIdentity() {
    REQUIRE(
        run({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
             "-nodes", "-subj", "/CN=localhost", "-keyout", key, "-out", certificate})
            .exit_code == 0);
  }
  TempDir dir;
  std::string certificate = dir.file("cert.pem");
  std::string key = dir.file("key.pem");
};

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
