// Connections that are read together, before any of them has its turn.
#include <sys/socket.h>

#include <deque>

#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/server.h"

namespace dewar::test {

TEST_CASE("requests that arrive together on many connections each get their own replies") {
  constexpr int kKinds = 7;
  TestServer server({"--threads", "1"});
  std::deque<RawConnection> clients;
  for (int i = 0; i < 10 * kKinds; ++i)
    REQUIRE(clients.emplace_back(server.port())({"SET", std::to_string(i), "v"}) == "OK");

  const std::string large = pattern(40'000, 1);
  ::kill(server.pid(), SIGSTOP);
  for (int i = 0; RawConnection & c : clients) {
    const std::string key = std::to_string(i);
    switch (i++ % kKinds) {
      case 0: c.send({"APPEND", key, "w"}); break;
      case 1: c.send_bytes("ECHO 'quoted " + key + "'\r\nPING\r\n"); break;
      case 2: c.send_bytes("*2\r\n$4\r\nECHO\r\n$5\r\nsp"); break;
      case 3: c.send({"ECHO", large}); break;
      case 4: c.send_bytes("*1\r\n+bad\r\n"); break;
      case 5: c.send({"HSET", key, "f", "v"}); break;
      default: c.send({"GET", key}); ::shutdown(c.fd(), SHUT_WR);
    }
  }
  ::kill(server.pid(), SIGCONT);
  for (int i = 0; RawConnection & c : clients) {
    const std::string key = std::to_string(i);
    switch (i++ % kKinds) {
      case 0: CHECK(c.read() == ":2"); break;
      case 1:
        CHECK(c.read() == "quoted " + key);
        CHECK(c.read() == "PONG");
        break;
      case 2:
        c.send_bytes("lit\r\n");
        CHECK(c.read() == "split");
        break;
      case 3: CHECK((c.read() == large)); break;
      case 4: CHECK_THAT(c.read_until_closed(), StartsWith("-ERR Protocol error")); break;
      case 5: CHECK_THAT(c.read(), StartsWith("-WRONGTYPE")); break;
      default: CHECK(c.read_until_closed() == "$1\r\nv\r\n");
    }
  }
}

}  // namespace dewar::test
