// The command table, connections, and the path of a request.
#include "server/base/text.h"
#include "server/commands/families.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

using namespace dewar::server;

TEST_CASE("every row of the command table is complete, consistent and found by its name") {
  const CommandTable table(command_families());
  std::string faults;
  for (const Command& command : table.all()) {
    const auto expect = [&](bool holds, const char* what) {
      if (!holds) faults.append(command.name).append(": ").append(what).append("\n");
    };
    expect(table.find(to_upper(command.name)) == &command, "not found");
    expect(command.name == to_lower(command.name), "not lower case");
    expect(command.handler != nullptr || !command.accepts(1), "no handler");
    expect(command.handler != nullptr || !command.children.empty(), "no subcommands");
    expect(!command.summary.empty(), "no summary");
    expect(!command.has(kWrite) || !command.has(kReadOnly | kNoKeyspace), "writes and does not");
    const KeyPositions& keys = command.keys;
    expect(command.shortcut == nullptr || (keys.first == 1 && keys.last == 1),
           "a shortcut, and not one key");
    expect(keys.first == 0 || keys.step > 0, "no step between keys");
    expect(keys.first == 0 || keys.first != keys.last || keys.first < std::abs(command.arity),
           "its one key may be absent");
  }
  INFO(faults);
  CHECK(faults.empty());
  CHECK(table.find("") == nullptr);
  CHECK(table.find("client|nope") == nullptr);
}

TEST_CASE("connection commands answer as Redis does") {
  TestServer server;
  RawConnection c(server.port());
  CHECK(mismatches(
            c, {
                   {"pInG", "PONG"},
                   {"PING hi", "hi"},
                   {"PING a b", "-ERR wrong number of arguments for 'ping' command"},
                   {"ECHO", "-ERR wrong number of arguments for 'echo' command"},
                   {"NOPE a b", "-ERR unknown command 'NOPE', with args beginning with: 'a' 'b' "},
                   {"CLIENT MAINT_NOTIFICATIONS on",
                    "-ERR unknown subcommand 'MAINT_NOTIFICATIONS'. Try CLIENT HELP."},
                   {"CLIENT ID 1", "-ERR wrong number of arguments for 'client|id' command"},
                   {"CLIENT HELP", "[CLIENT <subcommand>..."},
                   {"SELECT 16", "-ERR DB index is out of range"},
                   {"SELECT 3", "OK"},
                   {"SET k v", "OK"},
                   {"CLIENT GETNAME", "nil"},
                   {"CLIENT SETNAME 'a b'", "-ERR Client names cannot contain spaces..."},
                   {"HELLO 4", "-NOPROTO unsupported protocol version"},
                   {"HELLO 3 SETNAME me", "{server: redis, version: 7.4.0, proto: :3, id: :..."},
                   {"CLIENT GETNAME", "me"},
                   {"CLIENT SETINFO LIB-NAME lib", "OK"},
                   {"CLIENT INFO", "=txt:id=..."},
                   {"RESET", "RESET"},
                   {"GET k", "nil"},
                   {"CLIENT GETNAME", "nil"},
                   {"HELLO", "[server, redis, version, 7.4.0, proto, :2, id, :..."},
               }) == "");
  CHECK(std::abs(c.call("TIME").items.at(0).integer() - std::time(nullptr)) < 600);
  c.send_bytes("QUIT\r\nPING\r\n");
  CHECK(c.read_until_closed() == "+OK\r\n");
}

TEST_CASE("CLIENT REPLY drops replies and still runs the commands") {
  TestServer server;
  RawConnection c(server.port());
  c.send_bytes(
      "CLIENT REPLY OFF\r\nINCR n\r\nNOPE\r\nCLIENT REPLY ON\r\n"
      "CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\nQUIT\r\n");
  CHECK(c.read_until_closed() == "+OK\r\n:3\r\n+OK\r\n");
}

