#include <sys/stat.h>

#include <thread>

#include "server/admin/syntax.h"
#include "server/commands/families.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

TEST_CASE("CONFIG SET changes all of its settings or none, and no path") {
  const TestServer server;
  Connection c(server.port());
  CHECK(
      mismatches(c, {
                        {"CONFIG SET TIMEOUT 100 dram-size 1mb", "OK"},
                        {"CONFIG GET timeout DRAM-* timeou?", "[dram-size, 1048576, timeout, 100]"},
                        {"CONFIG SET timeout 5 dram-size x",
                         "-ERR CONFIG SET failed (possibly related to argument 'dram-size') - "
                         "argument must be a memory value"},
                        {"CONFIG SET timeout 5 nonsense 1",
                         "-ERR Unknown option or number of arguments for CONFIG SET - 'nonsense'"},
                        {"CONFIG SET timeout 5 maxclients", "-ERR syntax error"},
                        {"CONFIG GET timeout nonsense", "[timeout, 100]"},
                        {"CONFIG SET lua-time-limit 1 busy-reply-threshold 2",
                         "-ERR CONFIG SET failed (possibly related to argument "
                         "'busy-reply-threshold') - duplicate parameter"},
                        {"CONFIG SET hash-max-ziplist-value 1kb save '60 1'", "OK"},
                        {"CONFIG GET hash-max-listpack-value save",
                         "[hash-max-listpack-value, 1024, save, 60 1]"},
                        {"CONFIG SET appendonly yes",
                         "-ERR CONFIG SET failed (possibly related to argument 'appendonly') - "
                         "it follows pool-sync..."},
                        {"CONFIG GET appendonly databases", "[appendonly, no, databases, 16]"},
                        {"CONFIG REWRITE", "-ERR The server is running without a config file"},
                    }) == "");
  for (const char* path : {"dir", "pool-path", "logfile", "pidfile", "unixsocket", "tls-key-file",
                           "dbfilename", "include"}) {
    CHECK_THAT(c({"CONFIG", "SET", path, server.dir().file("x")}),
               Has("immutable") || Has("Unknown option"));
  }
}

TEST_CASE("maxmemory, its policy and dram-size apply at run time") {
  const TestServer server;
  Connection c(server.port());
  const std::string value(1000, 'v');
  REQUIRE(c("CONFIG SET maxmemory 2mb maxmemory-policy noeviction") == "OK");
  int stored = 0;
  while (stored < 4000 && c({"SET", std::to_string(stored), value}) == "OK") ++stored;
  CHECK_THAT(c({"SET", "one more", value}), StartsWith("-OOM"));
  CHECK(c.call("DBSIZE").integer() == stored);

  REQUIRE(c("CONFIG SET maxmemory 1mb maxmemory-policy allkeys-lfu") == "OK");
  CHECK(eventually([&] { return c.info_number("used_memory") <= 1 << 20; }));
  CHECK(c.info_number("evicted_keys") > 0);
  CHECK(c.info("maxmemory_policy") == "allkeys-lfu");

  REQUIRE(c("SET hot v") == "OK");
  CHECK(eventually([&] { return c("GET hot") == "v" && c.info_number("dram_keys") > 0; }));
  REQUIRE(c("CONFIG SET dram-size 0") == "OK");
  CHECK(eventually([&] { return c.info_number("dram_keys") == 0; }));
}

TEST_CASE("CONFIG SET from several workers loses no change", "[threads]") {
  const TestServer server;
  const auto count_up = [&](const char* name) {
    Connection c(server.port());
    for (int i = 1001; i <= 1100; ++i) {
      c({"CONFIG", "SET", name, std::to_string(i)});
      c(i % 2 == 0 ? "INFO" : "CONFIG RESETSTAT");
    }
  };
  std::thread other(count_up, "timeout");
  count_up("maxclients");
  other.join();
  CHECK(Connection(server.port())("CONFIG GET maxclients timeout") ==
        "[maxclients, 1100, timeout, 1100]");
}

