#include <sys/stat.h>
#include <unistd.h>

#include "tests/client/helpers.h"

namespace dewar::client {
namespace {

void shell_in(const TempDir& dir, const std::string& script) {
  const test::Outcome outcome = test::run({"bash", "-ec", "cd \"$0\"; " + script, dir.path()});
  if (outcome.exit_code != 0) throw std::runtime_error(script + ": " + outcome.output);
}

// Compares with GNU find, and returns the line of statistics.
std::string search_like_find(const TestServer& server, const std::string& root,
                             const std::string& text) {
  const std::string ours =
      test::run(example_argv("cached-find", server, {"--stats", "--", root, text})).output;
  const std::size_t stats = std::min(ours.rfind("directories: "), ours.size());
  INFO(root << " " << text);
  CHECK(ours.substr(0, stats) == test::run({"find", root, "-name", "*" + text + "*"}).output);
  return ours.substr(stats);
}

}  // namespace

TEST_CASE("cached-find prints what find prints, cold and warm") {
  const TestServer server;
  const TempDir dir;
  shell_in(dir, R"(
    mkdir -p log/{a/logs,b,.hidden}; cd log
    touch a/{x.log,LOG,'sp ace.log',$'new\nline.log',$'\xff.log',é} a/logs/y .hidden/.log b/{'[x]',--x}
    ln -s a link.log; ln -s absent dangling.log; mkfifo fifo.log
    name=$(printf 'd%.0s' {1..200}); for i in {1..25}; do mkdir $name; cd $name; done; touch deep.log
  )");
  for (int run = 0; run < 2; ++run) {
    for (const char* text : {"log", "", "l?g", "[x]", "\\[x", "--x", "é", "nothing"}) {
      search_like_find(server, dir.file("log"), text);
    }
    for (const char* root :
         {"log/", "log//", "log/b/..", "log/link.log", "log/link.log/", "log/a/x.log"}) {
      search_like_find(server, dir.file(root), "log");
    }
  }
  const test::Outcome absent =
      test::run(example_argv("cached-find", server, {dir.file("no"), "x"}));
  CHECK(absent.exit_code == 1);
  CHECK_THAT(absent.output, Has("No such file"));
}

TEST_CASE("cached-find rescans only the directories that changed, across a kill -9") {
  TestServer server;
  const TempDir dir;
  shell_in(dir, "mkdir -p {a,b}/{c,d}; touch {a,b}/{c,d}/{hit,miss}");
  CHECK(search_like_find(server, dir.path(), "hit") == "directories: 0 from Dewar, 7 scanned\n");
  server.kill_and_restart();
  const std::vector<std::pair<std::string, std::string>> changes{
      {"echo contents > a/c/hit", "7 from Dewar, 0 scanned"},
      {"mv a/c/miss a/c/hit2", "6 from Dewar, 1 scanned"},
      {"touch -r b/d a/c/hit; rm b/d/hit; touch -r a/c/hit b/d", "6 from Dewar, 1 scanned"},
      {"rm -r b/c; mkdir b/c; touch b/c/hit3", "5 from Dewar, 2 scanned"},
      {"rm -r a", "3 from Dewar, 1 scanned"}};
  for (const auto& [change, stats] : changes) {
    shell_in(dir, change);
    CHECK_THAT(search_like_find(server, dir.path(), "hit"), Has(stats));
  }
  test::Connection c(server.port());
  const std::string key = c("RANDOMKEY");
  const std::string before = c.call({"GET", key}).text;
  c({"DEL", key});
  CHECK_THAT(search_like_find(server, dir.path(), "hit"), Has("4 scanned"));
  // A cold search stores the same string, so the old one kept nothing of the removed directories.
  CHECK(c.call({"GET", key}).text == before);

  c({"SET", key, before.substr(0, before.size() - 1)});
  CHECK_THAT(search_like_find(server, dir.path(), "hit"), Has("3 from Dewar, 1 scanned"));
}

TEST_CASE("cached-find sees a change made straight after a search") {
  const TestServer server;
  const TempDir dir;
  for (int i = 0; i < 25; ++i) {
    const std::string made = dir.write("hit" + std::to_string(i), "");
    REQUIRE_THAT(test::run(example_argv("cached-find", server, {dir.path(), "hit"})).output,
                 Has(made + "\n"));
  }
}

TEST_CASE("cached-find keeps find's order in a very large directory") {
  const TestServer server;
  const TempDir dir;
  const std::string plain = dir.write("plain", "");
  for (int i = 0; i < 10'010; ++i) {
    const std::string name = "f" + std::to_string(i);
    if (i % 500 == 0) {
      dir.write(name + "hit", "");
    } else if (link(plain.c_str(), dir.file(name).c_str()) != 0) {
      FAIL("cannot link " << name);
    }
  }
  search_like_find(server, dir.path(), "hit");
}

}  // namespace dewar::client
