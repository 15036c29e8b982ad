// ACL's subcommands, and what each rule means.
#include "tests/server/support/embedded_server.h"
#include "tests/support/catch.h"

namespace dewar::test {
namespace {

// The SHA-256 of "abc", which is the standard's own example.
const std::string kHashOfAbc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

TEST_CASE("a user logs in with any of its passwords, and only while it is on") {
  EmbeddedServer server;
  EmbeddedClient admin(server);
  EmbeddedClient c(server, 1);
  admin("ACL SETUSER alice >first +acl|whoami #" + kHashOfAbc);
  CHECK_THAT(c("AUTH alice first"), StartsWith("-WRONGPASS"));
  admin("ACL SETUSER alice on");
  CHECK(mismatches(c, {{"AUTH alice wrong", "-WRONGPASS..."},
                       {"AUTH nobody first", "-WRONGPASS..."},
                       {"ACL WHOAMI", "default"},
                       {"AUTH alice first", "OK"},
                       {"HELLO 2 AUTH alice abc", "[server, redis..."},
                       {"ACL WHOAMI", "alice"}}) == "");
  admin("ACL SETUSER alice <abc");
  CHECK_THAT(c("AUTH alice abc"), StartsWith("-WRONGPASS"));
  CHECK_THAT(admin("CLIENT LIST"), Has("user=default") && Has("user=alice"));
  CHECK(admin.info("acl_access_denied_auth") == "4");
  CHECK(mismatches(c, {{"RESET", "RESET"}, {"ACL WHOAMI", "default"}, {"GET k", "nil"}}) == "");
}

TEST_CASE("requirepass is the default user's password") {
  EmbeddedServer server;
  EmbeddedClient admin(server);
  admin("CONFIG SET requirepass abc");
  CHECK(admin("ACL LIST") == "[user default on sanitize-payload #" + kHashOfAbc + " ~* &* +@all]");
  admin("ACL SETUSER default >second");
  admin("CONFIG SET timeout 5");
  EmbeddedClient c(server, 1);
  CHECK(mismatches(c, {{"GET k", "-NOAUTH..."}, {"AUTH second", "OK"}, {"GET k", "nil"}}) == "");
  admin({"CONFIG", "SET", "requirepass", ""});
  CHECK(EmbeddedClient(server)("GET k") == "nil");
  admin("ACL SETUSER default off");
  CHECK_THAT(EmbeddedClient(server)("GET k"), StartsWith("-NOAUTH"));
}

TEST_CASE("rules are listed as they were given, less those that later ones override") {
  const std::pair<const char*, const char*> cases[] = {
      {"", "off sanitize-payload resetchannels -@all"},
      {"ON >abc nopass allkeys allchannels allcommands", "on nopass sanitize-payload ~* &* +@all"},
      {"%R~a %W~a %w~b ~c &x &x", "off sanitize-payload ~a %W~b ~c resetchannels &x -@all"},
      {"%RW~* ~a", "off sanitize-payload %RW~* ~a resetchannels -@all"},
      {"+@HASH -hget +config|get +get +config -@hash +select|0",
       "off sanitize-payload resetchannels -@all -hget +get +config -@hash +select|0"},
      {"( +get ~a ) '(&* +publish)'",
       "off sanitize-payload resetchannels -@all (~a resetchannels -@all +get) (&* -@all "
       "+publish)"},
      {"on >x ~a +get (+set) reset", "off sanitize-payload resetchannels -@all"},
      {"+@all -cluster|reset", "off sanitize-payload resetchannels +@all -cluster|reset"},
  };
  EmbeddedServer server;
  EmbeddedClient c(server);
  for (const auto& test : cases) {
    CHECK(c(std::string("ACL SETUSER u reset ") + test.first) == "OK");
    CHECK(c.call("ACL LIST").texts().back() == std::string("user u ") + test.second);
  }
  c("ACL SETUSER u reset on >abc ~a &b +get (%R~c)");
  c("HELLO 3");
  CHECK(c("ACL GETUSER u") ==
        "{flags: ~[on, sanitize-payload], passwords: [" + kHashOfAbc +
            "], commands: -@all +get, keys: ~a, channels: &b, selectors: [{commands: -@all, keys: "
            "%R~c, channels: }]}");
  c("CONFIG SET acl-pubsub-default allchannels");
  c("ACL SETUSER u reset ()");
  CHECK_THAT(c("ACL LIST"), EndsWith("&* -@all (&* -@all)]"));
}

TEST_CASE("a bad rule is named, and none of the request's rules is applied") {
  const std::pair<std::string, const char*> cases[] = {
      {"+nothing", "modifier '+nothing': Unknown command or category"},
      {"+@nothing", "Unknown command or category"},
      {"+config|nothing", "Unknown command or category"},
      {"-select|0", "Unknown command or category"},
      {"+config|get|port", "first-arg of a subcommand"},
      {"allkeys ~a", "Try 'resetkeys'"},
      {"&* &a", "Try 'resetchannels'"},
      {"<other", "does not exist"},
      {"#abc", "exactly 64 characters"},
      {"%~a", "Syntax error"},
      {"%X~a", "Syntax error"},
      {"'~a b'", "Syntax error"},
      {"(on)", "Syntax error"},
      {"'(~a) +get)'", "Syntax error"},
      {"(+get ~a", "Unmatched parenthesis in acl selector starting at '(+get'"},
      {"~" + std::string(5000, 'k'), "longer than 4096 bytes"},
  };
  EmbeddedServer server;
  EmbeddedClient c(server);
  c("ACL SETUSER u >pw");
  const std::string before = c("ACL LIST");
  for (const auto& test : cases) {
    CHECK_THAT(c("ACL SETUSER u on " + test.first), StartsWith("-ERR") && Has(test.second));
    CHECK_THAT(c("ACL SETUSER new on " + test.first), StartsWith("-ERR"));
  }
  Words many{"ACL", "SETUSER", "u"};
  for (int i = 0; i <= 4096; ++i) many.push_back("&" + std::to_string(i));
  CHECK_THAT(c(many), Has("over 4096 rules"));
  CHECK(mismatches(c, {{"ACL SETUSER 'a b'", "-ERR Usernames can't contain spaces..."},
                       {"ACL DELUSER u default", "-ERR The 'default' user cannot..."}}) == "");
  CHECK(c("ACL LIST") == before);
}

TEST_CASE("a request needs one selector that allows its command, keys and channels") {
  const struct {
    const char* rules;
    const char* allowed;
    const char* refused;
    const char* why;
  } cases[] = {
      {"~* +@read -@string", "HGET k f", "GET k", "run the 'get' command"},
      {"+config -config|set", "CONFIG GET port", "CONFIG SET a b", "'config|set' command"},
      {"+select|0", "SELECT 0", "SELECT 1", "'select' command"},
      {"-@all", "AUTH a b", "PING", "'ping' command"},
      {"+@all %W~k", "SET k v", "SET k v GET", "access the 'k' key"},
      {"+@all %W~k", "LLEN k", "LPOP k", "'k' key"},
      {"+@all %R~k", "BITFIELD k GET u8 0", "BITFIELD k GET u8 0 SET u8 0 1", "'k' key"},
      {"+@all %R~in %W~out", "COPY in out", "COPY out in", "'out' key"},
      {"+@all %R~in %W~out", "ZUNIONSTORE out 1 in", "ZUNIONSTORE out 2 in out", "'out' key"},
      {"+@all %R~k", "EVAL_RO x 1 k", "EVAL x 1 k", "'k' key"},
      {"+mget ~a (+mget ~b ~c)", "MGET b c", "MGET b c a", "'a' key"},
      {"+@all &news.*", "PUBLISH news.1 other", "SPUBLISH other news.1", "'other' channel"},
      {"+@all &news.*", "SSUBSCRIBE news.1", "SUBSCRIBE news.1 other", "'other' channel"},
      {"+@all &news.*", "PSUBSCRIBE news.*", "PSUBSCRIBE news.1*", "'news.1*' channel"},
  };
  EmbeddedServer server;
  EmbeddedClient c(server);
  for (const auto& test : cases) {
    CAPTURE(test.rules);
    CHECK(c(std::string("ACL SETUSER u reset ") + test.rules) == "OK");
    CHECK(c(std::string("ACL DRYRUN u ") + test.allowed) == "OK");
    CHECK_THAT(c(std::string("ACL DRYRUN u ") + test.refused),
               StartsWith("User u has no permissions to ") && EndsWith(test.why));
  }
  CHECK(mismatches(c, {{"ACL DRYRUN nobody PING", "-ERR User 'nobody' not found"},
                       {"ACL DRYRUN u nothing", "-ERR Command 'nothing' not found"},
                       {"ACL DRYRUN u SET k", "-ERR wrong number of arguments for 'set'..."},
                       {"ACL LOG", "[]"}}) == "");
}

TEST_CASE("ACL LOG groups repeats, says where each came from, and is bounded") {
  EmbeddedServer server;
  EmbeddedClient admin(server);
  EmbeddedClient c(server, 1);
  admin("ACL SETUSER u on nopass +@all -ping");
  for (const char* line : {"AUTH u x", "GET k", "PING", "GET k", "AUTH nobody secret",
                           "EVAL 'redis.call(\"ping\")' 0", "MULTI", "PUBLISH news x"}) {
    c(line);
  }
  const Reply log = admin.call("ACL LOG");
  Words entries;
  for (const Reply& entry : log.items) {
    const Words fields = entry.texts();
    entries.push_back(fields[1] + " " + fields[3] + " " + fields[5] + " " + fields[7] + " " +
                      fields[9]);
  }
  CHECK(entries == Words{"1 channel multi news u", "1 command lua ping u",
                         "1 auth toplevel AUTH nobody", "2 key toplevel k u",
                         "1 command toplevel ping u"});
  CHECK_THAT(log.render(), Has("cmd=eval user=u") && !Has("secret"));
  CHECK(admin.info("acl_access_denied_cmd") == "2");
  CHECK(admin.info("acl_access_denied_key") == "2");
  CHECK(admin.info("acl_access_denied_channel") == "1");
  CHECK(admin.call("ACL LOG 2").items.size() == 2);
  admin("CONFIG SET acllog-max-len 1");
  c({"GET", std::string(100'000, 'k')});
  CHECK(admin.call("ACL LOG").items.size() == 1);
  CHECK(admin("ACL LOG").size() < 5000);
  CHECK(mismatches(admin, {{"ACL LOG RESET", "OK"}, {"ACL LOG", "[]"}}) == "");
}

TEST_CASE("ACL GENPASS gives as many random bits as are asked for") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  CHECK(c("ACL GENPASS").size() == 64);
  CHECK(c("ACL GENPASS") != c("ACL GENPASS"));
  CHECK(c("ACL GENPASS 9").size() == 3);
  CHECK(c("ACL GENPASS 4096").size() == 1024);
  CHECK_THAT(c("ACL GENPASS 4097"), StartsWith("-ERR ACL GENPASS argument"));
}

}  // namespace
}  // namespace dewar::test
