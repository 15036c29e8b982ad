#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>

#include "server/base/host.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

TEST_CASE("memkind gets the option that the server needs beside the user's own") {
  using Options = std::pair<std::string, std::string>;
  const auto [own, wanted] = GENERATE(Options{"narenas:3", "narenas:3,dirty_decay_ms:0"},
                                      Options{"dirty_decay_ms:7", "dirty_decay_ms:7"});
  TestServer server(TestServer::NotStarted{});
  server.set_environment({"JEMK_MALLOC_CONF=" + own});
  server.start();
  const bool memkind = Connection(server.port()).info("mem_allocator") == "memkind";
  CHECK_THAT(read_file("/proc/" + std::to_string(server.pid()) + "/environ"),
             Has("JEMK_MALLOC_CONF=" + (memkind ? wanted : own) + '\0'));
}

TEST_CASE("a thread's first use of memkind cannot crash a server that is out of address space") {
  TestServer server({"--pool-size", "256mb"});
  Connection c(server.port());
  if (c.info("mem_allocator") != "memkind") return;  // and sanitizers cannot run under the limit
  REQUIRE(c("SET brief v") == "OK");
  const rlim_t pages = std::stoull(read_file("/proc/" + std::to_string(server.pid()) + "/statm"));
  const rlimit tight{pages * sysconf(_SC_PAGESIZE) + (1 << 20), RLIM_INFINITY};
  REQUIRE(prlimit(server.pid(), RLIMIT_AS, &tight, nullptr) == 0);
  for (int i = 0; i < 2000; ++i) c({"HSET", "hash", std::to_string(i), std::string(1000, 'v')});
  // The background thread uses memkind in the slice that expires this key, if not before.
  REQUIRE(c("PEXPIRE brief 1") == ":1");
  CHECK(eventually([&] { return c.info("expired_keys") == "1"; }));
  CHECK(server.stop() == 0);
}

TEST_CASE("--help, --version and --check-config answer without starting") {
  const std::string program = build_path("dewar-server");
  const TempDir dir;
  const std::string good = dir.write("good.conf", "hz 10\ndir " + dir.path());
  const std::string bad = dir.write("bad.conf", "prot 1");
  const struct {
    Words argv;
    int exit_code;
    const char* output;
  } cases[] = {
      {{program, "--help"}, 0, "--dram-size size"},
      {{program, "-v"}, 0, "dewar-server " DEWAR_VERSION},
      {{program, good, "--check-config"}, 0, "no effect in Dewar: hz.\nThe configuration is valid"},
      {{program, "--check-config", bad}, 1, "bad.conf:1: unknown setting prot"},
      {{program, "--check-config", "--dir", dir.file("absent")}, 1, "cannot use dir"},
  };
  for (const auto& c : cases) {
    const Outcome outcome = run(c.argv);
    CHECK(outcome.exit_code == c.exit_code);
    CHECK_THAT(outcome.output, Has(c.output));
  }
  CHECK(dir.names() == Words{"bad.conf", "good.conf"});
}

TEST_CASE("a failure to start is one line, and changes nothing on disk") {
  const TestServer other;
  const std::string taken = std::to_string(other.port());
  const TempDir elsewhere;
  const std::string foreign = elsewhere.write("notes.txt", "not a pool");
  const std::pair<Words, std::string> cases[] = {
      {{"--maxmemory", "lots"}, "bad maxmemory lots"},
      {{"--port", taken}, taken},
      {{"--metrics-port", taken}, taken},
      {{"--dir", elsewhere.file("two\nlines")}, "cannot use dir"},
      {{"--logfile", "absent/log"}, "cannot open logfile"},
      {{"--tls-port", "1", "--tls-cert-file", "absent.pem", "--tls-key-file", "absent.pem"},
       "absent.pem"},
      {{"--pool-path", foreign}, "notes.txt"},
      {{"--pool-path", other.pool_path()}, "in use"},
  };
  for (const auto& [flags, cause] : cases) {
    TestServer server(TestServer::NotStarted{},
                      {"--hz", "10", "--pidfile", "pid", "--unixsocket", "socket"});
    REQUIRE_FALSE(server.try_start(flags));
    const std::string log = server.log();
    INFO(log);
    CHECK(server.wait() == 1);
    CHECK_THAT(log, Has(cause));
    CHECK(std::count(log.begin(), log.end(), '\n') == 1);
    CHECK(server.dir().names().empty());
  }
  CHECK(read_file(foreign) == "not a pool");
}

