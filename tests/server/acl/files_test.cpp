// Users and renamed commands in the configuration file and in an ACL file, with the real server.
#include <filesystem>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

// The server under a configuration file, which has to be the first argument.
class ConfiguredServer {
 public:
  ConfiguredServer(const TempDir& dir, const Words& flags = {}) : process_(argv(dir, flags)) {
    REQUIRE(
        eventually([this] { return !process_.running() || log().find("Ready") != log().npos; }));
    INFO(log());
    REQUIRE(process_.running());
  }
  [[nodiscard]] int port() const { return port_.number(); }
  [[nodiscard]] std::string log() const { return process_.output(); }

 private:
  [[nodiscard]] Words argv(const TempDir& dir, Words flags) const {
    flags.insert(flags.begin(),
                 {build_path("dewar-server"), dir.file("dewar.conf"), "--dir", dir.path(), "--port",
                  port_.text(), "--threads", "2", "--pool-size", "32mb"});
    return flags;
  }

  ReservedPort port_;
  Process process_;
};

std::string check_config(const TempDir& dir, std::string_view text) {
  return run({build_path("dewar-server"), dir.write("dewar.conf", text), "--dir", dir.path(),
              "--check-config"})
      .output;
}

TEST_CASE("CONFIG REWRITE keeps the users across a restart, and unchanged lines as they were") {
  const TempDir dir;
  const std::string kept =
      "user default on nopass sanitize-payload ~* &* +@all\r\n"
      "USER kept on \">two words\" (+get ~a*) # a note\r\n";
  const std::string path = dir.write("dewar.conf", kept + "user gone on\r\nuser changed on >old");
  const Words flags{"--user", "flag on >in-a-flag"};
  std::string listed;
  {
    const ConfiguredServer server(dir, flags);
    Connection c(server.port());
    c("ACL DELUSER gone");
    c("ACL SETUSER changed resetpass >new ~it's %R~\\\"#* (+set ~b)");
    c("ACL SETUSER added on nopass");
    CHECK(c("CONFIG REWRITE") == "OK");
    listed = c("ACL LIST");
  }
  CHECK_THAT(read_file(path),
             StartsWith(kept + "user changed on sanitize-payload #") && !Has("in-a-flag"));
  const ConfiguredServer server(dir, flags);
  Connection c(server.port());
  CHECK(c("ACL LIST") == listed);
  CHECK(mismatches(c, {{"ACL USERS", "[added, changed, default, flag, kept]"},
                       {"AUTH kept 'two words'", "OK"},
                       {"AUTH changed new", "OK"}}) == "");
}

TEST_CASE("CONFIG REWRITE refuses to lose a change to a user of an included file") {
  const TempDir dir;
  dir.write("users.conf", "user alice on >pw\n");
  dir.write("dewar.conf", "include users.conf\n");
  const ConfiguredServer server(dir);
  Connection c(server.port());
  CHECK(c("CONFIG REWRITE") == "OK");
  CHECK_THAT(read_file(dir.file("dewar.conf")), !Has("user "));
  c("ACL SETUSER alice off");
  CHECK_THAT(c("CONFIG REWRITE"), Has("user alice has changed") && Has("users.conf:1"));
  CHECK_THAT(c("ACL SAVE"), Has("not configured to use an ACL file"));
}

