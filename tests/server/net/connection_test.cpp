// Listening sockets, and the bytes that go in and out of a connection.
#include <sys/socket.h>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

TEST_CASE("a long pipeline is answered in order, also to a client that has stopped sending") {
  TestServer server({"--pool-sync", GENERATE("no", "always")});
  RawConnection c(server.port());
  std::string requests;
  std::string replies;
  for (int i = 1; i <= 20000; ++i) {
    requests += i % 3 == 0   ? "*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n"
                : i % 3 == 1 ? "incr n\r\n\r\n"
                             : "incr \"n\"\n";
    replies += ":" + std::to_string(i) + "\r\n";
  }
  c.send_bytes(requests);
  ::shutdown(c.fd(), SHUT_WR);
  CHECK((c.read_until_closed() == replies));
}

TEST_CASE("a value of many megabytes goes in and comes out whole") {
  TestServer server;
  Connection c(server.port());
  std::string value(7'000'001, '\0');
  for (std::size_t i = 0; i < value.size(); ++i) value[i] = static_cast<char>(i * 31 >> 7);
  c.send({"SET", "big", value});
  for (int i = 0; i < 3; ++i) c.send("GET big");
  CHECK(c.read() == "OK");
  for (int i = 0; i < 3; ++i) CHECK((c.read() == value));
}

TEST_CASE("a protocol error closes that connection alone, after its earlier replies") {
  TestServer server({"--threads", "1"});
  Connection other(server.port());
  RawConnection c(server.port());
  c.send_bytes("SET k v\r\n*1\r\n$x\r\nSET k w\r\n");
  CHECK(c.read_until_closed() == "+OK\r\n-ERR Protocol error: invalid bulk length\r\n");
  CHECK(other("GET k") == "v");
}

TEST_CASE("pipeline-pause is still accepted, as a flag and by CONFIG") {
  TestServer server({"--pipeline-pause", "0"});
  Connection c(server.port());
  CHECK(mismatches(c, {{"CONFIG GET pipeline-pause", "[pipeline-pause, 0]"},
                       {"CONFIG SET pipeline-pause 500", "OK"},
                       {"CONFIG GET pipeline-pause", "[pipeline-pause, 500]"}}) == "");
}

TEST_CASE("the server listens on IPv6 beside IPv4, where the machine has it") {
  TestServer server({"--bind", "127.0.0.1 -::1"});
  CHECK(Connection(server.port())("SET k v") == "OK");
  if (read_file("/proc/net/if_inet6").find("00000000000000000000000000000001") == std::string::npos)
    return;
  CHECK(RawConnection(server.port(), "::1")("GET k") == "v");
}

TEST_CASE("the server listens on a Unix socket, and takes over one that a crash left") {
  const TempDir dir;
  const std::string path = dir.file("s");
  TestServer server({"--unixsocket", path});
  server.kill_and_restart();
  CHECK_THAT(Connection(path)("CLIENT INFO"), Has("addr=" + path + ":0") && Has("flags=U"));

  TestServer rival(TestServer::NotStarted{}, {"--unixsocket", path});
  CHECK_FALSE(rival.try_start());
  CHECK(rival.wait() == 1);
  CHECK_THAT(rival.log(), Has("Address already in use"));
  CHECK(Connection(path)("PING") == "PONG");
  CHECK(server.stop() == 0);
  CHECK(dir.names().empty());
}

}  // namespace
}  // namespace dewar::test
