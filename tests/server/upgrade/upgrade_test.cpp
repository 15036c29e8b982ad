#include <atomic>
#include <deque>
#include <future>

#include "tests/server/upgrade/installed_server.h"
#include "tests/support/patterns.h"
#include "tests/support/tls_identity.h"

namespace dewar::test {
namespace {

namespace fs = std::filesystem;

std::string proc_path(const TestServer& server, const std::string& name) {
  return "/proc/" + std::to_string(server.pid()) + "/" + name;
}

std::ptrdiff_t descriptors_of(const TestServer& server) {
  return std::distance(fs::directory_iterator(proc_path(server, "fd")), fs::directory_iterator());
}

// Keeps a pipeline of INCRs in flight, cut anywhere, and checks that each is answered exactly once
// and in order. Returns how many there were.
long long count_up(int port, const std::string& key, const std::atomic<bool>& stop) {
  constexpr int kDepth = 200;
  RawConnection c(port);
  const std::string batch = times_over(
      "*2\r\n$4\r\nINCR\r\n$" + std::to_string(key.size()) + "\r\n" + key + "\r\n", kDepth);
  long long answered = 0;
  const auto read_batch = [&] {
    for (int i = 0; i < kDepth; ++i) {
      if (c.read_reply().integer() != ++answered) throw std::runtime_error(key + " miscounted");
    }
  };
  c.send_bytes(batch);
  for (std::size_t cut = 0; !stop; cut = (cut + 997) % batch.size()) {
    c.send_bytes(batch.substr(0, cut));
    read_batch();
    c.send_bytes(batch.substr(cut));
  }
  read_batch();
  return answered;
}

TEST_CASE("upgrades under pipelined load refuse no connection and lose no write", "[threads]") {
  const std::string sync = GENERATE("no", "always", "everysec");
  const ReservedPort metrics;
  InstalledServer server({"--pool-sync", sync, "--metrics-port", metrics.text()});
  std::atomic<bool> stop{false};
  std::vector<std::future<long long>> counters(4);
  for (int i = 0; i < 4; ++i) {
    counters[i] = std::async(std::launch::async, count_up, server.port(), "n" + std::to_string(i),
                             std::cref(stop));
  }
  counters.push_back(std::async(std::launch::async, [&] {
    long long visits = 0;
    while (!stop) {
      if (Connection(server.port()).call("INCR n4").integer() != ++visits ||
          !metrics.accepts_connections()) {
        throw std::runtime_error("a newcomer was not served");
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return visits;
  }));

  Connection c(server.port());
  for (int round = 0; round < 4; ++round) {
    const std::string before = c("GET n0");
    CHECK(eventually([&] { return c("GET n0") != before; }));
    CHECK_THAT(server.upgrade(), Upgraded());
  }
  stop = true;
  for (std::size_t i = 0; i < counters.size(); ++i) {
    const long long answered = counters[i].get();
    CHECK(c("GET n" + std::to_string(i)) == std::to_string(answered));
  }
  CHECK(c.info("upgrades_done") == "4");
  CHECK(c.info("pool_start") == "clean");
  CHECK(server.stop() == 0);
}

TEST_CASE("an upgrade executes the file that is now at the program's path, and leaks nothing") {
  const TempDir run;
  InstalledServer server({"--unixsocket", run.file("socket"), "--pidfile", run.file("pid")});
  Connection local(run.file("socket"));
  CHECK(local("SET k v") == "OK");
  const std::ptrdiff_t descriptors = descriptors_of(server);

  fs::copy_file(build_path("dewar-server"), run.file("next"));
  server.link_to(run.file("next"));
  CHECK_THAT(server.upgrade(), Upgraded() && EndsWith("keeping 1 connection"));
  CHECK(fs::equivalent(proc_path(server, "exe"), run.file("next")));
  CHECK(local("GET k") == "v");
  CHECK(local.info_number("process_id") == server.pid());
  CHECK(descriptors_of(server) == descriptors);
  CHECK(Connection(run.file("socket"))("GET k") == "v");
  CHECK(read_file(run.file("pid")) == std::to_string(server.pid()) + "\n");

  CHECK(server.stop() == 0);
  CHECK(run.names() == Words{"next"});
}

TEST_CASE("a connection keeps its database, protocol, user, name and half-sent request") {
  InstalledServer server({"--requirepass", "a secret"});
  RawConnection admin(server.port());
  CHECK(admin("AUTH 'a secret'") == "OK");
  CHECK(admin("ACL SETUSER app on >pw ~app:* +@all (~other:* +get)") == "OK");
  RawConnection stranger(server.port());
  RawConnection c(server.port());
  c("HELLO 3 AUTH app pw SETNAME worker-7");
  CHECK(mismatches(c, {{"SELECT 5", "OK"},
                       {"CLIENT SETINFO LIB-NAME lib", "OK"},
                       {"CLIENT NO-EVICT on", "OK"},
                       {"CLIENT NO-TOUCH on", "OK"}}) == "");
  const long long id = c.call("CLIENT ID").integer();
  const std::string line = c("CLIENT INFO");
  c.send_bytes("*3\r\n$3\r\nSET\r\n$5\r\napp:k\r\n$6\r\nabc");
  REQUIRE(eventually([&] { return admin.info_number("mem_clients_normal") > 0; }));

  REQUIRE_THAT(server.upgrade(), Upgraded());
  c.send_bytes("def\r\n");
  CHECK(c.read() == "OK");
  CHECK_THAT(c("CLIENT INFO"), StartsWith(line.substr(0, line.find(" fd="))) &&
                                   Has(" name=worker-7 ") && Has(" flags=eT db=5 ") &&
                                   Has(" user=app ") && Has(" resp=3 lib-name=lib "));
  CHECK(mismatches(c, {{"GET app:k", "abcdef"},
                       {"GET other:k", "nil"},
                       {"SET other:k v", "-NOPERM..."}}) == "");
  CHECK(mismatches(stranger, {{"GET k", "-NOAUTH..."}, {"AUTH 'a secret'", "OK"}}) == "");
  RawConnection newcomer(server.port());
  CHECK(newcomer("AUTH app pw") == "OK");
  CHECK(newcomer.call("CLIENT ID").integer() > id);
  CHECK_THAT(read_file(proc_path(server, "cmdline")) + read_file(proc_path(server, "environ")),
             !Has("a secret"));
}

TEST_CASE("subscriptions, MONITOR and tracking go on, and cached keys are invalidated") {
  InstalledServer server;
  Connection c(server.port());
  RawConnection subscriber(server.port());
  for (const char* request : {"SUBSCRIBE news", "PSUBSCRIBE n*", "SSUBSCRIBE shard"})
    subscriber(request);
  RawConnection tracker(server.port());
  tracker("HELLO 3");
  CHECK(tracker("CLIENT TRACKING on BCAST PREFIX user:") == "OK");
  RawConnection inbox(server.port());
  RawConnection reader(server.port());
  CHECK(reader("CLIENT TRACKING on REDIRECT " + inbox.call("CLIENT ID").text) == "OK");
  inbox("SUBSCRIBE __redis__:invalidate");
  RawConnection monitor(server.port());
  CHECK(monitor("MONITOR") == "OK");

  REQUIRE_THAT(server.upgrade(), Upgraded());
  CHECK(c("PUBLISH news hello") == ":2");
  CHECK(c("SPUBLISH shard hi") == ":1");
  CHECK(subscriber.read() == "[message, news, hello]");
  CHECK(subscriber.read() == "[pmessage, n*, news, hello]");
  CHECK(subscriber.read() == "[smessage, shard, hi]");
  CHECK_THAT(monitor.read(), Has("\"news\" \"hello\""));
  CHECK(tracker.read() == ">[invalidate, nil]");
  CHECK(inbox.read() == "[message, __redis__:invalidate, nil]");
  CHECK(reader("GET user:1") == "nil");
  CHECK(c("MSET other v user:1 v") == "OK");
  CHECK(tracker.read() == ">[invalidate, [user:1]]");
  CHECK(inbox.read() == "[message, __redis__:invalidate, [user:1]]");
}

TEST_CASE("an open transaction goes on, unless it was refused or watches a key") {
  InstalledServer server;
  std::deque<RawConnection> c;
  for (int i = 0; i < 3; ++i) c.emplace_back(server.port());
  CHECK(c[2]("WATCH w") == "OK");
  for (RawConnection& each : c)
    CHECK(mismatches(each, {{"MULTI", "OK"}, {"INCR n", "QUEUED"}}) == "");
  CHECK_THAT(c[1]("NONSENSE"), StartsWith("-ERR"));

  REQUIRE_THAT(server.upgrade(), Upgraded());
  CHECK(mismatches(c[0], {{"INCR n", "QUEUED"}, {"EXEC", "[:1, :2]"}}) == "");
  CHECK_THAT(c[1]("EXEC"), StartsWith("-EXECABORT"));
  CHECK(mismatches(c[2], {{"EXEC", "nil"}, {"GET n", "2"}}) == "");
}

TEST_CASE("blocked clients keep their order, their timeouts and the requests behind them") {
  InstalledServer server;
  Connection c(server.port());
  std::deque<RawConnection> waiters;
  for (int i = 0; i < 5; ++i) waiters.emplace_back(server.port());
  // They block in the opposite order to that of their ids.
  for (int i = 4; i >= 0; --i) {
    waiters[i].send_bytes("BLPOP queue 0\r\nECHO behind\r\n");
    REQUIRE(eventually([&] { return c.info_number("blocked_clients") == 5 - i; }));
  }
  RawConnection timed(server.port());
  timed.send("BLPOP never 1");

  // It would never time out if each upgrade began its wait anew.
  REQUIRE(eventually([&] {
    return server.upgrade().starts_with("Upgraded") && c.info_number("blocked_clients") == 5;
  }));
  CHECK(timed.read() == "nil");
  CHECK(c("RPUSH queue 4 3 2 1 0") == ":5");
  for (int i = 0; i < 5; ++i) {
    CHECK(waiters[i].read() == "[queue, " + std::to_string(i) + "]");
    CHECK(waiters[i].read() == "behind");
  }
}

TEST_CASE("a slow reader gets the rest of its replies, and then those of its waiting requests") {
  InstalledServer server;
  Connection c(server.port());
  const std::string value = times_over("0123456789", 800'000);
  CHECK(c({"SET", "big", value}) == "OK");
  RawConnection slow(server.port());
  slow.send_bytes(times_over("GET big\r\nINCR n\r\n", 4) + "QUIT\r\n");
  REQUIRE(eventually([&] { return c.info_number("mem_clients_normal") > 1'000'000; }));
  for (int i = 1; i <= 4; ++i) {
    REQUIRE_THAT(server.upgrade(), Upgraded());
    CHECK((slow.read() == value));
    CHECK(slow.read_reply().integer() == i);
  }
  CHECK(slow.read_until_closed() == "+OK\r\n");
}

TEST_CASE("the settings, users, scripts and pause in force are kept, whatever the files now say") {
  const TempDir etc;
  const std::string users = etc.write("users.acl", "user default on nopass ~* &* +@all\n");
  const std::string more = etc.write("more.conf", "rename-command flushall wipe\nhz 50\n");
  InstalledServer server({"--aclfile", users, "--include", more});
  Connection c(server.port());
  CHECK(c("CONFIG SET maxmemory 20mb notify-keyspace-events KEA maxmemory-clients 40%") == "OK");
  CHECK(c("ACL SETUSER live on >pw &news +ping") == "OK");
  const std::string sha = c("SCRIPT LOAD 'return 7'");
  const std::string settings = c("CONFIG GET *");
  const std::string rules = c("ACL LIST");
  write_file(users, "nonsense");
  fs::remove(more);
  CHECK(c("CLIENT PAUSE 600000 WRITE") == "OK");
  RawConnection writer(server.port());
  writer.send("SET k v");

  REQUIRE_THAT(server.upgrade(), Upgraded());
  CHECK(eventually([&] { return c.info_number("blocked_clients") == 1; }));
  CHECK(mismatches(c, {{"GET k", "nil"}, {"CLIENT UNPAUSE", "OK"}}) == "");
  CHECK(writer.read() == "OK");
  CHECK(c("CONFIG GET *") == settings);
  CHECK(c("ACL LIST") == rules);
  CHECK(c("EVALSHA " + sha + " 0") == ":7");
  CHECK(mismatches(c, {{"FLUSHALL", "-ERR unknown command..."}, {"WIPE", "OK"}}) == "");
}

TEST_CASE("a TLS connection is closed only after the replies to all that has run") {
  const TlsIdentity own;
  const ReservedPort port;
  InstalledServer server({"--tls-port", port.text(), "--tls-cert-file", own.certificate,
                          "--tls-key-file", own.key, "--tls-auth-clients", "no"});
  Connection c(server.port());
  const auto incr = [&](const char* times) {
    return Words{"redis-cli", "-p", port.text(), "--tls", "--insecure", "-r", times, "INCR", "n"};
  };
  Process counting(incr("-1"));
  REQUIRE(eventually([&] { return c("GET n").size() > 3; }));
  REQUIRE_THAT(server.upgrade(), Upgraded() && EndsWith("keeping 1 connection"));
  CHECK(counting.wait() != 0);
  const long long count = c.call("GET n").integer();
  CHECK_THAT(counting.output(), Has("\n" + std::to_string(count) + "\n"));
  CHECK(run(incr("1")).output == std::to_string(count + 1) + "\n");
}

}  // namespace
}  // namespace dewar::test
