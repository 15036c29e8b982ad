#include <fmt/core.h>

#include <chrono>
#include <functional>

#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/server.h"

using namespace dewar::test;

namespace {

#ifdef NDEBUG
constexpr int kWarmKeys = 1'000'000;
#else
constexpr int kWarmKeys = 30'000;
#endif

// Pipelines a few hundred keys at a time.
void for_each_warm_key(const std::function<void(int)>& send,
                       const std::function<void(int)>& check) {
  for (int first = 0; first < kWarmKeys; first += 500) {
    for (int i = first; i < first + 500; ++i) send(i);
    for (int i = first; i < first + 500; ++i) check(i);
  }
}

std::string warm_key(int i) { return fmt::format("key:{}", i); }

std::string warm_value(int i) {
  if (i % (kWarmKeys / 2) == 1) return pattern((std::size_t{20} << 20) + i, i);
  return pattern(i % 10'007 == 2 ? 300'000 : i % 101 == 3 ? 5000 : i % 150, i);
}

bool is_deleted(int i) { return i % 10 == 4; }
bool is_brief(int i) { return i % 50 == 7; }
bool has_deadline(int i) { return i % 5 == 0; }

long long wall_millis() {
  using namespace std::chrono;
  return duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

}  // namespace

TEST_CASE("after kill -9 every key, value and deadline is right, and nothing that went is back") {
  TestServer server({"--pool-size", "512mb", "--maxmemory-policy", "noeviction"});
  const long long later = wall_millis() + 86'400'000;
  int wrong = 0;
  {
    Connection c(server.port());
    for_each_warm_key(
        [&](int i) {
          Words set{"SET", warm_key(i), warm_value(i)};
          if (is_brief(i)) set.insert(set.end(), {"PX", "200"});
          if (has_deadline(i)) set.insert(set.end(), {"PXAT", std::to_string(later + i)});
          c.send(set);
          if (is_deleted(i)) c.send({"DEL", warm_key(i)});
        },
        [&](int i) { wrong += c.read() != "OK" || (is_deleted(i) && c.read() != ":1") ? 1 : 0; });
    REQUIRE(
        mismatches(
            c, {{"SELECT 1", "OK"}, {"MSET a 1 b 2", "OK"}, {"FLUSHDB", "OK"}, {"SET c 3", "OK"}})
            .empty());
  }
  const long long written = wall_millis();
  server.kill();
  REQUIRE(eventually([&] { return wall_millis() > written + 200; }));
  server.start();

  Connection c(server.port());
  CHECK(c.info("pool_start") == "recovered");
  CHECK(c.info_number("pool_recovered_keys") >= kWarmKeys / 100 * 88);
  for_each_warm_key(
      [&](int i) {
        c.send({"GET", warm_key(i)});
        c.send({"PEXPIRETIME", warm_key(i)});
      },
      [&](int i) {
        const bool gone = is_deleted(i) || is_brief(i);
        const Reply value = c.read_reply();
        wrong +=
            (gone ? value.type != '_' : value.type != '$' || value.text != warm_value(i)) ? 1 : 0;
        wrong += c.read_reply().integer() != (gone ? -2 : has_deadline(i) ? later + i : -1) ? 1 : 0;
      });
  CHECK(wrong == 0);
  CHECK(c.call("DBSIZE").integer() == kWarmKeys / 100 * 88);
  CHECK(mismatches(c, {{"SELECT 1", "OK"}, {"KEYS *", "[c]"}}).empty());
  CHECK(c.info("pool_corrupt_records") == "0");
}

TEST_CASE("with ten times dram-size stored, INFO shows hot keys in DRAM and the rest in the pool") {
  constexpr long long kBudget = 1 << 20;
  TestServer server({"--dram-size", std::to_string(kBudget)});
  Connection c(server.port());
  const auto read = [&](int first, int count) {
    const long long before = c.info_number("dram_hits");
    for (int i = first; i < first + count; ++i) c.send({"GET", warm_key(i)});
    int wrong = 0;
    for (int i = first; i < first + count; ++i)
      wrong += c.read_reply().text != pattern(1000, i) ? 1 : 0;
    REQUIRE(wrong == 0);
    return c.info_number("dram_hits") - before;
  };
  for (int i = 0; i < 10'000; ++i) c.send({"SET", warm_key(i), pattern(1000, i)});
  for (int i = 0; i < 10'000; ++i) c.read_reply();
  for (int first = 0; first < 20'000; first += 1000) read(first % 10'000, 1000);

  CHECK(eventually([&] { return read(9800, 200) >= 195; }));
  const long long pool_hits = c.info_number("pool_hits");
  CHECK(read(5000, 1000) < 200);
  CHECK(c.info_number("pool_hits") > pool_hits + 800);
  CHECK(c.info_number("dram_used") <= kBudget);
}
