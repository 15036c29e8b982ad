#include "tests/client/helpers.h"

namespace dewar::client {
namespace {

test::Outcome run_pool(const Words& arguments, std::string_view input = {}) {
  Words argv{test::build_path("dewar"), "pool"};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return test::run(argv, {}, input);
}

}  // namespace

TEST_CASE("pool info and check describe a pool without changing it, and check finds damage") {
  TestServer server({"--pool-size", "4mb"});
  const std::string path = server.pool_path();
  test::Connection(server.port())("MSET a 1 b 'a value to be damaged'");
  CHECK_THAT(run_pool({"info", path}).output, Has("in use"));
  server.kill();

  std::string bytes = test::read_file(path);
  CHECK_THAT(run_pool({"info", path}).output, Has("4.0 MiB") && Has("not shut down cleanly") &&
                                                  Has("keeps the keys") &&
                                                  Has("db0           2\n"));
  const test::Outcome sound = run_pool({"check", path});
  CHECK(sound.exit_code == 0);
  CHECK_THAT(sound.output, Has("100%") && Has("2 records checked, no damage"));
  CHECK((test::read_file(path) == bytes));

  bytes.at(bytes.find("to be damaged")) ^= 1;
  test::write_file(path, bytes);
  const test::Outcome damaged = run_pool({"check", path});
  CHECK(damaged.exit_code == 3);
  CHECK_THAT(damaged.output, Has("damage in 1 place"));
  CHECK((test::read_file(path) == bytes));
}

TEST_CASE("pool format destroys nothing unless it is told yes") {
  const TempDir dir;
  const std::string path = dir.write("precious", "not a pool");
  for (const char* answer : {"", "\n", "no\n", "y\n", "yesterday\n"}) {
    const test::Outcome outcome = run_pool({"format", path, "--size", "4mb"}, answer);
    CHECK(outcome.exit_code == 1);
    CHECK_THAT(outcome.output, Has("not a readable Dewar pool") && Has("nothing was changed"));
  }
  for (const char* size : {"", "0", "-4mb", "4 parsecs", "1.5gb", "99999999999tb", "1kb"}) {
    CHECK(run_pool({"format", path, "--yes", "--size", size}).exit_code != 0);
  }
  for (const char* command : {"info", "check"}) CHECK(run_pool({command, path}).exit_code == 1);
  CHECK(run_pool({"grow", path, "--size", "8mb"}).exit_code == 1);
  CHECK(test::read_file(path) == "not a pool");

  CHECK(run_pool({"format", path, "--size", "4MB"}, "yes\r\n").exit_code == 0);
  CHECK_THAT(run_pool({"format", path, "--yes"}).output, Has("an empty pool of 4.0 MiB"));
  CHECK(run_pool({"format", dir.file("new"), "--size", "4mb"}).exit_code == 0);
}

TEST_CASE("pool grow keeps every key, and neither it nor format touches a pool in use") {
  TestServer server({"--pool-size", "4mb"});
  const std::string path = server.pool_path();
  test::Connection(server.port())("SET k v");
  CHECK_THAT(run_pool({"grow", path, "--size", "8mb"}).output, Has("in use"));
  CHECK_THAT(run_pool({"format", path, "--yes"}).output, Has("in use"));
  server.kill();
  CHECK_THAT(run_pool({"grow", path, "--size", "16mb"}).output, Has("was 4.0 MiB, is 16.0 MiB"));
  CHECK(run_pool({"grow", path, "--size", "8mb"}).exit_code == 1);
  CHECK_THAT(run_pool({"format", path}).output, Has("a pool with 1 key"));
  server.start({"--pool-size", "16mb"});
  CHECK(test::Connection(server.port())("GET k") == "v");
}

TEST_CASE("top ranks the hottest and the largest keys, and keeps their names harmless") {
  const TestServer server;
  test::Connection c(server.port());
  c({"SET", "a:very:long:name:that:goes:on:and:ends:in:42", std::string(2 << 20, 'x')});
  c("SELECT 3");
  for (int i = 0; i < 2000; ++i) c({"GET", "hot\x1b[2J"});
  const Words argv{test::build_path("dewar"),     "top",     "--port",
                   std::to_string(server.port()), "--count", "1"};
  const std::string output = test::run(argv).output;
  CHECK_THAT(output, Has("LARGEST KEY") && Has("SIZE\n[3] hot") && !Has("\x1b") &&
                         Has("a:very:long:..:and:ends:in:42   2.0 MiB\n"));
  c("ACL SETUSER default -memory");
  CHECK_THAT(test::run(argv).output, Has("\nget ") && !Has("LARGEST KEY"));
}

TEST_CASE("top shows tiers, hit ratio and latency, and follows a server through a restart") {
  TestServer server;
  test::Connection c(server.port());
  for (const char* request : {"SET k v", "GET k", "GET k", "GET k", "GET absent"}) c(request);
  Words argv{test::build_path("dewar"),     "top",        "--port",
             std::to_string(server.port()), "--interval", "0.05"};
  const test::Process watching(argv);
  argv.insert(argv.end(), {"--count", "1"});
  const test::Outcome once = test::run(argv);
  CHECK(once.exit_code == 0);
  for (const char* part :
       {"fresh start", "\ndram  [", "\npool  [", "32.0 MiB", "hit ratio 75.0%", "\nget "}) {
    CHECK_THAT(once.output, Has(part));
  }

  const auto shows = [&](const char* text) {
    return eventually([&] { return watching.output().find(text) != std::string::npos; });
  };
  CHECK(shows("75.0% since the start"));
  server.kill();
  CHECK(shows("Trying again"));
  CHECK(test::run(argv).exit_code == 1);
  server.start();
  CHECK(shows("recovered start: 1 key"));
}

}  // namespace dewar::client
