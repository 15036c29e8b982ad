// The real server, on a pool that has left the page cache as it does in a reboot.
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <filesystem>
#include <sstream>

#include "storage/base/descriptor.h"
#include "tests/support/catch.h"
#include "tests/support/patterns.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

constexpr int kStrings = 3000;
constexpr int kMembers = 6000;
constexpr std::size_t kLargeBytes = 3 << 20;

std::string value_of(int number) { return pattern(1000 + number % 7 * 500, number); }
std::string member(int number) { return fmt::format("member-{:0100}", number); }

// As Docker's default profile does, for this thread and the processes that it starts.
void deny_io_uring() {
  std::array<sock_filter, 4> steps{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{steps.size(), steps.data()};
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

class ColdPool {
 public:
  explicit ColdPool(const Words& flags = {}) : server(with_pool(flags)) {
    Connection c(server.port());
    for (int i = 0; i < kStrings; ++i) c.send({"SET", std::to_string(i), value_of(i)});
    for (int i = 0; i < kMembers; ++i) {
      c.send({"HSET", "hash", member(i), std::to_string(i)});
      c.send({"ZADD", "zset", std::to_string(i), member(i)});
      c.send({"RPUSH", "list", member(i)});
    }
    c.send({"SET", "large", pattern(kLargeBytes, 1)});
    for (int i = 0; i < kStrings + 3 * kMembers + 1; ++i) REQUIRE(c.read_reply().type != '-');
  }

  void reboot(const Words& flags = {"--pool-preload", "no"}) {
    REQUIRE(server.stop() == 0);
    const Descriptor file(open(path().c_str(), O_RDONLY | O_CLOEXEC));
    REQUIRE(posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED) == 0);
    server.start(flags);
  }

  // How often a worker has stopped for a page from the disk.
  [[nodiscard]] std::uint64_t worker_waits() const {
    std::uint64_t waits = 0;
    for (const auto& task :
         std::filesystem::directory_iterator(fmt::format("/proc/{}/task", server.pid()))) {
      const std::string stat = read_file(task.path() / "stat");
      if (stat.find("(worker-") == std::string::npos) continue;
      std::istringstream fields(stat.substr(stat.find(')') + 1));
      std::string major_faults;
      for (int i = 0; i < 10; ++i) fields >> major_faults;
      waits += std::stoull(major_faults);
    }
    return waits;
  }

  [[nodiscard]] std::size_t resident_bytes() const {
    const std::size_t size = std::filesystem::file_size(path());
    const Descriptor file(open(path().c_str(), O_RDONLY | O_CLOEXEC));
    void* const mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
    std::vector<unsigned char> pages(size / 4096);
    REQUIRE(mincore(mapping, size, pages.data()) == 0);
    munmap(mapping, size);
    return 4096 * std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; });
  }

 private:
  [[nodiscard]] std::string path() const { return dir_.file("pool"); }
  [[nodiscard]] Words with_pool(Words flags) const {
    flags.insert(flags.end(), {"--pool-path", path()});
    return flags;
  }

  TempDir dir_{"/var/tmp"};  // /tmp may be in memory

 public:
  TestServer server;
};

void use_every_type(ColdPool& pool) {
  Connection c(pool.server.port());
  for (int i = 0; i < 200; ++i) c.send({"GET", std::to_string(i * 13)});
  for (int i = 0; i < 200; ++i) CHECK(c.read() == value_of(i * 13));
  CHECK(c.info_number("pool_disk_hits") > 100);
  CHECK(c.info_number("keyspace_hits") == 200);
  CHECK(c.call("MGET 2901 2902 none 2803").texts()[3] == value_of(2803));
  CHECK(c.info_number("keyspace_misses") == 1);
  CHECK((c("GET large") == pattern(kLargeBytes, 1)));
  CHECK(c({"HGET", "hash", member(77)}) == "77");
  CHECK(c({"ZRANK", "zset", member(4321)}) == ":4321");
  CHECK(c.call("LRANGE list 0 -1").texts().back() == member(kMembers - 1));

  for (int i = 0; i < 200; ++i) c.send({"SET", std::to_string(i * 11 + 1), value_of(i)});
  for (int i = 0; i < 200; ++i) CHECK(c.read() == "OK");
  CHECK(c("GET 12") == value_of(1));
  CHECK(c({"SET", "another", pattern(kLargeBytes, 2)}) == "OK");
  CHECK(c({"ZINCRBY", "zset", "5000", member(10)}) == "5010");
  CHECK(c({"HDEL", "hash", member(5), member(500), member(5000)}) == ":3");
  CHECK(c("EXPIRE 2950 1000") == ":1");
  CHECK(c("DEL 2960 large") == ":2");
  CHECK(c.call("KEYS *").items.size() == kStrings + 3);
  CHECK(c.info_number("pool_disk_waits") > 10);
  CHECK(pool.worker_waits() == 0);
}

}  // namespace

TEST_CASE("no worker waits for the disk, whatever the type and pool-sync") {
  ColdPool pool({"--pool-sync", GENERATE("no", "everysec")});
  pool.reboot();
  use_every_type(pool);
}

TEST_CASE("no worker waits for the disk where io_uring is denied") {
  std::jthread([] {
    deny_io_uring();
    ColdPool pool;
    pool.reboot();
    use_every_type(pool);
    CHECK_THAT(pool.server.log(), Has("io_uring is not available"));
  });
}

