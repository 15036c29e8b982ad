#include "dewar/journal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>
#include <thread>

#include "tests/client/helpers.h"

namespace dewar::client {
namespace {

Words keeping_flags() { return {"--maxmemory-policy", "noeviction"}; }
JournalOptions never_drains() { return {.batch_interval = std::chrono::hours(1)}; }

std::string numbered_record(std::size_t number) {
  std::string record = std::to_string(number) + " ";
  record.resize(50 + number * 37 % 201, 'r');
  return record;
}

std::string numbered_lines(std::size_t begin, std::size_t end) {
  std::string lines;
  for (std::size_t i = begin; i < end; ++i) lines += numbered_record(i) + '\n';
  return lines;
}

std::size_t line_count(const std::string& text) {
  return std::count(text.begin(), text.end(), '\n');
}

// Leaves records 0 to count - 1 in Dewar and not in the file.
void die_before_draining(const TestServer& server, const std::string& path, std::size_t count) {
  finishes_within(INT16_MAX, [&] {
    Journal journal(options_for(server.port()), path, never_drains());
    for (std::size_t i = 0; i < count; ++i) journal.append(numbered_record(i));
    _exit(0);
  });
}

}  // namespace

TEST_CASE("a journal refuses a server that may evict, and says what the medium survives") {
  const TempDir dir;
  TestServer server;
  CHECK_THROWS_WITH(Journal(options_for(server.port()), dir.file("log")), Has("maxmemory-policy"));
  CHECK(dir.names().empty());

  const std::vector<std::pair<Words, std::string>> cases{
      {{"--maxmemory-policy", "volatile-lru"}, "survives kill -9, but not a power cut"},
      {{"--maxmemory-policy", "noeviction", "--pool-sync", "always"}, "kill -9 and a power cut"},
      {{"--maxmemory-policy", "noeviction", "--pool-path", ""}, "not known to survive"}};
  for (const auto& [flags, phrase] : cases) {
    server.restart(flags);
    CHECK_THAT(test::run(example_argv("journal", server, {dir.file("log")}), {}, "line").output,
               Has(phrase));
  }
  CHECK(test::read_file(dir.file("log")) == "line\nline\nline\n");
}

TEST_CASE("records from many threads drain in batches and leave nothing in Dewar", "[threads]") {
  const TestServer server(keeping_flags());
  const TempDir dir;
  const std::string path = dir.write("log", "someone's last line");
  std::string expected = "someone's last line\n";
  {
    JournalOptions options = never_drains();
    options.batch_bytes = 8 << 10;
    Journal journal(options_for(server.port()), path, options);
    CHECK_THROWS_AS(journal.append("two\nlines"), std::invalid_argument);
    CHECK_THROWS_AS(journal.append(std::string(70'000, 'x')), std::invalid_argument);
    CHECK_THROWS_WITH(Journal(options_for(server.port()), path), Has("in use"));
    const auto append_many = [&] {
      for (int i = 0; i < 200; ++i) journal.append(numbered_record(0));
    };
    { const std::array threads{std::jthread(append_many), std::jthread(append_many)}; }
    for (int i = 0; i < 400; ++i) expected += numbered_lines(0, 1);
    CHECK(eventually([&] { return journal.stats().batches > 0; }));
    CHECK(journal.stats().batches <= 3);
    CHECK(journal.stats().direct == 0);
  }
  CHECK((test::read_file(path) == expected));
  CHECK(test::Connection(server.port())("DBSIZE") == ":0");
}

TEST_CASE("a journal killed at any system call, recovery included, keeps each record once") {
  const TestServer server(keeping_flags());
  bool finished = false;
  for (int calls = 0; !finished; ++calls) {
    const TempDir dir;
    const std::string path = dir.file("log");
    die_before_draining(server, path, 2);
    finished = finishes_within(calls, [&] {
      Journal journal(options_for(server.port()), path, never_drains());
      for (std::size_t i = 2; i < 5; ++i) {
        journal.append(numbered_record(i));
        if (symlink("-", dir.file("acknowledged" + std::to_string(i)).c_str()) != 0) _exit(1);
        if (i == 3) journal.flush();
      }
    });
    const std::size_t acknowledged = 2 + dir.names().size() - 1;
    Journal(options_for(server.port()), path).append("next");
    const std::string text = test::read_file(path);
    INFO("killed after " << calls << " calls, " << acknowledged << " acknowledged:\n" << text);
    REQUIRE((text == numbered_lines(0, acknowledged) + "next\n" ||
             text == numbered_lines(0, acknowledged + 1) + "next\n"));
  }
}

TEST_CASE("whichever side is killed, the file ends with every acknowledged record, in order") {
  TestServer server(keeping_flags());
  const TempDir dir;
  const Words journal = example_argv("journal", server, {"--echo", dir.file("log")});
  std::mt19937 random(11);
  std::size_t next = 0;
  for (int round = 0; round < 12; ++round) {
    test::Process writer(journal, {}, numbered_lines(next, next + 5000));
    const auto let_it_write = [&] {
      const std::size_t wanted = line_count(writer.output()) + 2 + random() % 300;
      return eventually([&] { return line_count(writer.output()) >= wanted || !writer.running(); });
    };
    REQUIRE(let_it_write());
    if (round % 3 == 1) server.kill();
    if (round % 3 == 2) server.kill_and_restart();
    if (round % 2 == 1) REQUIRE(let_it_write());
    writer.signal(SIGKILL);
    const int status = writer.wait();
    REQUIRE((status == 0 || status == 128 + SIGKILL));
    if (!server.running()) server.start();

    const std::string echoed = writer.output();
    std::size_t acknowledged = next + line_count(echoed);
    for (std::size_t at = 0; (at = echoed.find("journal: ", at)) != std::string::npos; ++at) {
      --acknowledged;
    }
    REQUIRE(test::run(journal).exit_code == 0);
    const std::string text = test::read_file(dir.file("log"));
    next = line_count(text);
    INFO("round " << round);
    REQUIRE(next >= acknowledged);
    REQUIRE((text == numbered_lines(0, next)));
  }
}

TEST_CASE("recovery completes a torn or zeroed tail, and refuses a file that is another") {
  TestServer server(keeping_flags());
  const TempDir dir;
  const std::string path = dir.file("log");
  const std::string whole = numbered_lines(0, 3);
  for (const std::string& left :
       {std::string(), whole.substr(0, 70), std::string(100, '\0'), whole + "3 rr"}) {
    dir.write("log", "");
    die_before_draining(server, path, 3);
    server.kill_and_restart();
    dir.write("log", "another program's text\n");
    CHECK_THROWS_WITH(Journal(options_for(server.port()), path), Has("has changed"));
    CHECK(test::read_file(path) == "another program's text\n");
    dir.write("log", left);
    const Journal journal(options_for(server.port()), path);
    CHECK(test::read_file(path) == whole);
  }
}

TEST_CASE("a dead writer's record that reaches the server late is ignored") {
  const TestServer server(keeping_flags());
  test::Connection c(server.port());
  const TempDir dir;
  const std::string path = dir.file("log");
  die_before_draining(server, path, 0);
  const std::string key = c("RANDOMKEY");
  const std::string dead_run = c.call({"HKEYS", key}).texts().at(0);
  die_before_draining(server, path, 2);
  c({"HSET", key, dead_run + ":0", "never acknowledged"});
  CHECK(Journal(options_for(server.port()), path).stats().recovered == 2);
  CHECK(test::read_file(path) == numbered_lines(0, 2));
}

TEST_CASE("a record that Dewar cannot be trusted with is in the file before it is acknowledged") {
  TestServer server(keeping_flags());
  const TempDir dir;
  Journal journal(options_for(server.port()), dir.file("log"), never_drains());
  journal.append("first");
  CHECK(test::read_file(dir.file("log")).empty());
  SECTION("the server is down") { server.kill(); }
  SECTION("it came back evicting") {
    server.kill_and_restart({"--maxmemory-policy", "allkeys-lru"});
  }
  SECTION("it came back empty") { server.kill_and_restart({"--pool-path", ""}); }
  journal.append("second");
  CHECK(test::read_file(dir.file("log")) == "first\nsecond\n");
  CHECK(journal.stats().direct == 1);
}

TEST_CASE("when the file fails, appends stop and the records stay in Dewar") {
  const TestServer server(keeping_flags());
  const TempDir dir;
  CHECK(with_file_size_limit(100, [&] {
    Journal journal(options_for(server.port()), dir.file("log"), never_drains());
    for (std::size_t i = 0; i < 3; ++i) journal.append(numbered_record(i));
    int failures = 0;
    for (const bool flush : {true, false}) {
      try {
        flush ? journal.flush() : journal.append("refused");
      } catch (const std::system_error&) {
        ++failures;
      }
    }
    return failures == 2;
  }));
  const Journal journal(options_for(server.port()), dir.file("log"));
  CHECK(test::read_file(dir.file("log")) == numbered_lines(0, 3));
}

}  // namespace dewar::client
