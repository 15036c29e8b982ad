#include <deque>

#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

constexpr long long kMegabyte = 1 << 20;

// A field of /proc/PID/status that is in kilobytes.
long long status_bytes(const TestServer& server, const std::string& field) {
  const std::string status = read_file("/proc/" + std::to_string(server.pid()) + "/status");
  return std::stoll(status.substr(status.find(field + ":") + field.size() + 1)) * 1024;
}

// Their allocators keep freed memory for their own purposes.
bool is_sanitized(const TestServer& server) { return status_bytes(server, "VmSize") >> 40 != 0; }

std::string start_of_set(std::size_t bytes) {
  return "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$" + std::to_string(bytes) + "\r\n" +
         std::string(bytes, 'x');
}

TEST_CASE("the memory of a burst of large replies goes back to the kernel") {
  TestServer server({"--dram-size", "16mb"});
  if (is_sanitized(server)) return;
  Connection c(server.port());
  CHECK(c({"SET", "big", std::string(10 * kMegabyte, 'x')}) == "OK");
  c("MGET big");  // Unlike GET, it copies the value.
  const long long before = status_bytes(server, "RssAnon");
  std::deque<RawConnection> staying;
  {
    std::deque<RawConnection> readers;
    for (int i = 0; i < 40; ++i) {
      readers.emplace_back(server.port()).send("MGET big");
      staying.emplace_back(server.port())("WATCH something:small:that:pins:the:heap");
    }
    CHECK(eventually([&] { return status_bytes(server, "RssAnon") > before + 150 * kMegabyte; }));
    for (RawConnection& reader : readers) reader.read_bytes(10 * kMegabyte);
  }
  CHECK(eventually([&] { return status_bytes(server, "RssAnon") < before + 50 * kMegabyte; }));
}

TEST_CASE("maxmemory-clients bounds the replies that many clients leave unread", "[threads]") {
  const std::string sync = GENERATE("no", "always");
  const std::string request = GENERATE("GET big", "MGET big");
  TestServer server({"--maxmemory-clients", "30mb", "--dram-size", "0", "--pool-sync", sync});
  Connection c(server.port());
  CHECK(c({"SET", "big", std::string(10 * kMegabyte, 'x')}) == "OK");
  const long long before = status_bytes(server, "VmHWM");
  std::deque<RawConnection> readers;
  for (int i = 0; i < 60; ++i) readers.emplace_back(server.port());
  for (RawConnection& reader : readers) reader.send(request);
  // Two copies fit. GET makes none, and counts only what its socket has yet to take.
  const long long least = request == "GET big" ? 55 : 58;
  CHECK(eventually([&] {
    const long long evicted = c.info_number("evicted_clients");
    return evicted >= least && c.info_number("connected_clients") == 61 - evicted &&
           c.info_number("mem_clients_normal") <= 30 * kMegabyte;
  }));
  CHECK(c.info_number("evicted_clients") <= 58);
  if (!is_sanitized(server)) CHECK(status_bytes(server, "VmHWM") < before + 200 * kMegabyte);
  CHECK_THAT(server.log(), Has("over maxmemory-clients"));
  readers.clear();
  CHECK(eventually([&] { return c.info_number("mem_clients_normal") == 0; }));
}

TEST_CASE("the largest client is evicted first, and one under CLIENT NO-EVICT never") {
  const TestServer server;
  Connection c(server.port());
  RawConnection small(server.port());
  RawConnection large(server.port());
  RawConnection exempt(server.port());
  CHECK(exempt("CLIENT NO-EVICT on") == "OK");
  small.send_bytes(start_of_set(100'000));
  large.send_bytes(start_of_set(4 * kMegabyte));
  exempt.send_bytes(start_of_set(5 * kMegabyte));
  REQUIRE(eventually([&] { return c("CLIENT LIST").find(" qbuf=524") != std::string::npos; }));
  REQUIRE(eventually([&] { return c("CLIENT LIST").find(" qbuf=419") != std::string::npos; }));

  CHECK(c("CONFIG SET maxmemory-clients 9mb") == "OK");
  CHECK(large.read_until_closed().empty());
  small.send_bytes("\r\n");
  CHECK(small.read() == "OK");
  CHECK(small("PING") == "PONG");  // Its memory is counted after each reply.
  CHECK(c("CONFIG SET maxmemory-clients 1%") == "OK");
  CHECK(c("CONFIG GET maxmemory-clients") == "[maxmemory-clients, 1%]");
  exempt.send_bytes("\r\n");
  CHECK(exempt.read() == "OK");
  CHECK(c.info_number("evicted_clients") == 1);
  CHECK_THAT(c("CONFIG SET maxmemory-clients 101%"), Has("between 0 and 100"));
}

TEST_CASE("what a client asks the server to remember counts towards maxmemory-clients") {
  const TestServer server({"--maxmemory-clients", "100kb"});
  const std::string name(50'000, 'n');
  const std::vector<Words> loads[] = {
      {{"MULTI"}, {"SET", "a", name}, {"SET", "b", name}, {"SET", "c", name}},
      {{"WATCH", name + "1"}, {"WATCH", name + "2"}},
      {{"SUBSCRIBE", name + "1"}, {"SUBSCRIBE", name + "2"}},
      {{"CLIENT", "TRACKING", "on", "BCAST", "PREFIX", name + "1", "PREFIX", name + "2"}},
      {{"BLPOP", name + "1", name + "2", name + "3", "0"}},
  };
  Connection c(server.port());
  long long evicted = 0;
  for (const std::vector<Words>& load : loads) {
    // The limit comes afterwards, so that the requests are not evicted while they are arriving.
    CHECK(c("CONFIG SET maxmemory-clients 0") == "OK");
    RawConnection client(server.port());
    for (const Words& request : load)
      request[0] == "BLPOP" ? client.send(request) : void(client(request));
    CHECK(eventually([&] { return c.info_number("blocked_clients") == (load[0][0] == "BLPOP"); }));
    CHECK(c("CONFIG SET maxmemory-clients 100kb") == "OK");
    CHECK(client.read_until_closed().empty());
    CHECK(c.info_number("evicted_clients") == ++evicted);
  }
}

TEST_CASE("one message to many subscribers stays within maxmemory-clients") {
  TestServer server({"--maxmemory-clients", "20mb"});
  std::deque<RawConnection> subscribers;
  for (int i = 0; i < 100; ++i) subscribers.emplace_back(server.port())("SUBSCRIBE news");
  Connection c(server.port());
  CHECK(c("CLIENT NO-EVICT on") == "OK");
  const long long before = status_bytes(server, "VmHWM");
  CHECK(c({"PUBLISH", "news", std::string(7 * kMegabyte, 'm')}) == ":100");
  // Each socket takes up to 4 MB of it, so a few may stay.
  CHECK(eventually([&] { return c.info_number("evicted_clients") >= 90; }));
  if (!is_sanitized(server)) CHECK(status_bytes(server, "VmHWM") < before + 200 * kMegabyte);
}

}  // namespace
}  // namespace dewar::test
