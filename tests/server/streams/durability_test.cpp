// Streams across kill -9, and in a full pool. bench/streams.py tries larger ones.
#include <fmt/core.h>

#include <functional>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

// Sends the requests in pipelines, and returns the first error, or an empty string.
std::string first_error(Connection& c, int count, const std::function<Words(int)>& request) {
  constexpr int kPipeline = 200;
  std::string error;
  for (int first = 0; first < count && error.empty(); first += kPipeline) {
    const int end = std::min(first + kPipeline, count);
    for (int i = first; i < end; ++i) c.send(request(i));
    for (int i = first; i < end; ++i) {
      if (const Reply reply = c.read_reply(); reply.type == '-' && error.empty())
        error = fmt::format("request {}: {}", i, reply.text);
    }
  }
  return error;
}

void fill_pool(Connection& c, const std::string& prefix) {
  for (const std::size_t size : {3000, 1000, 100}) {
    REQUIRE_THAT(
        first_error(
            c, 1'000'000,
            [&](int i) {
              return Words{"SET", fmt::format("{}:{}:{}", prefix, size, i), std::string(size, 'v')};
            }),
        Has("OOM"));
  }
}

TEST_CASE("a large stream, its pending list and an empty stream survive kill -9") {
  TestServer server({"--pool-size", "64mb"});
  {
    Connection c(server.port());
    c("XGROUP CREATE s g 0 MKSTREAM");
    c("XADD empty MAXLEN 0 7-7 a b");
    c("EVAL \"for i = 1, 300000 do redis.call('xadd', 's', i, 'n', i) end\" 0");
    c("EVAL \"for i = 1, 100 do redis.call('xreadgroup', 'group', 'g', i % 2, 'count', 1000, "
      "'streams', 's', '>') end\" 0");
    REQUIRE(c("XACK s g 1 50000") == ":2");
  }
  server.kill_and_restart();
  Connection c(server.port());
  CHECK(mismatches(
            c, {{"XLEN s", ":300000"},
                {"XRANGE s 123456 + COUNT 1", "[[123456-0, [n, 123456]]]"},
                {"XPENDING s g", "[:99998, 2-0, 100000-0, [[0, 49999], [1, 49999]]]"},
                {"XREADGROUP GROUP g 0 COUNT 1 STREAMS s 49999", "[[s, [[51001-0, [n, 51001]]]]]"},
                {"XREADGROUP GROUP g 1 COUNT 1 STREAMS s >", "[[s, [[100001-0, [n, 100001]]]]]"},
                {"XLEN empty", ":0"},
                {"XADD empty 7-* a b", "7-8"}}) == "");
}

TEST_CASE("a capped stream and its group run on in a pool that refuses every other write") {
  const auto [cap, bytes, mark] =
      GENERATE(std::tuple(10, 40, "="), std::tuple(5000, 100, "~"), std::tuple(200, 6000, "="));
  CAPTURE(cap, bytes, mark);
  TestServer server({"--pool-size", "16mb", "--maxmemory-policy", "noeviction"});
  int next = 0;
  const auto request = [&, cap = cap, bytes = bytes, mark = mark](int i) {
    if (i % 3 == 1) return split_words("XREADGROUP GROUP g alice STREAMS s >");
    if (i % 3 == 2) return Words{"XACK", "s", "g", std::to_string(next)};
    return Words{"XADD",
                 "s",
                 "MAXLEN",
                 mark,
                 std::to_string(cap),
                 std::to_string(++next),
                 "f",
                 std::string(bytes / 2 + next % 10 * bytes / 10, 'v')};
  };
  Connection(server.port())("XGROUP CREATE s g 0 MKSTREAM");
  for (int start = 0; start < 2; ++start) {
    Connection c(server.port());
    REQUIRE(first_error(c, 3 * 2 * cap, request) == "");
    fill_pool(c, std::to_string(start));
    REQUIRE(first_error(c, 3 * (bytes > 1000 ? 3000 : 10'000), request) == "");
    CHECK(c.call("XLEN s").integer() <= cap + 100);
    CHECK(c("XPENDING s g") == "[:0, nil, nil, nil]");
    server.kill_and_restart();
  }
}

TEST_CASE("a stream that has filled the pool can be read, acknowledged and trimmed") {
  TestServer server({"--pool-size", "8mb", "--maxmemory-policy", "noeviction"});
  Connection c(server.port());
  c("XGROUP CREATE s g 0 MKSTREAM");
  const auto add = [](int i) {
    return Words{"XADD", "s", fmt::format("1-{}", i), "f", std::string(100, 'v')};
  };
  REQUIRE_THAT(first_error(c, 1'000'000, add), Has("OOM"));
  const long long length = c.call("XLEN s").integer();
  CHECK(length > 50'000);
  for (long long left = length; left > 0;) {
    const Reply read = c.call("XREADGROUP GROUP g alice COUNT 100 STREAMS s >");
    REQUIRE(read.type == '*');
    Words ack{"XACK", "s", "g"};
    for (const Reply& entry : read.items[0].items[1].items) ack.push_back(entry.items[0].text);
    left -= c.call(ack).integer();
  }
  CHECK(c("XDEL s 1-500") == ":1");
  CHECK(c("XTRIM s MAXLEN 0") == fmt::format(":{}", length - 1));
  CHECK(first_error(c, 40'000, [&](int i) { return add(1'000'000 + i); }) == "");
}

TEST_CASE("pending entries that have used up the reserve can be acknowledged or dropped") {
  TestServer server({"--pool-size", "8mb", "--maxmemory-policy", "noeviction"});
  Connection c(server.port());
  c("XGROUP CREATE s g 0 MKSTREAM");
  const auto id = [](int i) { return fmt::format("1-{}", i); };
  const auto add = [&](int i) { return Words{"XADD", "s", id(i), "f", std::string(100, 'v')}; };
  const auto read = [](int /*i*/) {
    return split_words("XREADGROUP GROUP g alice COUNT 1 STREAMS s >");
  };
  REQUIRE_THAT(first_error(c, 1'000'000, add), Has("OOM"));
  REQUIRE_THAT(first_error(c, 50'000, read), Has("OOM"));
  const auto pending = static_cast<int>(c.call("XPENDING s g").items[0].integer());
  if (GENERATE(false, true)) {
    CHECK(first_error(c, pending, [&](int i) { return Words{"XACK", "s", "g", id(i)}; }) == "");
  } else {
    CHECK(c("XGROUP DELCONSUMER s g alice") == fmt::format(":{}", pending));
  }
  CHECK(c("XPENDING s g") == "[:0, nil, nil, nil]");
  CHECK(first_error(c, 100, read) == "");
}

TEST_CASE("a blocked read ends at its timeout, and when its stream expires unseen") {
  TestServer server;
  Connection c(server.port());
  CHECK(c("XREAD BLOCK 1 STREAMS s $") == "nil");
  c("MULTI");
  c("XGROUP CREATE s g $ MKSTREAM");
  c("PEXPIRE s 200");
  c("EXEC");
  CHECK_THAT(c("XREADGROUP GROUP g alice BLOCK 0 STREAMS s >"), Has("-NOGROUP"));
}

}  // namespace
}  // namespace dewar::test
