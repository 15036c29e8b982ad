// Values that are sent from the pool as their reader takes them, and go to it as they arrive.
#include <fmt/core.h>

#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

// The part of "SET key value" that is still to be sent, once three quarters have been.
std::string begin_set(RawConnection& c, const std::string& value, const Words& options = {}) {
  std::string request = fmt::format("*{}\r\n$3\r\nSET\r\n$3\r\nbig\r\n${}\r\n{}\r\n",
                                    3 + options.size(), value.size(), value);
  for (const std::string& word : options)
    request += fmt::format("${}\r\n{}\r\n", word.size(), word);
  c.send_bytes(std::string_view(request).substr(0, value.size() / 4 * 3));
  return request.substr(value.size() / 4 * 3);
}

void fill_pool(Requester& c) {
  for (int i = 0; c.info_number("evicted_keys") == 0;) {
    for (const int end = i + 100; i < end; ++i)
      c.send({"SET", std::to_string(i), std::string(20'000, 'f')});
    for (int unread = 100; unread > 0; --unread) c.read_reply();
  }
}

}  // namespace

TEST_CASE("large values keep their bytes and their place among other replies") {
  const MemoryFile pool;
  TestServer server({"--pool-size", "128mb", "--pool-path", pool.path()});
  Connection writer(server.port());
  RawConnection reader(server.port());
  const std::array<std::size_t, 5> sizes{70'000, 300'001, 1 << 20, 20'000'000, 999'999};
  for (const std::size_t size : sizes) {
    REQUIRE(writer({"SET", "k", pattern(size, size)}) == "OK");
    const long long sent = writer.info_number("total_net_output_bytes");
    reader.send_bytes("ECHO before\r\nGET k\r\nGET k\r\nGET none\r\nECHO after\r\n");
    CHECK(reader.read() == "before");
    CHECK((reader.read() == pattern(size, size)));
    CHECK((reader.read() == pattern(size, size)));
    CHECK(reader.read() == "nil");
    CHECK(reader.read() == "after");
    CHECK(eventually([&] {
      return writer.info_number("total_net_output_bytes") - sent >=
             2 * static_cast<long long>(size);
    }));
  }

  // Later writes do not change what the socket has yet to take.
  REQUIRE(writer({"SET", "k", pattern(30'000'000, 1)}) == "OK");
  reader.send("GET k");
  CHECK(reader.read_bytes(11) == "$30000000\r\n");
  for (int i = 2; i < 5; ++i) REQUIRE(writer({"SET", "k", pattern(30'000'000, i)}) == "OK");
  CHECK((reader.read_bytes(30'000'000) == pattern(30'000'000, 1)));
}

TEST_CASE("a value that is being sent keeps its room until it has been, whatever its key does") {
  const std::string removal = GENERATE("DEL k", "FLUSHALL");
  const bool reads = GENERATE(true, false);
  const MemoryFile pool;
  TestServer server(
      {"--pool-size", "96mb", "--pool-path", pool.path(), "--maxmemory-policy", "noeviction"});
  Connection writer(server.port());
  const std::string value = pattern(40'000'000, 1);
  const std::string larger = pattern(80'000'000, 2);
  REQUIRE(writer({"SET", "k", value}) == "OK");
  std::optional<RawConnection> reader(std::in_place, server.port());
  reader->send("GET k");
  REQUIRE(reader->read_bytes(11) == "$40000000\r\n");
  writer(removal);
  CHECK_THAT(writer({"SET", "other", larger}), StartsWith("-OOM"));
  REQUIRE(writer({"SET", "other", pattern(40'000'000, 3)}) == "OK");
  writer("DEL other");
  if (reads) CHECK((reader->read_bytes(value.size()) == value));
  reader.reset();
  CHECK(eventually([&] { return writer({"SET", "other", larger}) == "OK"; }));
  server.kill_and_restart();
  CHECK((Connection(server.port())("GET other") == larger));
}

TEST_CASE("a large value makes its room while it arrives, and is stored only when it has") {
  const std::string sync = GENERATE("no", "everysec", "always");
  TestServer server({"--pool-size", "64mb", "--pool-sync", sync});
  std::optional<Connection> other(std::in_place, server.port());
  fill_pool(*other);
  REQUIRE((*other)("SET big old") == "OK");
  const long long evicted = other->info_number("evicted_keys");
  const std::string value = pattern(20'000'003, 1);
  RawConnection writer(server.port());
  const std::string rest = begin_set(writer, value, {"XX", "EX", "1000"});
  CHECK(eventually([&] { return other->info_number("evicted_keys") > evicted + 500; }));
  CHECK((*other)("GET big") == "old");

  std::string expected = value;
  SECTION("as it is") { writer.send_bytes(rest); }
  SECTION("after a flush") {
    (*other)("FLUSHALL");
    fill_pool(*other);
    (*other)("SET big old");
    writer.send_bytes(rest);
  }
  SECTION("unless the server is killed first") { expected = "old"; }
  if (expected == value) CHECK(writer.read() == "OK");
  server.kill_and_restart();
  other.emplace(server.port());
  CHECK(((*other)("GET big") == expected));
  CHECK(other->info("pool_corrupt_records") == "0");
}

TEST_CASE("a large value that is not stored gives its room back") {
  TestServer server({"--pool-size", "64mb", "--maxmemory-policy", "noeviction"});
  Connection other(server.port());
  other("SET big old");
  const std::string most = pattern(55'000'000, 2);
  std::optional<RawConnection> writer(std::in_place, server.port());
  const std::string rest = begin_set(*writer, pattern(30'000'000, 1), {"NX"});
  REQUIRE(eventually([&] { return other.info_number("pool_used") > 20'000'000; }));
  SECTION("because its condition fails") {
    writer->send_bytes(rest);
    CHECK(writer->read() == "nil");
  }
  SECTION("because its client leaves") { writer.reset(); }
  CHECK(eventually([&] { return other.info_number("pool_used") < 1'000'000; }));
  CHECK(other({"SET", "other", most}) == "OK");
}

TEST_CASE("a large value that is going to be refused evicts nothing") {
  TestServer server({"--pool-size", "32mb"});
  Connection other(server.port());
  fill_pool(other);
  const long long keys = other.call("DBSIZE").integer();
  RawConnection writer(server.port());
  std::size_t size = 10'000'000;
  SECTION("for its size") { size *= 4; }
  SECTION("to its user") {
    other("ACL SETUSER limited on nopass ~other +@all");
    REQUIRE(writer("AUTH limited x") == "OK");
  }
  CHECK_THAT(writer({"SET", "big", pattern(size, 1)}), StartsWith("-"));
  CHECK(other.call("DBSIZE").integer() > keys - 100);
}

}  // namespace dewar::test
