// Who may connect, and what a client may do before it has authenticated.
#include <arpa/inet.h>

#include "server/acl/sources.h"
#include "server/config/settings.h"
#include "server/net/acceptor.h"
#include "server/transport/address.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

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
  RawConnection anonymous(server.port());
  anonymous.send_bytes(large);
  CHECK(anonymous.read_until_closed() == "-ERR Protocol error: unauthenticated bulk length\r\n");
  RawConnection authenticated(server.port());
  authenticated.send_bytes("AUTH sesame\r\n" + large + std::string(20000, 'k') + "\r\n");
  CHECK(authenticated.read() == "OK");
  CHECK(authenticated.read() == ":0");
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
    const server::acl::UserTable users = server::acl::load_users({}, settings);
    return std::string(
        server::reason_to_refuse(settings, users.default_user(), peer, 0).substr(0, 6));
  };
  server::Settings settings;
  CHECK(refusal(settings, AF_INET, "192.0.2.1") == "DENIED");
  CHECK(refusal(settings, AF_INET6, "2001:db8::1") == "DENIED");
  CHECK(refusal(settings, AF_INET, "127.0.0.1").empty());
  CHECK(refusal(settings, AF_INET6, "::1").empty());
  settings.requirepass = "sesame";
  CHECK(refusal(settings, AF_INET, "192.0.2.1").empty());
  settings.users = {{"default", {"on", "nopass"}}};
  CHECK(refusal(settings, AF_INET, "192.0.2.1") == "DENIED");
  settings = {};
  settings.users = {{"default", {"off"}}};
  CHECK(refusal(settings, AF_INET, "192.0.2.1").empty());
  settings = {};
  settings.protected_mode = false;
  CHECK(refusal(settings, AF_INET, "192.0.2.1").empty());
}

}  // namespace
}  // namespace dewar::test
