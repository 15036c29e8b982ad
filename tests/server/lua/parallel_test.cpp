// Scripts that run under the locks of their declared keys.
#include <thread>

#include "tests/server/lua/scripts.h"

namespace dewar::test {

TEST_CASE("A script that has to run again alone leaves nothing of its first try") {
  const std::string start =
      "redis.call('INCR', KEYS[1]) redis.call('GET', KEYS[1]) redis.call('PUBLISH', 'news', 'x') "
      "if ARGV[1] == 'plain' then return 1 end ";
  const std::string rest = GENERATE(
      "for i = 1, 50 do redis.call('EXISTS', 'other' .. i) end",
      "redis.call('SELECT', 1) redis.call('SET', KEYS[1], 'x')", "redis.call('DBSIZE')",
      "redis.call('SORT', 'list', 'BY', 'weight*')", "redis.log(redis.LOG_WARNING, 'said once')",
      "redis.pcall('NOSUCH')", "if not pcall(string.rep, 'x', 20000000) then return 0 end",
      "local t = os.clock() while os.clock() - t < 0.05 do end");
  CAPTURE(rest);
  const std::string script = start + rest + " return 1";
  TestServer server;
  Connection c(server.port());
  Connection listener(server.port());
  listener("SUBSCRIBE news");
  c({"SCRIPT", "LOAD", script});
  REQUIRE(eventually([&] {
    return c({"EVAL", script, "1", "warm", "plain"}) == ":1" &&
           listener.read() == "[message, news, x]" && c.info("scripts_run_in_parallel") != "0";
  }));
  c("CONFIG RESETSTAT");

  CHECK(c({"EVAL", script, "1", "runs", "more"}) == ":1");
  CHECK(c.info("scripts_run_in_parallel") == "0");
  CHECK(c.info("keyspace_hits") == "1");
  CHECK_THAT(c.info("cmdstat_incr"), Has("calls=1,"));
  CHECK_THAT(c.info("cmdstat_eval"), Has("calls=1,"));
  CHECK(c.info("total_error_replies") == (rest.starts_with("redis.pcall") ? "1" : "0"));
  CHECK(c("GET runs") == "1");
  c("PUBLISH news end");
  CHECK(listener.read() == "[message, news, x]");
  CHECK(listener.read() == "[message, news, end]");
  CHECK(server.log().find("said once") == server.log().rfind("said once"));
}

TEST_CASE("Scripts on several workers keep their keys consistent, and heed SCRIPT FLUSH") {
  constexpr int kRuns = 2000;
  const std::string transfer =
      "redis.call('DECR', KEYS[1]) redis.call('INCR', KEYS[2]) return redis.call('INCR', KEYS[3])";
  const std::string audit =
      "local sum = 0 for i = 0, 4 do sum = sum + (redis.call('GET', 'a' .. i) or 0) end return sum";
  TestServer server({"--threads", "3"});
  Connection c(server.port());
  const std::string sha = c({"SCRIPT", "LOAD", transfer});
  {
    std::array<std::jthread, 3> clients;
    for (int client = 0; client < 3; ++client) {
      clients[client] = std::jthread([&, client] {
        Connection own(server.port());
        for (int i = 0; i < kRuns; ++i)
          own({"EVALSHA", sha, "3", "a" + std::to_string(i % 5),
               "a" + std::to_string((i * 3 + client) % 5), "runs"});
      });
    }
    for (int i = 0; i < 200; ++i) REQUIRE(c({"EVAL", audit, "0"}) == ":0");
  }
  CHECK(c("GET runs") == std::to_string(3 * kRuns));
  CHECK(c.info_number("scripts_run_in_parallel") > kRuns);
  c("SCRIPT FLUSH");
  CHECK(c({"EVALSHA", sha, "3", "a", "b", "c"}).starts_with("-NOSCRIPT"));
}

}  // namespace dewar::test
