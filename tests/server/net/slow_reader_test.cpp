// A client whose replies back up in the kernel is still served, and loses none of them.
#include <sys/socket.h>

#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

struct SlowReader {
  static constexpr int kRequests = 40;

  // Asks for pages one at a time without reading them, until its TCP window is full.
  SlowReader() {
    const int small = 16 << 10;
    REQUIRE(setsockopt(slow.fd(), SOL_SOCKET, SO_RCVBUF, &small, sizeof small) == 0);
    REQUIRE(other({"SET", "page", page}) == "OK");
    slow.send_bytes("PING\r\nPING\r\n");
    REQUIRE(slow.read_bytes(14) == "+PONG\r\n+PONG\r\n");
    for (int i = 1; i <= kRequests; ++i) {
      slow.send("GET page");
      REQUIRE(eventually([&] { return other.info_number("keyspace_hits") == i; }));
    }
  }

  void read_pages() {
    for (int i = 0; i < kRequests; ++i) REQUIRE((slow.read_reply().text == page));
  }

  TestServer server{"--threads", "1"};
  Connection other{server.port()};
  RawConnection slow{server.port()};
  std::string page = pattern(8192, 1);
};

TEST_CASE_METHOD(SlowReader, "a client that reads no reply still has its writes made") {
  slow.send("SET k v");
  CHECK(eventually([&] { return other("GET k") == "v"; }));
  read_pages();
  CHECK(slow.read() == "OK");
  for (int i = 0; i < 3; ++i) CHECK(slow("PING") == "PONG");
}

TEST_CASE_METHOD(SlowReader, "a client that is behind gets every reply after it stops sending") {
  slow.send("ECHO last");
  REQUIRE(shutdown(slow.fd(), SHUT_WR) == 0);
  read_pages();
  CHECK(slow.read_until_closed() == "$4\r\nlast\r\n");
}

TEST_CASE_METHOD(SlowReader, "a client that is behind can be killed") {
  CHECK(other("CLIENT KILL TYPE normal") == ":1");
  CHECK(eventually([&] { return other.info_number("connected_clients") == 1; }));
}

}  // namespace
}  // namespace dewar::test