TEST_CASE(
    "CONFIG REWRITE keeps the file's comments and mode, and pins nothing that was worked out") {
  const TempDir dir;
  const ReservedPort port;
  const std::string head =
      "# Mine\ndir " + dir.path() + "/.\nport " + port.text() + "\nmaxmemory 8mb\n";
  const std::string path = dir.write("a.conf", head + "timeout 1000\n");
  chmod(path.c_str(), 0640);
  Process server({build_path("dewar-server"), path});
  REQUIRE(eventually([&] { return port.accepts_connections() || !server.running(); }));
  Connection c(port.number());
  CHECK(c({"CONFIG", "SET", "timeout", "2000", "requirepass", "a\ndir /"}) == "OK");
  CHECK(c("CONFIG REWRITE") == "OK");
  CHECK(read_file(path) == head + "timeout 2000\nrequirepass \"a\\ndir /\"\n");
  struct stat file {};
  REQUIRE(stat(path.c_str(), &file) == 0);
  CHECK((file.st_mode & 0777) == 0640);
  CHECK(dir.names() == Words{"a.conf", "dewar.pool"});
}

TEST_CASE("SAVE and BGSAVE sync the pool", "[threads]") {
  TestServer server({"--threads", "1"});
  Connection c(server.port());
  c("SET k v");
  CHECK(c.info("rdb_changes_since_last_save") == "1");
  c.send("SAVE");
  c.send("PING");
  CHECK(c.read() == "OK");
  CHECK(c.read() == "PONG");
  CHECK(c.info("rdb_saves") == "1");
  CHECK(c.info("rdb_changes_since_last_save") == "0");
  CHECK(c("BGSAVE") == "Background saving started");
  CHECK(eventually([&] { return c.info("rdb_saves") == "2"; }));
  CHECK(c.call("LASTSAVE").integer() == c.info_number("rdb_last_save_time"));
  Connection(server.port()).send("SAVE");  // and leaves

  server.restart({"--pool-path", ""});
  CHECK_THAT(Connection(server.port())("SAVE"), Has("nowhere to save"));
}

TEST_CASE("a blocking command enters the slow log once, when its wait ends") {
  TestServer server({"--slowlog-log-slower-than", "0"});
  Connection c(server.port());
  Connection popper(server.port());
  const auto logged = [&c](const std::string& key) {
    const std::vector<Reply> entries = c.call("SLOWLOG GET -1").items;
    return std::count_if(entries.begin(), entries.end(), [&](const Reply& entry) {
      return entry.items.at(3).render().starts_with("[BLPOP, " + key);
    });
  };
  c("CONFIG SET slowlog-max-len 100000");
  const std::string unblock = "CLIENT UNBLOCK " + popper.call("CLIENT ID").text;
  for (const std::string key : {"served", "unblocked"}) {
    popper.send({"BLPOP", key, "0"});
    REQUIRE(eventually([&] { return c.info("blocked_clients") == "1"; }));
    CHECK(logged(key) == 0);
    c(key == "served" ? "RPUSH served a" : unblock);
    popper.read();
    CHECK(logged(key) == 1);
  }
  CHECK(popper("BLPOP timed-out 0.001") == "nil");
  CHECK(logged("timed-out") == 1);
}

TEST_CASE("CLIENT KILL MAXAGE closes only the connections of that age or more") {
  TestServer server;
  RawConnection c(server.port());
  RawConnection old(server.port());
  REQUIRE(eventually([&] { return old("CLIENT INFO").find(" age=0 ") == std::string::npos; }));
  CHECK(mismatches(c, {{"CLIENT KILL MAXAGE 0", "-ERR maxage should be greater than 0"},
                       {"CLIENT KILL MAXAGE x", "-ERR maxage is not an integer or out of range"},
                       {"CLIENT KILL MAXAGE 3600", ":0"},
                       {"CLIENT KILL MAXAGE 1", ":1"}}) == "");
  CHECK(old.read_until_closed().empty());
}

TEST_CASE("the dataset's percentage rises with the data, and the fragmentation ratio falls") {
  TestServer server;
  Connection c(server.port());
  const auto percentage = [&c](const std::string& of = "dataset") {
    const Words stats = c.call("MEMORY STATS").texts();
    const auto name = std::find(stats.begin(), stats.end(), of + ".percentage");
    REQUIRE(name != stats.end());
    return std::stod(name[1]);
  };
  c("SET small v");
  const double percentage_before = percentage();
  const double ratio_before = std::stod(c.info("mem_fragmentation_ratio"));
  c({"SET", "large", std::string(8 << 20, 'v')});
  CHECK(percentage() > percentage_before);
  CHECK(percentage() <= 100);
  CHECK(std::stod(c.info("mem_fragmentation_ratio")) < ratio_before);
  CHECK(percentage("peak") == 100);
  c("DEL large");
  CHECK(percentage("peak") < 1);
}