TEST_CASE("each way of stopping leaves a clean pool, and the next start says so", "[threads]") {
  TestServer server({"--pidfile", "pid"});
  CHECK_THAT(server.log(), Has("32.00M pool at " + server.pool_path()) && Has("survives") &&
                               Has("The pool is new"));
  int keys = 1;
  CHECK(Connection(server.port())("SET first v") == "OK");
  for (const int signal : {SIGTERM, SIGINT, 0}) {
    CHECK(read_file(server.dir().file("pid")) == std::to_string(server.pid()) + "\n");
    ::kill(server.pid(), SIGHUP);
    RawConnection c(server.port());
    CHECK(c({"SET", std::to_string(++keys), "v"}) == "OK");
    if (signal == 0) c.send("SHUTDOWN NOSAVE NOW");
    CHECK((signal == 0 ? server.wait() : server.stop(signal)) == 0);
    CHECK(c.read_until_closed().empty());
    CHECK(server.dir().names() == Words{"dewar.pool"});
    server.start();
    CHECK_THAT(server.log(),
               Has(std::to_string(keys) + " keys came back") && Has("after a clean stop"));
  }
  server.kill_and_restart();
  CHECK_THAT(server.log(), Has("4 keys came back") && Has("after a crash"));
}

TEST_CASE("the start-up line says when the server evicts, and what") {
  TestServer server;
  CHECK_THAT(server.log(),
             Has("When the pool is full, any key may be evicted (maxmemory-policy allkeys-lru)."));
  server.restart({"--maxmemory", "16mb", "--maxmemory-policy", "volatile-ttl"});
  CHECK_THAT(server.log(), Has("At maxmemory 16.00M, keys with a TTL may be evicted"));
  server.restart({"--maxmemory-policy", "noeviction"});
  CHECK_THAT(server.log(), Has("When the pool is full, writes fail and nothing is evicted"));
}

TEST_CASE("a new pool is as large as maxmemory, and an existing one keeps its size") {
  TestServer server({"--pool-size", "0", "--maxmemory", "16mb"});
  CHECK(Connection(server.port()).info("pool_size") == "16777216");
  struct stat file {};
  REQUIRE(stat(server.pool_path().c_str(), &file) == 0);
  CHECK((file.st_mode & 0777) == 0600);
  server.restart({"--maxmemory", "64mb"});
  CHECK(Connection(server.port())("CONFIG GET pool-size") == "[pool-size, 16777216]");
  CHECK_THAT(server.log(), Has("raise pool-size"));
}

TEST_CASE("the log goes to logfile, warns of too large a dram-size, and holds no password") {
  const TestServer server({"--logfile", "log", "--loglevel", "debug", "--dram-size", "100tb",
                           "--user", "alice", "on", ">hunter2", "--requirepass", "hunter2"});
  Connection c(server.port());
  CHECK(c("AUTH hunter2") == "OK");
  CHECK(c("CONFIG SET requirepass hunter22") == "OK");
  CHECK(server.log().empty());
  CHECK_THAT(read_file(server.dir().file("log")),
             Has("warning: dram-size 100.00T") && !Has("hunter2"));
  CHECK_THAT(read_file("/proc/" + std::to_string(server.pid()) + "/cmdline"),
             Has("*******") && !Has("hunter2"));
}

TEST_CASE("the tightest cgroup limits apply, in either version") {
  const TempDir root;
  CHECK_FALSE(server::cgroup_limits(root.path()).cpus);
  SECTION("version 2, with limits on an ancestor") {
    root.write("proc/self/cgroup", "0::/pod/app\n");
    root.write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
    root.write("sys/fs/cgroup/pod/memory.max", "4096\n");
    root.write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
    root.write("sys/fs/cgroup/pod/app/memory.max", "8192\n");
    root.write("sys/fs/cgroup/memory.max", "max\n");
  }
  SECTION("version 1, in a container that sees only its own group") {
    root.write("proc/self/cgroup", "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n0::/\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  }
  const server::CgroupLimits limits = server::cgroup_limits(root.path());
  CHECK(limits.cpus.value_or(0) == 0.5);
  CHECK(server::usable_cpus(limits) == 1);
  CHECK(server::usable_memory(limits) == 4096);
}

TEST_CASE("an installed server runs outside the build folder") {
  const TempDir prefix;
  // The top folder's rules would want every program built.
  const Outcome install =
      run({"cmake", "--install", build_path("server"), "--prefix", prefix.path()});
  REQUIRE(install.exit_code == 0);
  const ReservedPort port;
  Process server({prefix.file("bin/dewar-server"), source_path("conf/dewar.conf"), "--dir",
                  prefix.path(), "--port", port.text(), "--pool-size", "8mb"});
  REQUIRE(eventually([&] { return port.accepts_connections() || !server.running(); }));
  CHECK(Connection(port.number())("SET k v") == "OK");
}

}  // namespace
}  // namespace dewar::test
