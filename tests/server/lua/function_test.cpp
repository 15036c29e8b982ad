#include "tests/server/lua/scripts.h"

namespace dewar::test {
namespace {

std::string load_library(Requester& c, const std::string& source) {
  return c({"FUNCTION", "LOAD", "REPLACE", source});
}

std::string function_counts(int libraries, int functions) {
  return "[running_script, nil, engines, [LUA, [libraries_count, :" + std::to_string(libraries) +
         ", functions_count, :" + std::to_string(functions) + "]]]";
}

}  // namespace

TEST_CASE("Functions are loaded, listed, called in any case, and deleted") {
  TestServer server;
  Connection c(server.port());
  const std::string source =
      "#!lua name=shop\n"
      "local calls = 0\n"
      "redis.register_function('count', function() calls = calls + 1 return calls end)\n"
      "redis.register_function{function_name = 'echo', description = 'd', flags = {'no-writes'},\n"
      "  callback = function(keys, args) return {keys, args, args[2] and nope} end}";
  CHECK(c({"FUNCTION", "LOAD", source}) == "shop");
  CHECK(c({"FUNCTION", "LOAD", source}) == "-ERR Library 'shop' already exists");
  CHECK(load_library(c, library_of("COUNT", "")) == "-ERR Function count already exists");
  CHECK(c.call("FUNCTION LIST WITHCODE").items.at(0).items.at(7).text == source);
  CHECK(c("FUNCTION STATS") == function_counts(1, 2));
  CHECK(mismatches(
            c, {{"FCALL count 0", ":1"},
                {"FCALL Count 0", ":2"},
                {"FCALL_RO echo 1 k a", "[[k], [a]]"},
                {"FCALL_RO count 0", "-ERR Can not execute a script with write flag using *_ro..."},
                {"FCALL echo 0 a b",
                 "-ERR user_function:5: Script attempted to access nonexistent global variable "
                 "'nope' script: echo, on @user_function:5."},
                {"FCALL echo x", "-ERR Bad number of keys provided"},
                {"FUNCTION LIST LIBRARYNAME s*",
                 "[[library_name, shop, engine, LUA, functions, [[name, count, description, nil, "
                 "flags, []], [name, echo, description, d, flags, [no-writes]]]]]"},
                {"FUNCTION LIST LIBRARYNAME x*", "[]"},
                {"FUNCTION DELETE shop", "OK"},
                {"FUNCTION DELETE shop", "-ERR Library not found"},
                {"FCALL count 0", "-ERR Function not found"}}) == "");
}

TEST_CASE("A library that fails to load says why, and leaves the old one") {
  TestServer server;
  Connection c(server.port());
  load_library(c, library_of("a", "return 'old'"));
  const std::string header = "#!lua name=a\nredis.register_function('a', function() end) ";
  for (const auto& [source, error] : std::initializer_list<std::pair<std::string, std::string>>{
           {"return 1", "Missing library metadata"},
           {"#!lua\n", "Library name was not given"},
           {"#!js name=a\n", "Engine 'js' not found"},
           {"#!lua name=a x=y\n", "Invalid metadata value given: x=y"},
           {"#!lua name='a b'\n", "Library names can only contain"},
           {"#!lua name=a\n", "No functions registered"},
           {header + "+", "Error compiling function: user_function:2:"},
           {header + "redis.call('PING')", "nonexistent global variable 'call'"},
           {header + "math.random()", "nonexistent global variable 'math'"},
           {header + "redis.log = 1", "Attempt to modify a readonly table"},
           {header + "while true do end", "FUNCTION LOAD timeout"},
           {header + "redis.register_function('A', function() end)", "already exists in the"},
           {header + "redis.register_function('b', 1)", "must be a function"},
           {header + "redis.register_function{flags = {'x'}}", "unknown flag given"},
           {header + "for i = 1, 1e4 do redis.register_function(i, redis.log) end", "at most"}}) {
    CAPTURE(source);
    CHECK_THAT(load_library(c, source), StartsWith("-ERR") && Has(error));
    CHECK(c("FCALL a 0") == "old");
  }
}

TEST_CASE("Functions survive FLUSHALL and kill -9, and removed ones stay removed") {
  TestServer server;
  {
    Connection c(server.port());
    for (const char* name : {"kept", "replaced", "deleted"}) {
      load_library(c, library_of(name, "return 1"));
    }
    load_library(c, library_of("replaced", "return 2 --" + std::string(200000, 'x') + "\n"));
    CHECK(mismatches(
              c, {{"FUNCTION DELETE deleted", "OK"}, {"KEYS *", "[]"}, {"FLUSHALL", "OK"}}) == "");
  }
  server.kill_and_restart();
  {
    Connection c(server.port());
    CHECK(c("FUNCTION STATS") == function_counts(2, 2));
    CHECK(c.info_number("number_of_functions") == 2);
    CHECK(mismatches(c, {{"FCALL kept 0", ":1"},
                         {"FCALL replaced 0", ":2"},
                         {"FCALL deleted 0", "-ERR Function not found"},
                         {"FUNCTION FLUSH", "OK"}}) == "");
  }
  server.kill_and_restart();
  CHECK(Connection(server.port())("FUNCTION LIST") == "[]");
}

TEST_CASE("Changes to functions are undone with the transaction that made them") {
  TestServer server({"--pool-size", "8mb"});
  Connection c(server.port());
  load_library(c, library_of("a", "return 'old'"));
  for (const Words& change : {Words{"FUNCTION", "LOAD", "REPLACE", library_of("a", "return 'new'")},
                              Words{"FUNCTION", "LOAD", library_of("b", "")},
                              Words{"FUNCTION", "DELETE", "a"}, Words{"FUNCTION", "FLUSH"}}) {
    CAPTURE(change);
    c("MULTI");
    c(change);
    c({"SET", "larger than the pool", std::string(9 << 20, 'x')});
    CHECK_THAT(c("EXEC"), Has("OOM"));
    CHECK(c("FUNCTION STATS") == function_counts(1, 1));
    CHECK(mismatches(c, {{"FCALL a 0", "old"}, {"FCALL b 0", "-ERR Function not found"}}) == "");
  }
  c("MULTI");
  load_library(c, library_of("a", "return 'new'"));
  c("FCALL a 0");
  CHECK(c("EXEC") == "[a, new]");
}

TEST_CASE("FUNCTION RESTORE adds all of a dump or none of it") {
  TestServer server;
  Connection c(server.port());
  load_library(c, library_of("a", "return 'dumped'"));
  load_library(c, library_of("b", "return 'dumped'"));
  const std::string dump = c("FUNCTION DUMP");
  c("FUNCTION DELETE a");
  load_library(c, library_of("b", "return 'later'"));
  load_library(c, library_of("c", "return 'later'"));

  CHECK(c({"FUNCTION", "RESTORE", dump}) == "-ERR Library b already exists");
  CHECK_THAT(c({"FUNCTION", "RESTORE", dump.substr(1), "FLUSH"}), Has("checksum are wrong"));
  c("SET k v");
  CHECK(c({"FUNCTION", "RESTORE", c("DUMP k"), "FLUSH"}) == "-ERR given type is not a function");
  CHECK(mismatches(c, {{"FCALL a 0", "-ERR Function not found"}, {"FCALL b 0", "later"}}) == "");

  CHECK(c({"FUNCTION", "RESTORE", dump, "REPLACE"}) == "OK");
  CHECK(mismatches(c, {{"FCALL a 0", "dumped"}, {"FCALL b 0", "dumped"}, {"FCALL c 0", "later"}}) ==
        "");
  CHECK(c({"FUNCTION", "RESTORE", dump, "FLUSH"}) == "OK");
  CHECK(c("FUNCTION DUMP") == dump);
}

TEST_CASE("A long function shows in FUNCTION STATS, and only FUNCTION KILL ends it", "[threads]") {
  TestServer server({"--busy-reply-threshold", "10"});
  Connection runner(server.port());
  Connection other(server.port());
  load_library(runner, library_of("spin", "while true do end"));
  runner.send("FCALL spin 0 x");
  REQUIRE(becomes_busy(other));
  CHECK(mismatches(other, {{"FUNCTION STATS",
                            "[running_script, [name, spin, command, [FCALL, spin, 0, x], dur..."},
                           {"SCRIPT KILL", "-BUSY..."},
                           {"FUNCTION KILL", "OK"}}) == "");
  CHECK_THAT(runner.read(), Has("killed by user"));
  CHECK(other("FUNCTION KILL") == "-NOTBUSY No scripts in execution right now.");
}

}  // namespace dewar::test