TEST_CASE("a transaction or script that was put off happens once") {
  ColdPool pool;
  pool.reboot();
  Connection c(pool.server.port());
  Connection listener(pool.server.port());
  listener("SUBSCRIBE news");
  const std::string script =
      "redis.call('INCR', 'runs'); redis.call('PUBLISH', 'news', 'script');"
      "return #redis.call('GET', '100') + #redis.call('GET', '2000')";
  CHECK(c({"EVAL", script, "0"}) ==
        fmt::format(":{}", value_of(100).size() + value_of(2000).size()));
  for (const char* request :
       {"WATCH 500", "MULTI", "INCR runs", "PUBLISH news exec", "STRLEN 700", "LINDEX list 3000"})
    c(request);
  CHECK(c("EXEC") == fmt::format("[:2, :1, :{}, {}]", value_of(700).size(), member(3000)));
  CHECK(c("EXEC") == "-ERR EXEC without MULTI");
  c.send("CLIENT REPLY SKIP");
  c.send({"HGET", "hash", member(9)});
  CHECK(c("PUBLISH news end") == ":1");
  for (const char* text : {"script", "exec", "end"})
    CHECK(listener.read() == fmt::format("[message, news, {}]", text));
  CHECK_THAT(c.info("cmdstat_incr"), Has("calls=2,"));
  CHECK_THAT(c.info("cmdstat_eval"), Has("calls=1,"));
  CHECK(c.info("total_error_replies") == "1");
  CHECK(c.info_number("pool_disk_waits") >= 5);
  CHECK(pool.worker_waits() == 0);
}

TEST_CASE("a client that has stopped sending still gets the replies that wait for the disk") {
  ColdPool pool;
  pool.reboot();
  RawConnection c(pool.server.port());
  for (int i = 0; i < 100; ++i) c.send({"STRLEN", std::to_string(i * 29)});
  shutdown(c.fd(), SHUT_WR);
  for (int i = 0; i < 100; ++i) CHECK(c.read() == fmt::format(":{}", value_of(i * 29).size()));
}

TEST_CASE("a full pool on a cold disk evicts, and hardly ever makes a worker wait") {
  ColdPool pool({"--pool-size", "16mb", "--notify-keyspace-events", GENERATE("", "Ee")});
  Connection filler(pool.server.port());
  for (int i = 0; filler.info("evicted_keys") == "0"; ++i)
    filler({"SET", fmt::format("filler{}", i), pattern(20'000, i)});
  pool.reboot();
  Connection c(pool.server.port());
  for (int i = 0; i < 4000; ++i) c.send({"SET", fmt::format("new{}", i), pattern(i % 9 * 700, i)});
  for (int i = 0; i < 4000; ++i) REQUIRE(c.read() == "OK");
  CHECK(c("GET new3999") == pattern(3999 % 9 * 700, 3999));
  CHECK(c.info_number("evicted_keys") > 100);
  // On a slow machine this lasts long enough for the waits that docs/disks.md lists: a request may
  // use up its tries, and the scrub may drop a page that has just been seen.
  CHECK(static_cast<long long>(pool.worker_waits()) * 10 < c.info_number("pool_disk_waits"));
}

TEST_CASE(
    "a tiny value gets a copy as it comes from the disk, and a larger one at its second read") {
  ColdPool pool;
  // A start reads the first pages of each chunk, so the value must lie beyond those.
  Connection writer(pool.server.port());
  for (int i = 0; i <= 100; ++i) writer({"SET", fmt::format("tiny{:03}", i), pattern(300, i)});
  pool.reboot();
  Connection c(pool.server.port());
  for (const char* key : {"tiny100", "tiny100", "0", "0"}) c({"GET", key});
  CHECK(c.info_number("dram_hits") == 1);
  c("GET 0");
  CHECK(c.info_number("dram_hits") == 2);
}

TEST_CASE("the fields of hashes that nobody uses expire in a cold pool") {
  constexpr int kSmallHashes = 500;
  ColdPool pool;
  Connection writer(pool.server.port());
  for (int i = 0; i < kSmallHashes; ++i) writer({"HSET", member(i), "brief", "1", "kept", "2"});
  const std::string soon = std::to_string(std::stoll(writer.call("TIME").items[0].text) + 3);
  for (int i = 0; i < kSmallHashes; ++i) {
    writer.send({"HEXPIREAT", member(i), soon, "FIELDS", "1", "brief"});
    writer.send({"HEXPIREAT", "hash", soon, "FIELDS", "1", member(i * 10)});
  }
  for (int i = 0; i < 2 * kSmallHashes; ++i) writer.read_reply();
  const long long left = 2 * kSmallHashes - writer.info_number("expired_subkeys");
  pool.reboot();
  Connection c(pool.server.port());
  CHECK(eventually([&] { return c.info_number("expired_subkeys") == left; }));
  CHECK(c("HLEN hash") == ":" + std::to_string(kMembers - kSmallHashes));
  CHECK(c({"HGETALL", member(7)}) == "[kept, 2]");
}

TEST_CASE("pool-preload decides whether the pool is read in, and the scrub leaves little behind") {
  ColdPool pool;
  pool.reboot();
  Connection c(pool.server.port());
  const long long used = c.info_number("pool_used");
  CHECK(eventually([&] { return c.info_number("pool_disk_read_bytes") >= used; }));
  CHECK(eventually([&] { return static_cast<long long>(pool.resident_bytes()) < used / 4; }));
  CHECK(c.info("pool_in_memory") == "0");

  pool.reboot({});
  Connection later(pool.server.port());
  CHECK(eventually([&] { return later.info("pool_in_memory") == "1"; }));
  CHECK(static_cast<long long>(pool.resident_bytes()) >= used);
  CHECK(later("GET 5") == value_of(5));
  CHECK(later.info("pool_disk_waits") == "0");
}

}  // namespace dewar::test