TEST_CASE("CLIENT LIST and CLIENT KILL reach other workers' connections", "[threads]") {
  TestServer server;
  RawConnection c(server.port());
  RawConnection victim(server.port());
  const std::string id = victim.call("CLIENT ID").text;
  CHECK(victim("CLIENT SETNAME victim") == "OK");
  CHECK_THAT(c({"CLIENT", "LIST", "ID", id}), Has("name=victim") && Has("cmd=client|setname"));
  CHECK(c("CLIENT LIST TYPE pubsub").empty());
  CHECK(c("CLIENT KILL 127.0.0.1:1") == "-ERR No such client");
  CHECK(c({"CLIENT", "KILL", "ID", id}) == ":1");
  CHECK(c({"CLIENT", "LIST", "ID", id}).empty());
  CHECK(victim.read_until_closed().empty());
  CHECK(c("CLIENT KILL TYPE normal SKIPME no") == ":1");
  CHECK(c.read_until_closed().empty());
}

TEST_CASE("CLIENT PAUSE WRITE holds writes, and what follows them, until it ends", "[threads]") {
  TestServer server;
  Connection admin(server.port());
  RawConnection writer(server.port());
  CHECK(admin("CLIENT PAUSE 600000 WRITE") == "OK");
  writer.send_bytes("GET k\r\nSET k v\r\nGET k\r\n");
  CHECK(writer.read() == "nil");
  REQUIRE(eventually([&] { return admin.info("blocked_clients") == "1"; }));
  CHECK(admin("GET k") == "nil");
  CHECK(admin("CLIENT UNPAUSE") == "OK");
  CHECK(writer.read() == "OK");
  CHECK(writer.read() == "v");
  CHECK(admin("CLIENT PAUSE 20") == "OK");
  CHECK(admin("PING") == "PONG");
}

TEST_CASE("MONITOR shows other connections' commands as quoted text", "[threads]") {
  TestServer server;
  RawConnection monitor(server.port());
  Connection c(server.port());
  CHECK(monitor("MONITOR") == "OK");
  c({"SET", "k", "a\r\n\"\xff"});
  c("EVAL \"return redis.call('get', 'k')\" 0");
  CHECK_THAT(monitor.read(), Has(" [0 127.0.0.1:") && EndsWith(R"("SET" "k" "a\r\n\"\xff")"));
  CHECK_THAT(monitor.read(), Has("\"EVAL\""));
  CHECK_THAT(monitor.read(), EndsWith(R"([0 lua] "get" "k")"));
}

TEST_CASE("calls, failures, refusals and changes are counted for each command") {
  TestServer server;
  Connection c(server.port());
  for (const char* line : {"SET k v", "INCR k", "INCR", "INCR n"}) c(line);
  CHECK_THAT(c.info("cmdstat_incr"),
             StartsWith("calls=2,") && EndsWith("rejected_calls=1,failed_calls=1"));
  CHECK(c.info("errorstat_ERR") == "count=2");
  for (const char* line : {"RPUSH a x", "LMOVE a b LEFT LEFT"}) c(line);
  CHECK(c.info("rdb_changes_since_last_save") == "4");
  CHECK(c("CONFIG RESETSTAT") == "OK");
  CHECK(c.info("cmdstat_incr").empty());
}

TEST_CASE("clients on every worker get BUSY from a long script, and can kill it", "[threads]") {
  TestServer server({"--threads", GENERATE("1", "3"), "--pool-sync", GENERATE("no", "always"),
                     "--busy-reply-threshold", "10"});
  RawConnection runner(server.port());
  RawConnection early(server.port());
  runner.send_bytes("SET k v\r\nEVAL 'while true do end' 0\r\nGET k\r\n");
  REQUIRE(eventually([&] { return early("GET k").starts_with("-BUSY"); }));
  for (int i = 0; i < 3; ++i) CHECK_THAT(Connection(server.port())("PING"), StartsWith("-BUSY"));
  CHECK(early("SCRIPT KILL") == "OK");
  CHECK(runner.read() == "OK");
  CHECK_THAT(runner.read(), Has("killed"));
  CHECK(runner.read() == "v");
  CHECK(early("GET k") == "v");
}

}  // namespace
}  // namespace dewar::test
