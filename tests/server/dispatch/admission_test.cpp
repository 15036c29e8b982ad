// Every way of running a command is subject to the same restrictions.
#include "tests/server/support/embedded_server.h"
#include "tests/support/catch.h"

namespace dewar::test {
namespace {

TEST_CASE("no shortcut gets around a client's restriction, and each returns when that ends") {
  const struct {
    const char* enter;
    const char* reply;
    const char* leave;
  } cases[] = {
      {"RESET", "-NOAUTH", "AUTH secret"},
      {"MULTI", "QUEUED", "DISCARD"},
      {"SUBSCRIBE channel", "-ERR Can't execute 'set'", "UNSUBSCRIBE"},
      {"MONITOR", "-ERR Replica can't interact", "RESET"},
  };
  for (const auto& test : cases) {
    CAPTURE(test.enter);
    server::Settings settings;
    settings.requirepass = "secret";
    EmbeddedServer server(settings);
    EmbeddedClient c(server);
    c("AUTH secret");
    c(test.enter);
    CHECK_THAT(c("SET k wrong"), StartsWith(test.reply));
    c(test.leave);
    c("AUTH secret");
    CHECK(c.shortcuts_taken() == 0);
    CHECK(c("GET k") == "nil");
    CHECK(c.shortcuts_taken() == 1);
    CHECK((c.state().modes() | server.shared().modes.get()) == 0);
  }
}

TEST_CASE("a pause of writes holds the SET shortcut, and leaves the GET shortcut on") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  EmbeddedClient admin(server, 1);
  admin("CLIENT PAUSE 600000 WRITE");
  c.send("SET k v");
  CHECK(c.state().postponed);
  CHECK(c("GET k") == "nil");
  CHECK(c.shortcuts_taken() == 1);
  admin("CLIENT UNPAUSE");
  CHECK(c("SET k v") == "OK");
  CHECK(c.shortcuts_taken() == 2);
}

TEST_CASE("a pause of writes holds a script or a function unless it has the flag no-writes") {
  const bool no_writes = GENERATE(true, false);
  const bool in_multi = GENERATE(true, false);
  EmbeddedServer server;
  EmbeddedClient admin(server, 1);
  const std::string flag = no_writes ? "no-writes" : "allow-oom";
  const std::string script = "#!lua flags=" + flag + "\nreturn 7";
  const std::string sha = admin({"SCRIPT", "LOAD", script});
  admin({"FUNCTION", "LOAD",
         "#!lua name=lib\nredis.register_function{function_name='Seven', flags={'" + flag +
             "'}, callback=function() return 7 end}"});
  for (const Words& request :
       {Words{"EVAL", script, "0"}, Words{"EVALSHA", sha, "0"}, Words{"FCALL", "sEVEN", "0"}}) {
    CAPTURE(no_writes, in_multi, request[0]);
    EmbeddedClient c(server);
    if (in_multi) {
      c("MULTI");
      c(request);
    }
    admin("CLIENT PAUSE 600000 WRITE");
    c.send(in_multi ? Words{"EXEC"} : request);
    CHECK(c.take_rendered() == (no_writes ? Words{in_multi ? "[:7]" : ":7"} : Words{}));
    admin("CLIENT UNPAUSE");
  }
  EmbeddedClient c(server);
  admin("CLIENT PAUSE 600000 ALL");
  c.send({"EVAL", script, "0"});
  CHECK(c.state().postponed);
}

TEST_CASE("a pause that has run out leaves no mode behind") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  c("CLIENT PAUSE 0");
  CHECK(c("SET k v") == "OK");
  CHECK(server.shared().modes.get() == 0);
}

TEST_CASE("a pause lets its own transaction finish, and holds the blocked client that it wakes") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  EmbeddedClient popper(server, 1);
  popper.send("BLPOP list 0");
  for (const char* line : {"MULTI", "CLIENT PAUSE 600000 WRITE", "RPUSH list a"}) c(line);
  CHECK(c("EXEC") == "[OK, :1]");
  server.idle_turn();
  CHECK(popper.blocked());
  CHECK(c("LLEN list") == ":1");
  c("CLIENT UNPAUSE");
  server.idle_turn();
  CHECK(popper.read() == "[list, a]");
}

TEST_CASE("an error that a script passes on is counted once, and fails both commands") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  c({"EVAL", "return redis.call('select', 99)", "0"});
  c({"EVAL", "return redis.pcall('nothing')", "0"});
  CHECK(c.info("errorstat_ERR") == "count=2");
  c({"EVAL", "redis.pcall('select', 99) return redis.error_reply('OWN error')", "0"});
  CHECK(c.info("errorstat_OWN") == "count=1");
  CHECK(c.info("total_error_replies") == "4");
  CHECK_THAT(c.info("cmdstat_eval"), EndsWith("failed_calls=3"));
  CHECK_THAT(c.info("cmdstat_select"), EndsWith("failed_calls=2"));
}

TEST_CASE("a script's calls are admitted one by one, and its refusals are counted") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  const auto call = [&c](const std::string& eval, const std::string& arguments) {
    return c({eval, "return redis.pcall(" + arguments + ")", "0"});
  };
  CHECK(call("EVAL", "'nothing'") == "-ERR Unknown Redis command called from script");
  CHECK_THAT(call("EVAL", "'get'"), StartsWith("-ERR Wrong number of args"));
  CHECK_THAT(call("EVAL", "'multi'"), Has("not allowed from script"));
  CHECK_THAT(call("EVAL_RO", "'set', 'k', 'v'"), Has("not allowed from read-only scripts"));
  CHECK(call("EVAL", "'set', 'k', 'v'") == "OK");
  CHECK_THAT(c.info("cmdstat_set"), StartsWith("calls=1,") && Has("rejected_calls=1,"));
}

}  // namespace
}  // namespace dewar::test
