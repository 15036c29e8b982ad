#include <random>

#include "server/stats/hot_keys.h"
#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

void pipeline(RawConnection& c, const std::string& requests) {
  c.send_bytes("CLIENT REPLY OFF\r\n" + requests + "CLIENT REPLY ON\r\n");
  CHECK(c.read() == "OK");
}

std::string for_many_keys(const std::string& before, const std::string& after) {
  std::string requests;
  for (int i = 0; i < 50'000; ++i)
    requests.append(before).append(std::to_string(i)).append(after).append("\r\n");
  return requests;
}

Words ranked_names(const Reply& rows) {
  Words names;
  for (const Reply& row : rows.items)
    names.push_back(row.items.at(0).text + "/" + row.items.at(1).text);
  return names;
}

TEST_CASE("sampling finds the few hot keys among a million cold ones, at their true rates") {
  const auto counts = std::make_unique<server::UseCounts>(0, 4000);
  server::SamplingClock clock;
  std::mt19937 random(1);
  std::size_t samples = 0;
  std::int64_t nanos = 0;
  for (int command = 0; command < 10'000'000; ++command) {
    nanos += 1000;  // a million commands a second
    if (!clock.tick()) continue;
    ++samples;
    const std::string key = command % 20 == 0    ? "first"
                            : command % 100 == 1 ? "second"
                                                 : std::to_string(random() % 1'000'000);
    counts->add(0, key, clock.take(nanos), nanos / 1'000'000);
  }
  CHECK(samples < 100'000);
  const auto keys = counts->most_used(3, 10'000);
  REQUIRE(keys.size() >= 2);
  CHECK(keys[0].name + " " + keys[1].name == "first second");
  CHECK(std::abs(keys[0].uses_per_second - 50'000) < 10'000);
  CHECK(std::abs(keys[1].uses_per_second - 10'000) < 3'000);
  CHECK(keys.back().uses_per_second < (keys.size() == 2 ? 13'000 : 500));
  CHECK(counts->most_used(3, 200'000).empty());
}

TEST_CASE("hot keys are ranked, by MEMORY HOTKEYS and by redis-cli --hotkeys") {
  const TestServer server;
  RawConnection c(server.port());
  pipeline(c, for_many_keys("SET key:", " v"));
  pipeline(c, for_many_keys("GET key:", "") + for_many_keys("GET key:", ""));
  pipeline(c, times_over("GET key:7\r\n", 5000) + times_over("MGET key:8 key:8\r\n", 20'000));
  pipeline(c, "MULTI\r\nSELECT 3\r\n" + times_over("HSET h f v\r\n", 150'000) + "EXEC\r\n");
  CHECK(ranked_names(c.call("MEMORY HOTKEYS 3")) == Words{"3/h", "0/key:8", "0/key:7"});

  const std::string output =
      run({"redis-cli", "-p", std::to_string(server.port()), "--hotkeys"}).output;
  const std::string summary = output.substr(output.find("summary"));
  const std::size_t first = summary.find("hot key found");
  const std::size_t second = summary.find("hot key found", first + 1);
  const std::size_t third = summary.find("hot key found", second + 1);
  CHECK_THAT(summary.substr(first, second - first), Has("key:8\"") || Has("key:8\n"));
  CHECK_THAT(summary.substr(second, third - second), Has("key:7\"") || Has("key:7\n"));
}

TEST_CASE("MEMORY BIGKEYS finds the few large keys among many, though nobody uses them") {
  TestServer server;
  {
    RawConnection c(server.port());
    CHECK(c("MEMORY BIGKEYS") == "[]");
    pipeline(c, for_many_keys("SET key:", " v") + for_many_keys("SADD set member:", ""));
    CHECK(c({"SET", "string", std::string(3'000'000, 'x')}) == "OK");
    CHECK(c({"SET", "expired", std::string(4'000'000, 'x'), "PXAT", "1"}) == "OK");
    CHECK(c("SELECT 9") == "OK");
    CHECK(c({"SET", "other", std::string(200'000, 'x')}) == "OK");
  }
  server.kill_and_restart();
  Connection c(server.port());
  const Reply rows = c.call("MEMORY BIGKEYS 4");
  CHECK_THAT(rows.render(),
             StartsWith("[[:0, string, " + c("MEMORY USAGE string") + "], [:0, set, " +
                        c("MEMORY USAGE set") + "], [:9, other, ") &&
                 Has("[:0, key:"));
  CHECK(mismatches(c, {{"MULTI", "OK"},
                       {"DEL string", "QUEUED"},
                       {"MEMORY BIGKEYS 1", "QUEUED"},
                       {"EXEC", "[:1, [[:0, set, ..."},
                       {"MEMORY BIGKEYS 101", "-ERR count must be between 1 and 100"},
                       {"MEMORY HOTKEYS 1 2", "-ERR syntax error"},
                       {"ACL SETUSER default -@admin", "OK"},
                       {"MEMORY BIGKEYS", "-NOPERM..."},
                       {"MEMORY HOTKEYS", "-NOPERM..."}}) == "");
}

}  // namespace
}  // namespace dewar::test
