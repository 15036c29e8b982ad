#include <cstdlib>
#include <map>

#include "tests/client/helpers.h"
#include "tests/support/other_server.h"

namespace dewar::client {
namespace {

using test::other_server_programs;
using test::OtherServer;

std::string url_of(int port, const std::string& credentials = "") {
  return "redis://" + credentials + "127.0.0.1:" + std::to_string(port);
}

test::Outcome run_import(const std::string& from, const std::string& to,
                         const Words& environment = {}) {
  return test::run({test::build_path("dewar"), "import", "--from", from, "--to", to}, environment);
}

void fill_with_every_type(int port) {
  Connection c(options_for(port));
  for (const unsigned database : {0, 15}) {
    c.select(database);
    std::vector<Command> commands{
        {"RPUSH", "list"}, {"SADD", "set"}, {"HSET", "hash"}, {"ZADD", "zset"}};
    for (int i = 0; i < 1500; ++i) {
      const std::string member = seeded_bytes(i % 90, i);
      commands[0].add(member);
      commands[1].add(member);
      commands[2].add(member).add(i);
      commands[3].add(i / 7.0).add(member);
    }
    for (int i = 0; i < 300; ++i) commands.emplace_back("SET", i, database, "EX", 10'000 + i);
    commands.insert(commands.end(), {{"SET", seeded_bytes(40, 1), seeded_bytes(300'000, 2)},
                                     {"SET", "", ""},
                                     {"SET", "compressible", std::string(5000, 'z')},
                                     {"SADD", "integers", 1, -2, 1LL << 40},
                                     {"RPUSH", "short list", "a", 7, "a"},
                                     {"HSET", "short hash", "f", "v"},
                                     {"ZADD", "extremes", "-inf", "a", "1e-300", "b", "inf", "c"},
                                     {"PFADD", "sketch", "a", "b"},
                                     {"EXPIRE", "list", 5000},
                                     {"EXPIRE", "short hash", 6000}});
    for (const Reply& reply : c.pipeline(commands)) {
      if (reply.is_error()) throw ServerError(reply.error());
    }
    // A server that is too old for these refuses them.
    commands = {{"HEXPIRE", "short hash", 7000, "FIELDS", 1, "f"}};
    for (int i = 0; i < 1500; i += 3)
      commands.emplace_back("HEXPIRE", "hash", 8000 + i, "FIELDS", 1, seeded_bytes(i % 90, i));
    static_cast<void>(c.pipeline(commands));
  }
}

// Every key's type, deadline and value, in a form that is the same on any server.
std::map<std::string, Words> everything_in(int port) {
  std::map<std::string, Words> all;
  test::Connection c(port);
  for (const std::string database : {"0", "1", "15"}) {
    c({"SELECT", database});
    for (const std::string& key : c.call("KEYS *").texts()) {
      const std::string type = c({"TYPE", key});
      Words value;
      if (type == "string") value = {c({"GET", key})};
      if (type == "list") value = c.call({"LRANGE", key, "0", "-1"}).texts();
      if (type == "set") value = c.call({"SMEMBERS", key}).sorted_texts();
      if (type == "hash" || type == "zset") {
        const Words pairs = (type == "hash" ? c.call({"HGETALL", key})
                                            : c.call({"ZRANGE", key, "0", "-1", "WITHSCORES"}))
                                .texts();
        for (std::size_t i = 0; i < pairs.size(); i += 2) {
          const double score = std::strtod(pairs[i + 1].c_str(), nullptr);
          const std::string bits(reinterpret_cast<const char*>(&score), sizeof score);
          value.push_back(pairs[i] + "=" + (type == "hash" ? pairs[i + 1] : bits));
          if (type != "hash") continue;
          const std::string deadline = c({"HPEXPIRETIME", key, "FIELDS", "1", pairs[i]});
          if (deadline != "[:-1]" && deadline[0] != '-') value.back() += deadline;
        }
        std::sort(value.begin(), value.end());
      }
      value.insert(value.end(), {type, c({"PEXPIRETIME", key})});
      all[(database + " ").append(key)] = value;
    }
  }
  return all;
}

}  // namespace

TEST_CASE("import copies every type, database and deadline into Dewar and back out", "[peer]") {
  const std::string program = GENERATE(from_range(other_server_programs()));
  const Words flags =
      GENERATE(Words{}, Words{"--rename-command", "DUMP", "", "--rename-command", "RESTORE", ""});
  INFO(program << (flags.empty() ? "" : " without DUMP and RESTORE"));
  const OtherServer source(program, flags);
  const OtherServer back(program, flags);
  const TestServer dewar;
  fill_with_every_type(source.port());
  test::Connection(dewar.port())("SET hash 'in the way' EX 100");
  test::Connection(back.port())("RPUSH list 'in the way'");
  const auto expected = everything_in(source.port());

  for (const auto& [from, to] :
       {std::pair(source.port(), dewar.port()), {dewar.port(), back.port()}}) {
    const test::Outcome outcome = run_import(url_of(from), url_of(to));
    CHECK(outcome.exit_code == 0);
    CHECK_THAT(outcome.output, Has("100%") && Has("Copied 624 keys, skipped 0"));
    CHECK((everything_in(to) == expected));
  }
}

TEST_CASE("import copies a stream with its groups into Dewar and back out") {
  const std::string program = GENERATE(from_range(other_server_programs()));
  const OtherServer source(program);
  const OtherServer back(program);
  const TestServer dewar;
  test::Connection from(source.port());
  from("XGROUP CREATE s g 0 MKSTREAM");
  from("EVAL \"for i = 1, 3000 do redis.call('xadd', 's', '*', 'n', i) end\" 0");
  from("XREADGROUP GROUP g alice COUNT 1000 STREAMS s >");
  const auto contents = [](int port) {
    test::Connection c(port);
    return Words{c("XRANGE s - +"), c("XPENDING s g"), c("XINFO GROUPS s")};
  };
  for (const auto& [here, there] :
       {std::pair(source.port(), dewar.port()), {dewar.port(), back.port()}}) {
    CHECK(run_import(url_of(here), url_of(there)).exit_code == 0);
    CHECK((contents(there) == contents(source.port())));
  }
}

TEST_CASE("import lists what it cannot copy, and copies the rest") {
  const OtherServer source(GENERATE(from_range(other_server_programs())), {"--databases", "32"});
  const TestServer dewar({"--pool-size", "4mb"});
  test::Connection from(source.port());
  from("SET fine 1");
  from({"XADD", "events\r\n\x1b[2J", "*", "f", seeded_bytes(5 << 20, 2)});
  from({"SET", std::string(70'000, 'k'), "v"});
  from({"SET", "huge", seeded_bytes(5 << 20, 1)});
  from("HSET session a 1 b 2");
  from({"FUNCTION", "LOAD",
        "#!lua name=lib\nredis.register_function('f', function() return 7 end)"});
  from("SELECT 20");
  from("SET far 1");

  const test::Outcome outcome = run_import(url_of(source.port()), url_of(dewar.port()));
  CHECK(outcome.exit_code == 3);
  for (const char* line :
       {R"(skipped db0 "events\x0d\x0a\x1b[2J": the target cannot take this stream)",
        "skipped db0 \"kkkk", "skipped db0 \"huge\"", "skipped db20, with 1 key"}) {
    CHECK_THAT(outcome.output, Has(line));
  }
  CHECK_THAT(outcome.output, Has("Copied 2 keys, skipped 4"));
  test::Connection to(dewar.port());
  CHECK(to("GET fine") == "1");
  CHECK(to("DBSIZE") == ":2");
  CHECK(to("FCALL f 0") == ":7");
}

TEST_CASE("import leaves out a hash with field TTLs if the target would keep its fields for ever") {
  const TestServer source;
  const TestServer target(
      {"--rename-command", "RESTORE", "", "--rename-command", "HPEXPIRETIME", ""});
  test::Connection from(source.port());
  from("HSETEX session EX 1000 FIELDS 1 a 1");
  from("HSET plain a 1");
  const test::Outcome outcome = run_import(url_of(source.port()), url_of(target.port()));
  CHECK(outcome.exit_code == 3);
  CHECK_THAT(outcome.output, Has("skipped db0 \"session\": its fields have TTLs"));
  CHECK(test::Connection(target.port())("KEYS *") == "[plain]");
}

TEST_CASE("import says when the target has evicted keys to make room") {
  const TestServer source;
  const TestServer target({"--pool-size", "4mb"});
  test::Connection from(source.port());
  for (int i = 0; i < 400; ++i) from({"SET", std::to_string(i), seeded_bytes(16'000, i)});
  const test::Outcome outcome = run_import(url_of(source.port()), url_of(target.port()));
  CHECK(outcome.exit_code == 3);
  CHECK_THAT(outcome.output, Has("The target evicted"));
}

TEST_CASE("import copies one database when the URL names it, and never a server onto itself") {
  const TestServer server;
  const std::string url = url_of(server.port());
  test::Connection c(server.port());
  c("SET k v");
  CHECK_THAT(run_import(url, url).output, Has("the same server"));
  CHECK(run_import(url, url + "/1").exit_code == 2);
  CHECK(run_import(url + "/0", url + "/1").exit_code == 0);
  c("SELECT 1");
  CHECK(c("GET k") == "v");
}

TEST_CASE("import never prints a password") {
  const TestServer source({"--requirepass", "secret/1"});
  const OtherServer without_auth("redis-server", {"--rename-command", "AUTH", ""});
  const TestServer target({"--requirepass", "secret2"});
  const test::ReservedPort closed;
  const std::string from = url_of(source.port(), ":secret%2F1@");
  const std::string to = url_of(target.port(), "default:secret2@");
  const std::string port = closed.text();
  const std::vector<std::pair<Words, std::string>> cases{
      {{"--from", from, "--to", to}, "Copied 0 keys"},
      {{"--from", url_of(source.port(), ":secret3@"), "--to", to}, "WRONGPASS"},
      {{"--from", url_of(source.port()), "--to", to}, "NOAUTH"},
      {{"--from", url_of(without_auth.port(), ":secret@"), "--to", to}, "refused AUTH"},
      {{"--from", from, "--to", url_of(closed.number(), ":secret@")}, "cannot connect"},
      {{"--from", from + "x", "--to", to}, "bad URL"},
      {{"--from", from, "--from", from, "--to", to}, "--from"},
      {{"--from", from, "--to", to, "--port", port}, "both name the target"},
      {{"--from", from, "--port", to}, "--port must be"},
      {{"--from", from, "--port", port, "--host", to}, "not a URL"},
      {{"--form=" + from, "--to", to}, "unknown option --form"},
      {{from, "--to", to}, "unexpected argument"}};
  for (const auto& [arguments, message] : cases) {
    Words argv{test::build_path("dewar"), "import"};
    argv.insert(argv.end(), arguments.begin(), arguments.end());
    CHECK_THAT(test::run(argv).output, Has(message) && !Has("secret"));
  }
  CHECK(run_import(url_of(source.port()), url_of(target.port()),
                   {"DEWAR_FROM_PASSWORD=secret/1", "DEWAR_PASSWORD=secret2"})
            .exit_code == 0);
}

}  // namespace dewar::client
