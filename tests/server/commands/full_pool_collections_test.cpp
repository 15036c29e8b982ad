// Collections that fill most of a pool can go on changing, and can always be emptied.
#include <functional>
#include <random>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

constexpr long long kMiB = 1 << 20;

std::string numbered(int number, std::size_t size) {
  std::string text = std::to_string(number) + ':';
  text.resize(size, 'v');
  return text;
}

// Sends the requests in pipelines, and returns the first error, or an empty string.
std::string first_error(Connection& c, int count, const std::function<Words(int)>& request) {
  constexpr int kPipeline = 200;
  std::string error;
  for (int first = 0; first < count && error.empty(); first += kPipeline) {
    const int end = std::min(first + kPipeline, count);
    for (int i = first; i < end; ++i) c.send(request(i));
    for (int i = first; i < end; ++i) {
      if (const Reply reply = c.read_reply(); reply.type == '-' && error.empty())
        error = "request " + std::to_string(i) + ": " + reply.text;
    }
  }
  return error;
}

void must_accept(Connection& c, int count, const std::function<Words(int)>& request) {
  REQUIRE(first_error(c, count, request).empty());
}

Words pool_of(int megabytes, const std::string& policy = "allkeys-lru") {
  return {"--pool-size", std::to_string(megabytes) + "mb", "--maxmemory-policy", policy};
}

}  // namespace

TEST_CASE("a queue of a third of the pool runs beside other keys without evicting one") {
  constexpr int kLength = 11'700;
  TestServer server(pool_of(32));
  Connection c(server.port());
  must_accept(c, 10'000, [](int i) { return Words{"SET", numbered(i, 8), "v"}; });
  must_accept(c, kLength, [](int i) { return Words{"RPUSH", "queue", numbered(i, 1000)}; });
  must_accept(c, 80'000, [](int i) {
    return i % 2 == 0 ? Words{"RPUSH", "queue", numbered(kLength + i / 2, 1000)}
                      : Words{"LPOP", "queue"};
  });
  CHECK(c("DBSIZE") == ":10001");
  CHECK(c("LINDEX queue 0") == numbered(40'000, 1000));
  CHECK(c.call("MEMORY USAGE queue").integer() < kLength * 1150);
}

TEST_CASE("hashes that are three quarters of the pool are overwritten again and again") {
  const auto [hashes, value_bytes] =
      GENERATE(std::pair(1, 1000), std::pair(240, 1000), std::pair(1, 2100), std::pair(3, 9000));
  CAPTURE(hashes, value_bytes);
  const int fields = static_cast<int>(12 * kMiB / value_bytes);
  TestServer server(pool_of(16));
  for (int start = 0; start < 2; ++start) {
    Connection c(server.port());
    must_accept(c, 3 * fields, [&, keys = hashes, size = value_bytes](int i) {
      return Words{"HSET", std::to_string(i % fields % keys), std::to_string(i % fields),
                   numbered(i + start, size)};
    });
    CHECK(c("SET other value") == "OK");
    CHECK(c.info_number("evicted_keys") == 0);
    CHECK(c("HGET 0 0") == numbered(2 * fields + start, value_bytes));
    server.kill_and_restart();
  }
}

TEST_CASE("a set and a sorted set that are three quarters of the pool keep changing") {
  const bool sorted = GENERATE(false, true);
  const int members = static_cast<int>(12 * kMiB / (sorted ? 2 * 208 : 200));
  TestServer server(pool_of(16, "noeviction"));
  Connection c(server.port());
  std::mt19937 random(1);
  const auto add = [&](int i) {
    return sorted ? Words{"ZADD", "k", std::to_string(random()), numbered(i, 200)}
                  : Words{"SADD", "k", numbered(i, 200)};
  };
  must_accept(c, members, add);
  must_accept(c, 4 * members, [&](int i) {
    return i % 2 == 0 ? add(members + i / 2)
                      : Words{sorted ? "ZREM" : "SREM", "k", numbered(i / 2, 200)};
  });
  CHECK(c.call({sorted ? "ZCARD" : "SCARD", "k"}).integer() == members);
}

TEST_CASE("popping a list that fills the pool gives back every element") {
  constexpr int kLength = 15'000;
  TestServer server(pool_of(16));
  Connection c(server.port());
  must_accept(c, kLength, [](int i) { return Words{"RPUSH", "list", numbered(i, 1000)}; });
  int in_order = 0;
  for (int i = 0; i < kLength; ++i) c.send("LPOP list");
  for (int i = 0; i < kLength; ++i) in_order += c.read() == numbered(i, 1000) ? 1 : 0;
  CHECK(in_order == kLength);
}

TEST_CASE("elements can be removed from a full pool, and their room comes back") {
  using Request = Words (*)(int);
  struct Kind {
    Request add;
    Request remove;
    const char* length;
  };
  const Kind kind =
      GENERATE(Kind{[](int i) {
                      return Words{"RPUSH", "k", numbered(i, 100)};
                    },
                    [](int /*i*/) {
                      return Words{"LPOP", "k"};
                    },
                    "LLEN k"},
               Kind{[](int i) {
                      return Words{"RPUSH", "k", numbered(i, 100)};
                    },
                    [](int /*i*/) {
                      return Words{"LTRIM", "k", "0", "-2"};
                    },
                    "LLEN k"},
               Kind{[](int i) {
                      return Words{"HSET", "k", std::to_string(i), numbered(i, 100)};
                    },
                    [](int i) {
                      return Words{"HDEL", "k", std::to_string(i)};
                    },
                    "HLEN k"},
               Kind{[](int i) {
                      return Words{"SADD", "k", numbered(i, 100)};
                    },
                    [](int /*i*/) {
                      return Words{"SPOP", "k"};
                    },
                    "SCARD k"},
               Kind{[](int i) {
                      return Words{"ZADD", "k", std::to_string(i % 997), numbered(i, 100)};
                    },
                    [](int /*i*/) {
                      return Words{"ZPOPMIN", "k"};
                    },
                    "ZCARD k"});
  CAPTURE(kind.remove(0));
  Words flags = pool_of(4, "noeviction");
  flags.insert(flags.end(), {"--pool-sync", GENERATE("no", "always")});
  TestServer server(flags);
  Connection c(server.port());
  CHECK_THAT(first_error(c, 100'000, kind.add), Has("OOM"));
  const auto length = static_cast<int>(c.call(kind.length).integer());
  const long long full = c.info_number("used_memory");
  must_accept(c, length * 3 / 4, kind.remove);
  CHECK(eventually([&] { return c.info_number("used_memory") < full * 2 / 5; }));
  CHECK(c({"SET", "other", std::string(kMiB, 'v')}) == "OK");
  CHECK(c.call(kind.length).integer() >= length / 4);
}

TEST_CASE("the room of a large collection is used again after it is deleted or expires") {
  TestServer server(pool_of(8, "noeviction"));
  Connection c(server.port());
  for (const char* removal : {"DEL moved", "PEXPIRE moved 1", "SET moved small", "FLUSHALL"}) {
    CAPTURE(removal);
    must_accept(c, 6000, [](int i) { return Words{"RPUSH", "list", numbered(i, 1000)}; });
    CHECK(c("RENAME list moved") == "OK");
    CHECK(c("LLEN moved") == ":6000");
    c(removal);
    REQUIRE(eventually([&] { return c("TYPE moved") != "list"; }));
  }
  CHECK(c.info_number("used_memory") < kMiB);
}

}  // namespace dewar::test
