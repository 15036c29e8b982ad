// Collections come back whole from the pool: after kill -9, and after leaving DRAM.
#include <map>
#include <random>
#include <set>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

// The keys hN, sN, lN and zN, with N elements each.
void fill_collections(Connection& c, int size) {
  const std::string n = std::to_string(size);
  Words hash{"HSET", "h" + n}, set{"SADD", "s" + n}, list{"RPUSH", "l" + n},
      ranked{"ZADD", "z" + n};
  for (int number = 0; number < size; ++number) {
    const std::string member = "m" + std::to_string(number);
    hash.insert(hash.end(), {member, std::string(number % 200, 'v')});
    set.push_back(member);
    list.push_back(member + std::string(number % 200, 'e'));
    ranked.insert(ranked.end(), {std::to_string(number % 50), member});
  }
  for (const Words& request : {hash, set, list, ranked}) REQUIRE(c(request) == ":" + n);
}

// Every kind of change, including those whose effect the command alone does not decide.
void edit_collections(Connection& c, int size, std::mt19937& random) {
  const std::string n = std::to_string(size);
  for (int round = 0; round < 8; ++round) {
    const std::string member = "m" + std::to_string(random() % size);
    const std::string fresh = "n" + std::to_string(random());
    const Words requests[] = {
        {"HSET", "h" + n, fresh, member},
        {"HDEL", "h" + n, member},
        {"HINCRBYFLOAT", "h" + n, "f", "0.1"},
        {"SADD", "s" + n, fresh},
        {"SPOP", "s" + n},
        {"LPUSH", "l" + n, fresh, member},
        {"RPUSH", "l" + n, member, fresh},
        {"LINSERT", "l" + n, "AFTER", fresh, member},
        {"LSET", "l" + n, "4", fresh},
        {"LREM", "l" + n, "1", member},
        {"LTRIM", "l" + n, "1", "-2"},
        {"RPOPLPUSH", "l" + n, "l" + n},
        {"ZADD", "z" + n, "7.5", fresh},
        {"ZINCRBY", "z" + n, "0.1", member},
        {"ZPOPMIN", "z" + n},
        {"ZREM", "z" + n, "m" + std::to_string(round)},
    };
    for (const Words& request : requests) {
      if (const Reply reply = c.call(request); reply.type == '-') FAIL(reply.text);
    }
  }
}

std::map<std::string, Words> read_collections(Connection& c, std::initializer_list<int> sizes) {
  std::map<std::string, Words> all;
  for (const int size : sizes) {
    const std::string n = std::to_string(size);
    const Words pairs = c.call({"HGETALL", "h" + n}).texts();
    for (std::size_t i = 0; i < pairs.size(); i += 2) all["h" + n + pairs[i]] = {pairs[i + 1]};
    all["s" + n] = c.call({"SMEMBERS", "s" + n}).sorted_texts();
    all["l" + n] = c.call({"LRANGE", "l" + n, "0", "-1"}).texts();
    all["z" + n] = c.call({"ZRANGE", "z" + n, "0", "-1", "WITHSCORES"}).texts();
    REQUIRE(all["s" + n].size() == static_cast<std::size_t>(size));
  }
  return all;
}

}  // namespace

TEST_CASE("every collection is whole after kill -9") {
  const auto sizes = {20, 2000};
  TestServer server;
  std::mt19937 random(1);
  for (int run = 0; run < 3; ++run) {
    Connection c(server.port());
    for (const int size : sizes) {
      if (run == 0) fill_collections(c, size);
      edit_collections(c, size, random);
    }
    const auto before = read_collections(c, sizes);
    server.kill_and_restart();
    Connection after(server.port());
    REQUIRE((read_collections(after, sizes) == before));
  }
}

TEST_CASE("collections need none of dram-size") {
  const auto sizes = {20, 2000};
  TestServer server({"--dram-size", "0"});
  Connection c(server.port());
  std::mt19937 random(2);
  for (const int size : sizes) {
    fill_collections(c, size);
    edit_collections(c, size, random);
  }
  read_collections(c, sizes);
  CHECK(c.info_number("dram_keys") == 0);
  CHECK(c.info_number("dram_used") == 0);
}

TEST_CASE("a scan misses nothing when the server restarts") {
  TestServer server;
  auto c = std::make_unique<Connection>(server.port());
  fill_collections(*c, 1000);
  for (const Words& scan : {Words{"HSCAN", "h1000"}, {"SSCAN", "s1000"}, {"ZSCAN", "z1000"}}) {
    std::set<std::string> seen;
    std::string cursor = "0";
    int calls = 0;
    do {
      const Reply reply = c->call({scan[0], scan[1], cursor, "COUNT", "100"});
      cursor = reply.items[0].text;
      for (const std::string& text : reply.items[1].texts()) {
        if (text.starts_with('m')) seen.insert(text);
      }
      if (++calls == 3) {
        server.kill_and_restart();
        c = std::make_unique<Connection>(server.port());
      }
    } while (cursor != "0");
    CHECK(calls > 6);
    CHECK(seen.size() == 1000);
  }
}

}  // namespace dewar::test
