// Every command's categories and key flags, and what rules make of them, are a real Redis's.
#include <algorithm>
#include <map>
#include <random>

#include "tests/server/support/tools.h"
#include "tests/support/other_server.h"

namespace dewar::test {
namespace {

// The fields of COMMAND INFO.
constexpr std::size_t kArityField = 1;
constexpr std::size_t kFlagsField = 2;
constexpr std::size_t kCategoriesField = 6;
constexpr std::size_t kKeySpecsField = 8;
constexpr std::size_t kSubcommandsField = 9;

std::map<std::string, Reply> commands_of(Connection& server) {
  std::map<std::string, Reply> commands;
  for (const Reply& command : server.call("COMMAND").items) {
    commands[command.items[0].text] = command;
    for (const Reply& child : command.items[kSubcommandsField].items) {
      commands[child.items[0].text] = child;
    }
  }
  return commands;
}

Words prefixed(Words start, const Words& rest) {
  start.insert(start.end(), rest.begin(), rest.end());
  return start;
}

struct BothServers {
  explicit BothServers(const std::string& program) : other(program) {}

  // The commands that both have, with Dewar's description of each.
  std::map<std::string, Reply> shared_commands() {
    std::map<std::string, Reply> commands = commands_of(dewar);
    std::erase_if(commands, [this](const auto& entry) { return !theirs.contains(entry.first); });
    // Later versions describe these in other ways.
    if (redis("INFO server").find("redis_version:7.0.") != std::string::npos) {
      for (const char* name :
           {"wait", "sinterstore", "command|getkeys", "command|getkeysandflags"}) {
        commands.erase(name);
      }
    }
    REQUIRE(commands.size() > 250);
    return commands;
  }

  // Whether the other server takes the request for a well-formed one.
  bool is_comparable(const Words& request) {
    const std::string keys = redis(prefixed({"COMMAND", "GETKEYS"}, request));
    return !keys.starts_with("-ERR Invalid") && !keys.starts_with("-ERR wrong number");
  }

  TestServer own;
  OtherServer other;
  Connection dewar{own.port()};
  Connection redis{other.port()};
  std::map<std::string, Reply> theirs = commands_of(redis);
};

// Requests of each length that the command takes, and those whose options decide about keys. A "2"
// serves as a key and as a count of keys.
std::vector<Words> sample_requests(const std::map<std::string, Reply>& commands) {
  std::vector<Words> requests;
  for (const char* line : {"SET a v GET", "SET a get EX 1", "BITFIELD a GET u8 0 OVERFLOW SAT",
                           "BITFIELD a SET u8 0 1", "SORT a BY x STORE b", "COPY a b DB 1",
                           "DELEX a IFEQ v", "MSETEX 2 a v b v", "GEORADIUS a 0 0 1 m STORE b",
                           "ZUNIONSTORE a 2 b c", "LMPOP 2 a b LEFT"}) {
    requests.push_back(split_words(line));
  }
  for (const auto& [name, info] : commands) {
    if (name == "msetex") continue;  // Redis finds keys even in one that lacks values
    const std::size_t bar = name.find('|');
    const long long arity = info.items[kArityField].integer();
    for (long long size = std::abs(arity); size <= (arity > 0 ? arity : 3 - arity); ++size) {
      Words request{name.substr(0, bar)};
      if (bar != std::string::npos) request.push_back(name.substr(bar + 1));
      request.resize(size, "2");
      requests.push_back(request);
    }
  }
  return requests;
}

TEST_CASE("each command is in Redis's categories", "[peer]") {
  if (!have_tool("redis-server")) return;
  BothServers servers(GENERATE(from_range(other_server_programs())));
  for (const auto& [name, info] : servers.shared_commands()) {
    CAPTURE(name);
    CHECK(info.items[kCategoriesField].texts() ==
          servers.theirs[name].items[kCategoriesField].texts());
  }
  CHECK(servers.dewar.call("ACL CAT list").sorted_texts() ==
        servers.redis.call("ACL CAT list").sorted_texts());
}

TEST_CASE("a rule may name any command of Redis 7, so its users carry over") {
  if (!have_tool("redis-server")) return;
  BothServers servers("redis-server");
  for (const auto& entry : servers.theirs) {
    // Redis 8 comes with a module, for vector sets.
    if (std::ranges::count(entry.second.items[kFlagsField].texts(), "module") != 0) continue;
    CHECK(servers.dewar({"ACL", "SETUSER", "u", "+" + entry.first, "-" + entry.first}) == "OK");
  }
}

TEST_CASE("each key of each command has Redis's flags", "[peer]") {
  if (!have_tool("redis-server")) return;
  BothServers servers(GENERATE(from_range(other_server_programs())));
  int compared = 0;
  for (const Words& request : sample_requests(servers.shared_commands())) {
    if (!servers.is_comparable(request)) continue;
    const Words question = prefixed({"COMMAND", "GETKEYSANDFLAGS"}, request);
    const std::string expected = servers.redis(question);
    CAPTURE(request);
    CHECK(servers.dewar(question) == expected);
    compared += expected.starts_with('[') ? 1 : 0;
  }
  CHECK(compared > 300);
}

TEST_CASE("keys that follow a count are specified as in Redis", "[peer]") {
  if (!have_tool("redis-server")) return;
  BothServers servers(GENERATE(from_range(other_server_programs())));
  int compared = 0;
  for (const auto& [name, info] : servers.shared_commands()) {
    const std::vector<Reply>& ours = info.items[kKeySpecsField].items;
    const std::vector<Reply>& theirs = servers.theirs[name].items[kKeySpecsField].items;
    if (theirs.empty() || theirs.back().render().find("keynum") == std::string::npos) continue;
    CAPTURE(name);
    REQUIRE(ours.size() == theirs.size());
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const std::string expected = theirs[i].render();
      CHECK_THAT(ours[i].render(), EndsWith(expected.substr(expected.find("begin_search"))));
    }
    ++compared;
  }
  CHECK(compared >= 18);
}

TEST_CASE("random rules allow the same requests as in Redis", "[peer]") {
  if (!have_tool("redis-server")) return;
  BothServers servers(GENERATE(from_range(other_server_programs())));
  const Words rules = split_words(
      "+@read +@write +@string -@string +@fast -@fast +@slow -@dangerous +@keyspace +@pubsub "
      "+@scripting +client -client|id +config|get +select|2 -set +sort %R~2 %W~2 ~a %R~b %W~[ac] "
      "resetkeys &2 resetchannels '(+@all %R~*)' '(+@write ~b ~c)' clearselectors");
  const std::vector<Words> requests = sample_requests(servers.shared_commands());
  std::mt19937 random(1);
  std::map<bool, int> verdicts;
  for (int round = 0; round < 40; ++round) {
    Words change{"ACL", "SETUSER", "u", "reset"};
    for (int i = 0; i < 12; ++i) change.push_back(rules[random() % rules.size()]);
    REQUIRE(servers.dewar(change) == "OK");
    REQUIRE(servers.redis(change) == "OK");
    for (int i = 0; i < 50; ++i) {
      const Words& request = requests[random() % requests.size()];
      if (!servers.is_comparable(request)) continue;
      const Words question = prefixed({"ACL", "DRYRUN", "u"}, request);
      const bool allowed = servers.redis(question) == "OK";
      CAPTURE(change, request);
      CHECK((servers.dewar(question) == "OK") == allowed);
      ++verdicts[allowed];
    }
  }
  CHECK(std::min(verdicts[true], verdicts[false]) > 200);
}

}  // namespace
}  // namespace dewar::test