TEST_CASE("SLOWLOG and LATENCY remember what was slow") {
  const TestServer server({"--slowlog-max-len", "2"});
  Connection c(server.port());
  c("CONFIG SET slowlog-log-slower-than 0");
  c("SET a 1");
  c("GET a");
  const Reply entries = c.call("SLOWLOG GET -1");
  REQUIRE(entries.items.size() == 2);
  CHECK(entries.items[0].items.at(3).render() == "[GET, a]");

  c("CONFIG SET slowlog-log-slower-than -1 latency-monitor-threshold 1");
  c("EVAL 'local function now() local t = redis.call(\"TIME\") return t[1] * 1e6 + t[2] end "
    "local start = now() while now() - start < 5000 do end' 0");
  c("CONFIG SET latency-monitor-threshold 0");
  CHECK(c.call("LATENCY HISTORY command").items.at(0).items.at(1).integer() >= 1);
  CHECK(
      mismatches(
          c, {
                 {"SLOWLOG LEN", ":2"},
                 {"SLOWLOG GET -2", "-ERR count should be greater than or equal to -1"},
                 {"SLOWLOG RESET", "OK"},
                 {"SLOWLOG GET", "[]"},
                 {"LATENCY LATEST", "[[command, :..."},
                 {"LATENCY GRAPH command", "command - high ..."},
                 {"LATENCY DOCTOR", "command: spikes ..."},
                 {"LATENCY RESET command nonsense", ":1"},
                 {"LATENCY HISTORY command", "[]"},
                 {"LATENCY GRAPH command", "-ERR No samples available for event 'command'"},
                 {"LATENCY HISTOGRAM get GET nonsense", "[get, [calls, :1, histogram_usec, [:..."},
                 {"LATENCY HISTOGRAM config", "[config|set, [calls, :3, ..."},
             }) == "");
}

TEST_CASE("COMMAND describes the table, and what is missing says so") {
  const TestServer server;
  RawConnection c(server.port());
  CHECK(
      mismatches(
          c, {
                 {"COMMAND INFO GET",
                  "[[get, :2, [readonly, fast], :1, :1, :1, [@read, @string, @fast], [], [[flags, "
                  "[RO, access], begin_search, [type, index, spec, [index, :1]], find_keys, [type, "
                  "range, spec, [lastkey, :0, keystep, :1, limit, :0]]]], []]]"},
                 {"COMMAND INFO nonsense xnack", "[nil, nil]"},
                 {"COMMAND INFO config|get", "[[config|get, :-3, ..."},
                 {"COMMAND DOCS nonsense", "[]"},
                 {"COMMAND LIST FILTERBY PATTERN config|[gs]*", "[config|get, config|set]"},
                 {"COMMAND LIST FILTERBY ACLCAT hyperloglog", "[pfadd, pfcount, pfmerge]"},
                 {"COMMAND LIST FILTERBY MODULE x", "[]"},
                 {"COMMAND LIST x", "-ERR syntax error"},
                 {"COMMAND GETKEYS MSET a 1 b 2", "[a, b]"},
                 {"COMMAND GETKEYS ZUNIONSTORE d 2 a b", "[d, a, b]"},
                 {"COMMAND GETKEYS MOVE a 1", "[a]"},
                 {"COMMAND GETKEYS EVAL x 1 k arg", "[k]"},
                 {"COMMAND GETKEYS EVAL x 0", "[]"},
                 {"COMMAND GETKEYS OBJECT FREQ k", "[k]"},
                 {"COMMAND GETKEYS PING", "-ERR The command has no key arguments"},
                 {"COMMAND GETKEYS GET", "-ERR Invalid number of arguments specified for command"},
                 {"COMMAND GETKEYSANDFLAGS GET k", "[[k, [RO, access]]]"},
                 {"MODULE LIST", "[]"},
                 {"MODULE UNLOAD m", "-ERR MODULE is not supported: Dewar has no modules"},
                 {"CLUSTER SLOTS", "-ERR This instance has cluster support disabled"},
                 {"ROLE", "[master, :0, []]"},
                 {"WAIT 0 0", ":0"},
                 {"WAIT 1 10", ":0"},
                 {"WAIT 1 -1", "-ERR timeout is negative"},
                 {"SHUTDOWN SAVE NOSAVE", "-ERR syntax error"},
                 {"SHUTDOWN ABORT", "-ERR No shutdown in progress."},
             }) == "");

  // A wrong length anywhere in these would put the replies out of step.
  c("HELLO 3");
  const auto count = static_cast<std::size_t>(c.call("COMMAND COUNT").integer());
  CHECK(c.call("COMMAND").items.size() == count);
  CHECK(c.call("COMMAND DOCS").items.size() == 2 * count);
  CHECK_THAT(c("COMMAND DOCS get"),
             EndsWith("group: string, arguments: [{name: key, type: key, display_text: key}]}}"));
}

