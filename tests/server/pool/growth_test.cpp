// CONFIG SET pool-size, and the limits that go with it.
#include <fmt/core.h>
#include <sys/resource.h>

#include <atomic>
#include <thread>

#include "server/admin/pool_memory.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

std::string value_of(int number) { return std::string(4000, 'v') + std::to_string(number); }

// Returns the number of the first key that was refused, or `to`.
int fill(Connection& c, int from, int to) {
  for (; from < to; from += 50) {
    Words words{"MSET"};
    for (int i = from; i < from + 50; ++i)
      words.insert(words.end(), {std::to_string(i), value_of(i)});
    if (c(words) != "OK") break;
  }
  return from;
}

int wrong_keys(Connection& c, int count) {
  int wrong = 0;
  for (int i = 0; i < count; ++i) wrong += c({"GET", std::to_string(i)}) == value_of(i) ? 0 : 1;
  return wrong;
}

}  // namespace

TEST_CASE("a full pool grows while it is served, and a crash keeps the keys and the size") {
  const MemoryFile in_memory;
  const Words choices[] = {{"--pool-sync", "no"},
                           {"--pool-sync", "everysec"},
                           {"--pool-sync", "always"},
                           {"--pool-path", in_memory.path()},
                           {"--pool-path", ""}};
  Words flags = choices[GENERATE(0, 1, 2, 3, 4)];
  CAPTURE(flags);
  const bool lasts = !flags[1].empty();
  flags.insert(flags.end(), {"--pool-size", "4mb", "--maxmemory-policy", "noeviction"});
  TestServer server(flags);
  Connection c(server.port());
  const int first = fill(c, 0, 5000);
  REQUIRE(first < 1000);

  std::atomic<bool> stop{false};
  std::string counted;
  std::jthread writer([&] {
    Connection other(server.port());
    do {
      if (const std::string reply = other("INCR counter"); reply[0] == ':')
        counted = reply.substr(1);
    } while (!stop || counted.empty());
  });
  for (const char* size : {"4200001", "9mb", "40mb"})
    CHECK(c({"CONFIG", "SET", "pool-size", size}) == "OK");
  CHECK(fill(c, first, 5000) == 5000);
  stop = true;
  writer.join();
  CHECK(c("CONFIG GET pool-size") == "[pool-size, 41943040]");
  CHECK(wrong_keys(c, 5000) == 0);
  if (!lasts) return;

  server.kill_and_restart();  // with the old pool-size
  Connection again(server.port());
  CHECK(again.info_number("pool_size") == 40 << 20);
  CHECK_THAT(server.log(), Has("CONFIG SET has grown the pool to 40.00M"));
  CHECK(wrong_keys(again, 5000) == 0);
  CHECK(again("GET counter") == counted);
  CHECK(again.info("pool_corrupt_records") == "0");
}

TEST_CASE("a pool-size that cannot be had changes nothing") {
  TestServer server;
  Connection c(server.port());
  c("SET k v");
  CHECK_THAT(c("CONFIG SET maxmemory 8mb pool-size 16mb"), Has("cannot shrink"));
  CHECK_THAT(c("CONFIG SET maxmemory 8mb pool-size 1tb"), Has("until a restart"));
  CHECK_THAT(c("CONFIG SET pool-size 64mb maxmemory nonsense"), Has("'maxmemory'"));
  c("MULTI");
  c("CONFIG SET pool-size 64mb");
  CHECK_THAT(c("EXEC"), Has("inside MULTI"));
  const rlimit file_size{48 << 20, 48 << 20};
  REQUIRE(prlimit(server.pid(), RLIMIT_FSIZE, &file_size, nullptr) == 0);
  CHECK_THAT(c("CONFIG SET maxmemory 8mb pool-size 64mb"), Has("cannot reserve"));
  CHECK(mismatches(c, {{"CONFIG SET pool-size 0", "OK"},
                       {"CONFIG SET pool-size 32mb", "OK"},
                       {"CONFIG GET maxmemory pool-size", "[maxmemory, 0, pool-size, 33554432]"},
                       {"GET k", "v"}}) == "");
}

TEST_CASE("maxmemory above the pool's size gets a warning, unless the pool grows with it") {
  TestServer server;
  Connection c(server.port());
  CHECK(c("CONFIG SET maxmemory 40mb pool-size 48mb") == "OK");
  CHECK(c("CONFIG GET maxmemory") == "[maxmemory, 41943040]");
  CHECK(c("CONFIG SET maxmemory 1gb") == "OK");
  CHECK(eventually([&] {
    return server.log().find("maxmemory 1.00G is more than the pool's 48.00M") != std::string::npos;
  }));
  CHECK_THAT(server.log(), !Has("maxmemory 40.00M"));
}

TEST_CASE("a pool on tmpfs needs memory only for the part that does not exist yet") {
  const TempDir in_memory("/dev/shm");
  const auto refusal = [](const std::string& path, std::uint64_t size) -> std::string {
    try {
      server::require_room_on_tmpfs(path, size, 1 << 20);
      return "none";
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  };
  CHECK_THAT(refusal(in_memory.file("pool"), 4 << 20), Has("needs another 4.00M of memory"));
  in_memory.write("pool", std::string(4 << 20, 'x'));
  CHECK(refusal(in_memory.file("pool"), 5 << 20) == "none");
  CHECK_THAT(refusal(in_memory.file("pool"), 6 << 20), Has("needs another 2.00M of memory"));
  CHECK(refusal(build_path("pool"), 1 << 30) == "none");
  CHECK(refusal("/dev/dax9.9", 1 << 30) == "none");
}

}  // namespace dewar::test
