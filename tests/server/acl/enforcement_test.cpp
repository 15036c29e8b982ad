// No way of running a command gets around a user's rules. The administrator is always on another
// worker than the user, whose worker takes no turn between a change and the next request.
#include <thread>

#include "tests/server/support/embedded_server.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

constexpr const char* kKeyRefusal = "-NOPERM No permissions to access a key";

struct WithUser {
  WithUser() {
    admin("ACL SETUSER u on nopass ~* &* +@all");
    admin("SET secret hidden");
    c("AUTH u x");
  }
  void keep_to_own_keys() { admin("ACL SETUSER u resetkeys ~own*"); }

  EmbeddedServer server;
  EmbeddedClient admin{server, 0};
  EmbeddedClient c{server, 1};
};

TEST_CASE_METHOD(WithUser, "a shortcut is checked, and an unrestricted user has no mode set") {
  CHECK(c.state().modes() == 0);
  CHECK(c("GET secret") == "hidden");
  keep_to_own_keys();
  CHECK(admin.state().modes() == 0);
  CHECK(c("GET secret") == kKeyRefusal);
  CHECK(c("SET secret changed") == kKeyRefusal);
  CHECK(c.shortcuts_taken() == 1);
  CHECK(c("GET own") == "nil");
  CHECK(c.shortcuts_taken() == 2);
  admin("ACL SETUSER u allkeys");
  CHECK(c.state().modes() == 0);
  CHECK(c("GET secret") == "hidden");
}

TEST_CASE_METHOD(WithUser, "a restricted default user holds for old, new and reset connections") {
  EmbeddedClient old(server, 1);
  admin("ACL SETUSER default -get");
  c("RESET");
  EmbeddedClient fresh(server, 1);
  for (EmbeddedClient* client : {&old, &fresh, &c}) {
    CHECK((*client)("GET secret") ==
          "-NOPERM User default has no permissions to run the 'get' command");
  }
}

TEST_CASE_METHOD(WithUser, "each call of a script or a function is checked as its caller's") {
  admin({"FUNCTION", "LOAD",
         "#!lua name=lib\n"
         "redis.register_function('read', function(_, a) return redis.call('get', a[1]) end)"});
  const std::string script = "return redis.call('get', ARGV[1])";
  const std::string sha = admin({"SCRIPT", "LOAD", script});
  keep_to_own_keys();
  for (const Words& start :
       {Words{"EVAL", script}, {"EVAL_RO", script}, {"EVALSHA", sha}, {"FCALL", "read"}}) {
    CHECK(c({start[0], start[1], "0", "own"}) == "nil");
    CHECK_THAT(c({start[0], start[1], "0", "secret"}),
               StartsWith("-ERR ACL failure in script: No permissions to access a key"));
    CHECK(c({start[0], start[1], "1", "secret", "own"}) == kKeyRefusal);
  }
  const auto check = [this](const std::string& arguments) {
    return c({"EVAL", "return redis.acl_check_cmd(" + arguments + ")", "0"});
  };
  CHECK(check("'set', 'own', 'v'") == ":1");
  CHECK(check("'set', 'secret', 'v'") == "nil");
  CHECK_THAT(check("'set'"), Has("Wrong number of args"));
}

TEST_CASE_METHOD(WithUser, "SORT's patterns need the right to read every key") {
  c("RPUSH own secret");
  keep_to_own_keys();
  CHECK(mismatches(
            c, {{"SORT own ALPHA GET *", "-ERR GET option of SORT denied..."},
                {"SORT_RO own ALPHA BY *", "-ERR BY option of SORT denied..."},
                {"SORT own BY nosort GET * STORE own2", "-ERR GET option..."},
                {"SORT own ALPHA STORE own2 STORE secret", kKeyRefusal},
                {"EVAL \"return redis.pcall('sort', 'own', 'by', '*')\" 0", "-ERR BY option..."},
                {"SORT own BY nosort", "[secret]"}}) == "");
  admin("ACL SETUSER u %W~* (+get ~*)");
  CHECK_THAT(c("SORT own ALPHA GET *"), StartsWith("-ERR GET option"));
  admin("ACL SETUSER u %R~*");
  CHECK(c("SORT own ALPHA GET *") == "[hidden]");
}