TEST_CASE("redis-cli builds its help from COMMAND DOCS") {
  const TestServer server;
  // It asks only when it has a terminal.
  const Outcome help = run(
      {"script", "-qec", "redis-cli -h 127.0.0.1 -p " + std::to_string(server.port()), "/dev/null"},
      {"TERM=dumb", "SHELL=/bin/sh", "REDISCLI_HISTFILE=/dev/null"}, "help bgsave\nquit\n");
  CHECK(help.exit_code == 0);
  CHECK_THAT(help.output, Has("[SCHEDULE]") && Has("Starts a SAVE"));
}

std::string outline(const std::vector<server::SyntaxArgument>& arguments) {
  std::string text;
  for (const server::SyntaxArgument& a : arguments) {
    text += (text.empty() ? "" : " ") + a.token +
            (a.type == "pure-token" ? "" : ":" + std::string(a.type));
    if (!a.arguments.empty()) text += "(" + outline(a.arguments) + ")";
    text += std::string(a.optional ? "?" : "") + (a.multiple ? "+" : "");
  }
  return text;
}

TEST_CASE("a syntax line becomes a tree of arguments") {
  const std::pair<const char*, const char*> cases[] = {
      {"", ""},
      {"key [key ...]", ":key+"},
      {"[section [section ...]]", ":string?+"},
      {"key field value [field value ...]", ":key :block(:string :string)+"},
      {"[NX | XX] [EX seconds | KEEPTTL]", ":oneof(NX XX)? :oneof(EX:string KEEPTTL)?"},
      {"<LEFT | RIGHT> [LIMIT offset count]", ":oneof(LEFT RIGHT) LIMIT:block(:string :string)?"},
      {"[GET pattern [GET pattern ...]]", "GET:string?+"},
      {"ON | OFF", ":oneof(ON OFF)"},
  };
  for (const auto& c : cases) CHECK(outline(server::parse_syntax(c.first)) == c.second);
}

std::size_t fewest_words(const server::SyntaxArgument& argument) {
  if (argument.optional) return 0;
  std::size_t words = argument.type == "oneof" ? SIZE_MAX : 0;
  for (const server::SyntaxArgument& inner : argument.arguments) {
    words = argument.type == "oneof" ? std::min(words, fewest_words(inner))
                                     : words + fewest_words(inner);
  }
  return words + !argument.token.empty() + (argument.type == "key" || argument.type == "string");
}

TEST_CASE("every command has a summary, and a syntax line that agrees with its arity") {
  const server::CommandTable table(server::command_families());
  for (const server::Command& command : table.all()) {
    if (command.has(server::kUnsupported) || !command.children.empty()) continue;
    std::size_t words = command.parent == nullptr ? 1 : 2;
    for (const auto& argument : server::parse_syntax(command.syntax))
      words += fewest_words(argument);
    if (command.name == "client|kill") ++words;  // any one of its optional filters
    INFO(command.name << " " << command.syntax);
    CHECK((command.accepts(words) && !command.summary.empty() && !command.since.empty()));
  }
}

}  // namespace
}  // namespace dewar::test
