// The real server, with its address space limited as a container or a ulimit would.
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

// A sanitizer's allocator ends the process when it is refused memory.
#ifndef DEWAR_SANITIZED

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr int kMembers = 8192;

// While it lives, the server's address space can grow by only so much.
class AddressSpaceLimit {
 public:
  AddressSpaceLimit(pid_t pid, std::size_t spare_bytes) : pid_(pid) {
    const std::size_t pages = std::stoull(read_file("/proc/" + std::to_string(pid) + "/statm"));
    const rlimit limit{pages * sysconf(_SC_PAGESIZE) + spare_bytes, RLIM_INFINITY};
    REQUIRE(prlimit(pid, RLIMIT_AS, &limit, nullptr) == 0);
  }
  ~AddressSpaceLimit() {
    const rlimit none{RLIM_INFINITY, RLIM_INFINITY};
    prlimit(pid_, RLIMIT_AS, &none, nullptr);
  }
  AddressSpaceLimit(const AddressSpaceLimit&) = delete;
  AddressSpaceLimit& operator=(const AddressSpaceLimit&) = delete;

 private:
  pid_t pid_;
};

// With one arena, the C library has no address space set aside that the limit would not see.
void start_with_one_arena(TestServer& server) {
  server.set_environment({"MALLOC_ARENA_MAX=1"});
  server.start();
}

void add_members(Connection& c) {
  constexpr int kPerRequest = 128;
  for (int i = 0; i < kMembers; i += kPerRequest) {
    Words request{"SADD", "big"};
    for (int j = i; j < i + kPerRequest; ++j)
      request.push_back(std::to_string(j) + std::string(2000, 'm'));
    REQUIRE(c(request) == ":128");
  }
}

// Adds and removes ever longer members until one is refused. It takes a script to make them, since
// a request that long would not fit in its connection's buffer. Returns whether that member is in
// the set afterwards.
bool churn_until_refused(Connection& c, bool in_multi) {
  const std::string script = "return redis.call(ARGV[1], KEYS[1], string.rep('m', ARGV[2]))";
  for (int i = 0; i < 200; ++i) {
    const bool present = i % 2 == 1;
    const std::string size = std::to_string(100'000 * (i / 2 + 1));
    if (in_multi) c("MULTI");
    std::string reply = c({"EVAL", script, "1", "big", present ? "SREM" : "SADD", size});
    if (in_multi) reply = c("EXEC");
    if (!reply.starts_with('-')) continue;
    CHECK_THAT(reply, Has("OOM"));
    return present;
  }
  FAIL("the limit never took effect");
  return false;
}

TEST_CASE("a write that is refused for lack of address space harms no key and no client") {
  const bool in_multi = GENERATE(false, true);
  TestServer server(TestServer::NotStarted{}, {"--pool-size", "128mb"});
  start_with_one_arena(server);
  Connection c(server.port());
  Connection other(server.port());
  add_members(c);
  bool present = false;
  {
    const AddressSpaceLimit limit(server.pid(), 4 * kMiB);
    present = churn_until_refused(c, in_multi);
  }
  const std::string size = ":" + std::to_string(kMembers + (present ? 1 : 0));
  CHECK(c("SADD fresh one") == ":1");
  CHECK(other("SCARD big") == size);
  CHECK(other("DBSIZE") == ":2");

  server.kill_and_restart();
  Connection after(server.port());
  CHECK(after("SMEMBERS fresh") == "[one]");
  CHECK(after("SCARD big") == size);
}

TEST_CASE("a script that is refused address space is undone, and the next one runs") {
  const std::string work = GENERATE("string.rep('x', 2^24)", "cjson.encode(string.rep('x', 2^20))");
  const Words script{"EVAL", "redis.call('incr', 'n') pcall(function() " + work + " end) return 1",
                     "0"};
  TestServer server(TestServer::NotStarted{});
  start_with_one_arena(server);
  Connection c(server.port());
  CHECK(c("SET n 0") == "OK");
  {
    const AddressSpaceLimit limit(server.pid(), 6 * kMiB);
    CHECK_THAT(c(script), StartsWith("-OOM"));
  }
  CHECK(c("GET n") == "0");
  CHECK(c(script) == ":1");
  CHECK(c("GET n") == "1");
}

#endif

}  // namespace
}  // namespace dewar::test
