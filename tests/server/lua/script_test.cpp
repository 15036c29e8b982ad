#include <thread>

#include "tests/server/lua/scripts.h"

namespace dewar::test {

TEST_CASE("A script gets its keys and arguments, and is cached under its SHA1") {
  TestServer server;
  Connection c(server.port());
  CHECK(
      mismatches(
          c, {{"EVAL 'return {KEYS, ARGV}' 2 a b c", "[[a, b], [c]]"},
              {"EVAL 'return {#KEYS, #ARGV}' 0", "[:0, :0]"},
              {"EVAL 'return 1' 2 a", "-ERR Number of keys can't be greater than number of args"},
              {"EVAL 'return 1' -1", "-ERR Number of keys can't be negative"},
              {"EVAL 'return 1' x", "-ERR value is not an integer or out of range"},
              {"EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0", "-NOSCRIPT..."},
              {"SCRIPT LOAD 'return 1'", "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"},
              {"EVALSHA_RO E0E1F9FABFC9D4800C877A703B823AC0578FF8DB 0", ":1"},
              {"SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db x", "[:1, :0]"},
              {"SCRIPT FLUSH NOW", "-ERR SCRIPT FLUSH only support SYNC|ASYNC option"},
              {"SCRIPT FLUSH ASYNC", "OK"},
              {"EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0", "-NOSCRIPT..."},
              {"SCRIPT LOAD 'return +'", "-ERR Error compiling script (new function): user_sc..."},
              {"SCRIPT KILL", "-NOTBUSY No scripts in execution right now."},
              {"SCRIPT DEBUG YES", "-ERR Dewar has no Lua debugger"},
              {"COMMAND GETKEYS EVAL x 2 a b c", "[a, b]"}}) == "");
}

TEST_CASE("Values cross between Lua and both protocols by Redis's rules") {
  TestServer server;
  RawConnection c(server.port());
  CHECK(script_mismatches(
            c, {{"return {3.9, -3.9, 'a', true, false, {ok='k'}, {err='E x'}, {}, nil, 1}",
                 "[:3, :-3, a, :1, nil, k, -E x, []]"},
                {"return {{double=1.5}, {map={a=1}}, {set={b=1}}}", "[1.5, [a, :1], [b]]"},
                {"return {ok='a\\r\\n+b'}", "a  +b"},
                {"return 0/0", ":-9223372036854775808"},
                {"return setmetatable({}, {__index = function() error() end})", "[]"},
                {"return redis.call('SET', 'n', 10/2).ok .. redis.call('GET', 'n')", "OK5"},
                {"return {redis.call('ECHO', 1e17), redis.call('ECHO', 0.1)}",
                 "[100000000000000000, 0.1]"},
                {"return redis.call('INCR', 'n') + 1", ":7"},
                {"return redis.call('GET', 'none') == false", ":1"},
                {"return redis.call('BLPOP', 'none', 0) == false", ":1"},
                {"return #redis.call('ECHO', '\\r\\n\\0')", ":3"},
                {"redis.call('HSET', 'h', 'f', 'v') return redis.call('HGETALL', 'h')[2]", "v"},
                {"redis.setresp(3) return redis.call('HGETALL', 'h').map.f", "v"},
                {"redis.setresp(3) return redis.call('GET', 'none') == nil", ":1"},
                {"redis.setresp(3) redis.call('SADD', 's', 'm') "
                 "return redis.call('SMEMBERS', 's').set.m",
                 ":1"},
                {"redis.setresp(3) return redis.call('ZINCRBY', 'z', '-inf', 'm').double < -1e308",
                 ":1"},
                {"redis.setresp(3) return redis.call('INFO').verbatim_string.format", "txt"},
                {"redis.setresp(3) return false", ":0"}}) == "");
  c("HELLO 3");
  CHECK(script_mismatches(c, {{"return {{double=1.5}, {map={a=1}}, {set={b=1}}, true, false}",
                               "[,1.5, {a: :1}, ~[b], :1, nil]"},
                              {"redis.setresp(3) return {true, false}", "[#t, #f]"},
                              {"return {big_number='1\\r\\n2'}", "(1  2"},
                              {"return {verbatim_string={format='md', string='x'}}", "=md :x"},
                              {"return redis.call('HGETALL', 'h')", "[f, v]"}}) == "");
}

TEST_CASE("A script's errors have Redis's texts and name the line") {
  TestServer server;
  Connection c(server.port());
  c("SET s text");
  const std::string script = "\n\nredis.call('INCR', 's')";
  const std::string sha = c({"SCRIPT", "LOAD", script});
  CHECK(c({"EVALSHA", sha, "0"}) ==
        "-ERR value is not an integer or out of range script: " + sha + ", on @user_script:3.");
  CHECK(script_mismatches(
            c, {{"error('x')", "-ERR user_script:1: x script: ..."},
                {"error({err='MINE x'})", "-MINE x script: ..."},
                {"error({})", "-ERR unknown error script: ..."},
                {"error()", "-ERR nil script: ..."},
                {"error('a\\r\\n+b', 0)", "-ERR a  +b script: ..."},
                {"return redis.pcall('LPOP', 's').err", "WRONGTYPE Operation..."},
                {"return select(2, pcall(redis.call, 'LPOP', 's'))", "WRONGTYPE Operation..."},
                {"return redis.pcall('NOPE')", "-ERR Unknown Redis command called from script"},
                {"return redis.pcall('GET')", "-ERR Wrong number of args calling Redis..."},
                {"return redis.pcall('GET', {})", "-ERR Lua redis lib command arguments must..."},
                {"return redis.pcall()", "-ERR Please specify at least one argument..."},
                {"return redis.pcall('MULTI')", "-ERR This Redis command is not allowed..."},
                {"return redis.pcall('EVAL', '', 0)", "-ERR This Redis command is not allowed..."},
                {"return redis.error_reply('word')", "-ERR word"},
                {"return redis.error_reply('-MINE two words')", "-MINE two words"},
                {"return redis.status_reply()", "-ERR wrong number or type of arguments"},
                {"redis.setresp(4)", "-ERR RESP version must be 2 or 3...."},
                {"redis.log(9, 'x')", "-ERR Invalid debug level...."}}) == "");
}

TEST_CASE("The rest of the redis table answers as clients expect") {
  TestServer server({"--compat-version", "7.4.1"});
  Connection c(server.port());
  CHECK(script_mismatches(
            c, {{"return {redis.REDIS_VERSION, redis.REDIS_VERSION_NUM}", "[7.4.1, :459777]"},
                {"return redis.sha1hex('')", "da39a3ee5e6b4b0d3255bfef95601890afd80709"},
                {"redis.set_repl(redis.REPL_NONE) return redis.replicate_commands()", ":1"},
                {"return redis.acl_check_cmd('GET', 'k')", ":1"},
                {"redis.call('SELECT', 3) return redis.call('SET', 'k', 'v')", "OK"},
                {"return redis.call('EXISTS', 'k')", ":0"},
                {"redis.log(redis.LOG_WARNING, 'one\\nline', 2)", "nil"}}) == "");
  CHECK(eventually([&] { return server.log().find("one\\x0aline 2") != std::string::npos; }));
}

TEST_CASE("Shebang flags and the read-only commands limit what a script may do") {
  TestServer server;
  Connection c(server.port());
  const std::string write = "return redis.pcall('SET', 'k', 'v')";
  const std::string refused = "-ERR Write commands are not allowed from read-only scripts.";
  CHECK(c({"EVAL_RO", write, "0"}) == refused);
  CHECK(c({"EVAL_RO", "return redis.pcall('PUBLISH', 'a', 'b')", "0"}) == refused);
  CHECK(c({"EVAL", "#!lua flags=no-cluster,no-writes\n" + write, "0"}) == refused);
  CHECK_THAT(c({"EVAL_RO", "#!lua\nreturn 1", "0"}), Has("script with write flag"));
  CHECK(script_mismatches(c, {{"#!lua\nerror('x')", "-ERR user_script:2: x..."},
                              {"#!lua", "-ERR Invalid script shebang"},
                              {"#!js\n", "-ERR Unexpected engine in script shebang: #!js"},
                              {"#!lua a=b\n", "-ERR Unknown lua shebang option: a=b"},
                              {"#!lua flags=x\n", "-ERR Unexpected flag in script shebang: x"},
                              {write, "OK"}}) == "");

  REQUIRE(c("CONFIG SET maxmemory-policy noeviction maxmemory 1") == "OK");
  CHECK(script_mismatches(c, {{"return redis.pcall('SET', 'k', 'w').err", "OOM command not..."},
                              {"return redis.call('GET', 'k')", "v"},
                              {"#!lua\nreturn 1", "-OOM command not allowed..."},
                              {"#!lua flags=no-writes\nreturn 1", ":1"},
                              {"#!lua flags=allow-oom\n" + write, "OK"}}) == "");
}

TEST_CASE("A script's error keeps its earlier writes, but running out of room undoes them") {
  TestServer server({"--maxmemory-policy", "noeviction", "--pool-size", "8mb"});
  Connection c(server.port());
  CHECK_THAT(c({"EVAL", "redis.call('SET', 'k', 'kept') error('x')", "0"}), StartsWith("-ERR"));
  CHECK_THAT(c({"EVAL",
                "redis.call('SET', 'k', 'undone') local value = string.rep('x', 100000) "
                "for i = 1, math.huge do pcall(redis.pcall, 'SET', i, value) end",
                "0"}),
             StartsWith("-OOM"));
  CHECK(mismatches(c, {{"GET k", "kept"}, {"DBSIZE", ":1"}}) == "");
  server.kill_and_restart();
  Connection again(server.port());
  CHECK(mismatches(again, {{"GET k", "kept"}, {"DBSIZE", ":1"}}) == "");
}

TEST_CASE("Scripts from many clients do not interleave", "[threads]") {
  TestServer server;
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&server] {
      Connection c(server.port());
      for (int round = 0; round < 200; ++round) {
        c({"EVAL", "redis.call('SET', 'n', (redis.call('GET', 'n') or 0) + 1)", "0"});
        c("INCR n");
        if (round % 50 == 0) c("SCRIPT FLUSH");
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(Connection(server.port())("GET n") == "1600");
}

TEST_CASE("A script over its time makes others BUSY, and no handler outlasts SCRIPT KILL",
          "[threads]") {
  TestServer server({"--busy-reply-threshold", "10", "--threads", GENERATE("1", "2")});
  Connection runner(server.port());
  Connection other(server.port());
  for (const std::string loop : {
           "spin()",
           "while true do pcall(spin) end",
           "while true do redis.pcall('PING') end",
           "while true do xpcall(spin, spin) end",
           "while true do coroutine.resume(coroutine.create(spin)) end",
           ("coroutine.wrap(function() while true do coroutine.resume(coroutine.create(spin)) end "
            "end)()"),
           "while true do pcall(load, spin) end",
           "table.sort({1, 2}, spin)",
           "pcall(spin) redis.call('SET', 'k', 'v')",
       }) {
    CAPTURE(loop);
    runner.send({"EVAL", "local function spin() while true do end end " + loop, "0"});
    REQUIRE(becomes_busy(other));
    CHECK(mismatches(other, {{"GET k", "-BUSY Redis is busy running a script...."},
                             {"FUNCTION KILL", "-BUSY..."},
                             {"SCRIPT KILL", "OK"}}) == "");
    CHECK_THAT(runner.read(), StartsWith("-ERR Script killed by user with SCRIPT KILL"));
    CHECK(other("GET k") == "nil");
  }
}

TEST_CASE("A script that has written cannot be killed, and a stop or a crash undoes it whole",
          "[threads]") {
  const std::string ending = GENERATE("SHUTDOWN NOSAVE", "SIGTERM", "SIGKILL");
  CAPTURE(ending);
  TestServer server({"--busy-reply-threshold", "10"});
  Connection runner(server.port());
  Connection other(server.port());
  runner("MSET changed old deleted old");
  runner.send({"EVAL",
               "redis.call('SET', 'changed', 'new') redis.call('DEL', 'deleted') "
               "redis.call('RPUSH', 'added', 'x') redis.log(redis.LOG_WARNING, 'has written') "
               "while true do end",
               "0"});
  REQUIRE(eventually([&] { return server.log().find("has written") != std::string::npos; }));
  REQUIRE(becomes_busy(other));
  CHECK_THAT(other("SCRIPT KILL"), StartsWith("-UNKILLABLE"));
  if (ending == "SIGKILL") {
    server.kill();
  } else if (ending == "SIGTERM") {
    CHECK(server.stop() == 0);
  } else {
    other.send(ending);
    CHECK(server.wait() == 0);
  }
  server.start();
  CHECK(Connection(server.port())("MGET changed deleted") == "[old, old]");
  CHECK(Connection(server.port())("EXISTS added") == ":0");
}

TEST_CASE("The script cache is bounded, and one-off scripts do not push out loaded ones") {
  TestServer server({"--lua-memory-limit", "4mb"});
  Connection c(server.port());
  const std::string loaded = c("SCRIPT LOAD 'return 0'");
  for (int i = 1; i <= 600; ++i) c({"EVAL", "return " + std::to_string(i), "0"});
  CHECK(c.info_number("number_of_cached_scripts") == 501);
  CHECK(c({"EVALSHA", loaded, "0"}) == ":0");

  std::string last;
  for (int i = 0; i < 100; ++i) {
    last = c({"SCRIPT", "LOAD", "return #'" + std::string(100000 + i, 'x') + "'"});
  }
  CHECK(c.info_number("number_of_cached_scripts") < 10);
  CHECK(c({"EVALSHA", last, "0"}) == ":100099");

  REQUIRE(c("CONFIG SET lua-memory-limit 64mb") == "OK");
  for (int i = 0; i < 40; ++i) {
    c({"SCRIPT", "LOAD", "return #'" + std::string(100000 + i, 'y') + "'"});
  }
  REQUIRE(c("CONFIG SET lua-memory-limit 2mb") == "OK");
  CHECK(c("EVAL 'return {1}' 0") == "[:1]");
}

}  // namespace dewar::test