TEST_CASE_METHOD(WithUser, "a queued command is checked when it is queued, and again by EXEC") {
  for (const char* line : {"MULTI", "SET own 1", "GET secret"}) c(line);
  keep_to_own_keys();
  CHECK_THAT(c("EXEC"), StartsWith("[OK, -NOPERM ACLs rules changed") && Has("specified keys]"));
  CHECK(mismatches(c, {{"WATCH secret", kKeyRefusal},
                       {"MULTI", "OK"},
                       {"SET own 2", "QUEUED"},
                       {"GET secret", kKeyRefusal},
                       {"EXEC", "-EXECABORT..."},
                       {"GET own", "1"}}) == "");
  for (const char* line : {"MULTI", "AUTH u x", "GET secret"}) admin(line);
  CHECK_THAT(admin("EXEC"), StartsWith("[OK, -NOPERM"));
}

TEST_CASE_METHOD(WithUser, "a blocked command is checked again before it is served") {
  c.send("BLMOVE own taken LEFT LEFT 0");
  keep_to_own_keys();
  admin("RPUSH own element");
  CHECK(c.read() == kKeyRefusal);
  CHECK(admin("LLEN own") == ":1");
  CHECK_THAT(admin.info("cmdstat_blmove"),
             StartsWith("calls=0,") && Has("rejected_calls=1,failed_calls=0"));
}

TEST_CASE_METHOD(WithUser, "deleting a user closes its clients, and serves them nothing more") {
  EmbeddedClient popper(server, 1);
  popper("AUTH u x");
  popper.send("BLPOP list 0");
  CHECK(admin("ACL DELUSER u nobody") == ":1");
  admin("ACL SETUSER u on nopass ~* &* +@all");
  admin("RPUSH list element");
  CHECK(admin("LLEN list") == ":1");
  CHECK(popper.closed());
  // This request was already on its way.
  const std::string_view request[] = {"DEL", "secret"};
  c.run(request);
  CHECK(admin("GET secret") == "hidden");
  CHECK(c.closed());

  admin("AUTH u x");
  CHECK(admin("ACL DELUSER u") == ":1");
  CHECK(admin.state().closing);
}

TEST_CASE_METHOD(WithUser, "a subscriber is closed when it loses a channel, and not otherwise") {
  const std::string subscribe = GENERATE("SUBSCRIBE news", "SSUBSCRIBE news", "PSUBSCRIBE news");
  c(subscribe);
  admin("ACL SETUSER u resetchannels &other (&news)");
  CHECK(!c.closed());
  admin("ACL SETUSER u clearselectors");
  admin("PUBLISH news late");
  admin("SPUBLISH news late");
  CHECK(c.closed());
  CHECK(c.take_replies().empty());
}

TEST_CASE_METHOD(WithUser, "CLIENT KILL USER closes that user's clients alone") {
  EmbeddedClient other(server, 1);
  CHECK(admin("CLIENT KILL USER nobody") == "-ERR No such user 'nobody'");
  CHECK(admin("CLIENT KILL USER u") == ":1");
  CHECK(c.closed());
  CHECK(!other.closed());
}

TEST_CASE("a change holds from its reply on, while other threads log in and read") {
  TestServer server({"--user", "u", "on", "nopass", "~*", "&*", "+@all"});
  Connection admin(server.port());
  std::atomic<int> phase{0};  // it is odd from a restriction's reply until that is lifted
  std::atomic<int> checked{0};
  std::atomic<int> escaped{0};
  std::atomic<bool> done{false};
  const auto keep_reading = [&] {
    for (Connection c(server.port()); !done;) {
      c("AUTH u x");
      const int before = phase;
      const bool served = c("GET k") == "nil";
      if (before % 2 == 0 || phase != before) continue;
      escaped += served ? 1 : 0;
      ++checked;
    }
  };
  std::thread readers[] = {std::thread(keep_reading), std::thread(keep_reading)};
  for (int round = 0; round < 100; ++round) {
    admin("ACL SETUSER u -get");
    const int enough = checked + 3;
    ++phase;
    CHECK(eventually([&] { return checked >= enough; }));
    ++phase;
    admin("ACL SETUSER u +get");
  }
  done = true;
  for (std::thread& reader : readers) reader.join();
  CHECK(escaped == 0);
}

}  // namespace
}  // namespace dewar::test