TEST_CASE("ACL LOAD takes the whole file or nothing, and ACL SAVE writes what it reads") {
  const TempDir dir;
  dir.write("dewar.conf", "aclfile users.acl\nrequirepass admin\n");
  const std::string path = dir.write(
      "users.acl",
      "\xEF\xBB\xBF# Two users\r\n\r\nuser a on >it's ~* +get\r\n\tuser  b on nopass +ping");
  const ConfiguredServer server(dir);
  Connection admin(server.port());
  RawConnection a(server.port());
  RawConnection b(server.port());
  CHECK(mismatches(admin, {{"PING", "-NOAUTH..."}, {"AUTH admin", "OK"}}) == "");
  CHECK(mismatches(a, {{"AUTH a it's", "OK"}, {"GET k", "nil"}}) == "");
  CHECK(b("AUTH b x") == "OK");

  write_file(path, "user a on +ping\nuser c on +nothing\n");
  CHECK_THAT(admin("ACL LOAD"), Has("users.acl:2: rule 2 of user c, +nothing: Unknown command"));
  CHECK(a("GET k") == "nil");
  write_file(path, "user a on +ping\n");
  CHECK(admin("ACL LOAD") == "OK");
  CHECK(mismatches(a, {{"GET k", "-NOPERM..."}, {"PING", "PONG"}}) == "");
  CHECK(b.read_until_closed() == "");

  admin("ACL SETUSER c on >pw %R~\"* (+get ~b)");
  const std::string listed = admin("ACL LIST");
  std::filesystem::remove(path);
  CHECK(mismatches(admin, {{"ACL SAVE", "OK"},
                           {"ACL DELUSER c", ":1"},
                           {"ACL LOAD", "OK"},
                           {"ACL LIST", listed},
                           {"CONFIG REWRITE", "OK"}}) == "");
  using std::filesystem::perms;
  CHECK(std::filesystem::status(path).permissions() == (perms::owner_read | perms::owner_write));
  CHECK_THAT(read_file(dir.file("dewar.conf")), !Has("user "));
}

TEST_CASE("a mistake in a user or a renaming is reported with its line, and with no password") {
  const TempDir dir;
  dir.write("bad.acl", "\nalice on >hunter2\n");
  dir.write("wide.acl", std::string("\xFF\xFEu\0s\0", 6));
  const std::pair<const char*, const char*> cases[] = {
      {"\nuser a on hunter2", "dewar.conf:2: rule 2 of user a: Syntax error"},
      {"user a (>hunter2)", "rule 1 of user a: Syntax error"},
      {"user a <hunter2", "does not exist"},
      {"user a on (+get", "rule 2 of user a: Unmatched parenthesis"},
      {"user a\nuser a", "dewar.conf:2: Duplicate user 'a'"},
      {"user a\naclfile bad.acl", "dewar.conf:1: a user cannot be defined here while aclfile"},
      {"aclfile bad.acl", "bad.acl:2: a line must be the word user"},
      {"aclfile wide.acl", "save it as UTF-8"},
      {"aclfile absent.acl", "cannot read absent.acl"},
      {"rename-command nothing hunter2",
       "dewar.conf:1: rename-command: there is no command nothing"},
      {"rename-command get SET", "another command has the new name"},
      {"requirepass hunter2\nuser default on nopass", "requirepass has no effect"},
  };
  for (const auto& test : cases) {
    CHECK_THAT(check_config(dir, test.first), Has(test.second) && !Has("hunter2"));
  }
}

TEST_CASE("a renamed command answers to its new name alone, and rules know it by its old one") {
  const TempDir dir;
  dir.write(
      "dewar.conf",
      "rename-command FLUSHDB \"\"\nrename-command CONFIG Settings\nrename-command get fetch\n"
      "rename-command select db\nuser u on nopass ~* +@all -get\n");
  const ConfiguredServer server(dir);
  Connection c(server.port());
  CHECK(mismatches(
            c, {{"FLUSHDB", "-ERR unknown command 'FLUSHDB'..."},
                {"''", "-ERR unknown command..."},
                {"EVAL \"return redis.pcall('flushdb')\" 0", "-ERR Unknown Redis command..."},
                {"COMMAND LIST FILTERBY PATTERN flush*", "[flushall]"},
                {"CONFIG GET timeout", "-ERR unknown command 'CONFIG'..."},
                {"SETTINGS GET timeout", "[timeout, 0]"},
                {"MULTI", "OK"},
                {"DB 1", "QUEUED"},
                {"SET k v", "QUEUED"},
                {"EXEC", "[OK, OK]"},
                {"GET k", "-ERR unknown command 'GET'..."},
                {"FETCH k", "v"},
                {"AUTH u x", "OK"},
                {"FETCH k", "-NOPERM User u has no permissions to run the 'get' command"}}) == "");
  CHECK_THAT(c("COMMAND"), !Has("fetch") && !Has("flushdb"));
}

}  // namespace
}  // namespace dewar::test
