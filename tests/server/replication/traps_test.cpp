// The ways in which a replica could come to differ from its primary without anyone noticing.
#include <filesystem>

#include "tests/server/replication/fake_primary.h"

namespace dewar::test {
namespace {

void damage(TestServer& server, const std::string& text) {
  std::string pool = read_file(server.pool_path());
  for (std::size_t at = 0; (at = pool.find(text, at)) != std::string::npos;) pool[at] ^= 1;
  write_file(server.pool_path(), pool);
}

TEST_CASE("a primary that has lost its latest writes does not continue their history") {
  Node primary;
  Node replica(following(primary.port()));
  primary("SET kept 1");
  REQUIRE(catches_up(primary, replica));
  ::kill(primary.pid(), SIGSTOP);
  const std::string earlier = read_file(primary.pool_path());
  ::kill(primary.pid(), SIGCONT);
  primary("SET lost 1");
  REQUIRE(catches_up(primary, replica));
  replica.kill();
  primary.kill();
  write_file(primary.pool_path(), earlier);
  primary.start();
  // These take the offset past the replica's.
  fill(primary, "new", 10, 1);
  replica.start();
  CHECK(settled_differences(primary, replica) == "");
  CHECK(primary.number("sync_full") == 1);
}

TEST_CASE("a key that either side loses to damage costs a full sync") {
  const bool on_primary = GENERATE(true, false);
  Node primary;
  primary("SET victim a-value-to-be-damaged");
  primary("SET other 1");
  Node replica(following(primary.port()));
  REQUIRE(catches_up(primary, replica));
  Node& damaged = on_primary ? primary : replica;
  damaged.stop();
  damage(damaged, "a-value-to-be-damaged");
  damaged.start();
  damaged("GET victim");
  CHECK(logs(damaged, "needs a full sync"));
  CHECK(eventually(
      [&] { return replica("GET victim") == (on_primary ? "nil" : "a-value-to-be-damaged"); }));
  CHECK(settled_differences(primary, replica) == "");
}

TEST_CASE("a damaged backlog is not sent") {
  Node primary;
  Node replica(following(primary.port()));
  REQUIRE(catches_up(primary, replica));
  replica.kill();
  primary("SET k only-in-the-backlog");
  primary("APPEND k !");
  fill(primary, "more", 100, 1000);
  primary.stop();
  damage(primary, "only-in-the-backlog\r\n");
  primary.start();
  replica.start();
  CHECK(settled_differences(primary, replica) == "");
  CHECK(primary.number("sync_full") == 1);
}

TEST_CASE("a primary that comes back empty does not empty its replica") {
  const bool keeps_dir = GENERATE(true, false);
  Node primary;
  Node replica(following(primary.port()));
  primary("SET k v");
  REQUIRE(catches_up(primary, replica));
  primary.kill();
  std::filesystem::remove(primary.pool_path());
  for (const std::string& name : keeps_dir ? Words() : primary.dir().names())
    std::filesystem::remove(primary.dir().file(name));
  primary.start();
  CHECK(logs(replica, "has lost its data"));
  CHECK(primary("SET k w") != "OK");
  CHECK(primary.number("repl_empty_primary_wait_left") > 0);
  CHECK(replica("GET k") == "v");

  SECTION("and gets the data back from it") {
    replica("REPLICAOF NO ONE");
    follow(primary, replica.port());
    CHECK(eventually([&] { return primary("GET k") == "v"; }));
  }
  SECTION("until it is told to serve, or its time is up") {
    primary(keeps_dir ? "REPLICAOF NO ONE" : "CONFIG SET repl-empty-primary-wait 0");
    CHECK(eventually([&] { return primary("SET new 1") == "OK"; }));
    CHECK(settled_differences(primary, replica) == "");
  }
}

TEST_CASE("a replica evicts only what its primary does, and a pool of the same size is enough") {
  Node primary({"--pool-size", "16mb"});
  fill(primary, "before", 30'000, 700);
  REQUIRE(primary.number("evicted_keys") > 0);
  std::optional<Background> writer(std::in_place, primary.port(), 5, Workload::Shape{});
  Node replica(following(primary.port(), {"--pool-size", "16mb"}));
  for (const std::size_t size : {100, 3000, 40, 20'000, 700})
    fill(primary, std::to_string(size) + ":", static_cast<int>(12'000'000 / (size + 300)), size);
  writer.reset();
  CHECK(settled_differences(primary, replica) == "");
  CHECK(replica.number("evicted_keys") == 0);
  CHECK(primary.number("sync_full") == 1);

  // Both pools are full now.
  replica("REPLICAOF NO ONE");
  replica("SET diverged 1");
  follow(replica, primary.port());
  CHECK(settled_differences(primary, replica) == "");
}

TEST_CASE("a full primary makes room for as large a backlog as its replica has") {
  const Words flags{"--pool-size", "24mb", "--repl-backlog-size", "5mb"};
  Node primary(flags);
  fill(primary, "k", 14'000, 2000);
  Node replica(following(primary.port(), flags));
  REQUIRE(settled_differences(primary, replica) == "");
  CHECK(primary.number("repl_backlog_size") == replica.number("repl_backlog_size"));
  CHECK(primary.number("repl_backlog_size") > 4 << 20);
}

TEST_CASE("a replica whose pool is too small says so, and stops") {
  const bool at_sync = GENERATE(true, false);
  Node primary;
  if (at_sync) fill(primary, "k", 20'000, 1000);
  Node replica(following(primary.port(), {"--pool-size", "16mb"}));
  if (!at_sync) {
    REQUIRE(catches_up(primary, replica));
    fill(primary, "k", 20'000, 1000);
  }
  CHECK(logs(replica, "No longer following"));
  CHECK_THAT(replica.info("master_link_error"), Has("too small"));
  CHECK(replica.number("evicted_keys") == 0);
  CHECK(comes_to(primary, "connected_slaves", "0"));
  CHECK(primary.number("sync_full") == 1);
}

TEST_CASE("a replica with too few databases says so, and follows once it has enough") {
  const bool at_sync = GENERATE(true, false);
  Node primary({"--databases", "50"});
  primary("SELECT 40");
  if (at_sync) primary("SET k v");
  Node replica(following(primary.port()));
  if (!at_sync) {
    REQUIRE(catches_up(primary, replica));
    primary("SET k v");
  }
  CHECK(logs(replica, "the primary uses database 40, and the setting databases is 16"));
  Node larger(following(primary.port(), {"--databases", "50"}));
  REQUIRE(catches_up(primary, larger));
  larger("SELECT 40");
  CHECK(larger("GET k") == "v");
}

TEST_CASE("both pools can grow while one follows the other") {
  Node primary({"--pool-size", "16mb"});
  Node replica(following(primary.port(), {"--pool-size", "16mb"}));
  REQUIRE(catches_up(primary, replica));
  const long long backlog = primary.number("repl_backlog_size");
  {
    const Background writer(primary.port(), 7, Workload::Shape{});
    REQUIRE(replica("CONFIG SET pool-size 64mb") == "OK");
    REQUIRE(primary("CONFIG SET pool-size 64mb") == "OK");
    fill(primary, "k", 30'000, 1000);
  }
  CHECK(primary.number("evicted_keys") == 0);
  CHECK(eventually([&] { return primary.number("repl_backlog_size") > 2 * backlog; }));
  REQUIRE(catches_up(primary, replica));
  primary.kill_and_restart();
  replica.kill_and_restart();
  CHECK(settled_differences(primary, replica) == "");
  CHECK(primary.number("sync_full") == 0);
}

TEST_CASE("a replica hides what has expired, and leaves its removal to the primary") {
  Node primary;
  Node replica(following(primary.port()));
  REQUIRE(catches_up(primary, replica));
  Connection pauser(primary.port());
  for (const char* line : {"MULTI", "SET k v PX 30", "HSET h a 1 b 2", "HPEXPIRE h 30 FIELDS 1 a",
                           "CLIENT PAUSE 60000 WRITE", "EXEC"})
    pauser(line);
  REQUIRE(catches_up(primary, replica));
  const std::string offset = primary.info("master_repl_offset");
  CHECK(eventually([&] { return replica("GET k") == "nil" && replica("HGET h a") == "nil"; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  for (Node* node : {&primary, &replica}) {
    CHECK(mismatches(*node, {{"GET k", "nil"},
                             {"TTL k", ":-2"},
                             {"KEYS *", "[h]"},
                             {"HGETALL h", "[b, 2]"},
                             {"DBSIZE", ":2"}}) == "");
  }
  CHECK(primary.info("master_repl_offset") == offset);
  pauser("CLIENT UNPAUSE");
  CHECK(eventually([&] { return replica("DBSIZE") == ":1"; }));
  CHECK(replica.number("expired_keys") == 0);
}

TEST_CASE("a late command finds a key that has expired by the replica's clock") {
  FakePrimary primary;
  Node replica(following(primary.port()));
  primary.sync_fully();
  primary.send(resp({"SET", "n", "5", "PXAT", "1000"}) + resp({"HSET", "h", "f", "5"}) +
               resp({"HPEXPIREAT", "h", "1000", "FIELDS", "1", "f"}) + resp({"INCR", "n"}) +
               resp({"PERSIST", "n"}) + resp({"HINCRBY", "h", "f", "1"}) +
               resp({"HPERSIST", "h", "FIELDS", "1", "f"}));
  CHECK(eventually([&] { return replica("HGET h f") == "6"; }));
  CHECK(replica("GET n") == "6");
}

TEST_CASE("a replica never serves part of a full sync") {
  FakePrimary primary;
  Node replica(following(primary.port()));
  primary.await_psync();
  std::string half = "REDIS0009";
  for (int i = 1000; i < 2000; ++i) half += std::string("\0\4", 2) + std::to_string(i) + "\1v";
  primary.begin_full_sync(2 * half.size());
  primary.send(half);
  REQUIRE(eventually([&] { return !replica.info("db0").empty(); }));
  CHECK_THAT(replica("GET 1000"), StartsWith("-LOADING"));

  SECTION("when it is killed") { replica.kill_and_restart(); }
  SECTION("when the link breaks") { primary.hang_up(); }
  CHECK_THAT(primary.await_psync(), Has("?"));
  CHECK_THAT(replica("GET 1000"), StartsWith("-LOADING"));
  CHECK(replica.info("slave_priority") == "0");
  replica("REPLICAOF NO ONE");
  CHECK(replica("DBSIZE") == ":0");
}

TEST_CASE("a command that cannot be applied stops the replica before it") {
  const auto [command, why] = GENERATE(table<Words, std::string>({
      {{"JSON.SET", "k", "$", "1"}, "no such command"},
      {{"LPUSH", "k", "x"}, "WRONGTYPE"},
      {{"SET", "k"}, "number of arguments"},
      {{"CONFIG", "SET", "maxclients", "1"}, "not one for a primary"},
  }));
  FakePrimary primary;
  Node replica(following(primary.port()));
  primary.sync_fully();
  const std::string before = resp({"SET", "before", "1"});
  primary.send(before + resp({"MULTI"}) + resp({"SET", "half", "1"}) + resp(command) +
               resp({"EXEC"}) + resp({"SET", "after", "1"}));
  REQUIRE(logs(replica, "No longer following"));
  CHECK(replica.info("master_link_status") == "down");
  CHECK_THAT(replica.info("master_link_error"), Has(command[0]) && Has(why));
  CHECK(replica("MGET before half after") == "[1, nil, nil]");
  CHECK(replica.number("slave_repl_offset") == 100 + std::ssize(before));
}

TEST_CASE("a transaction that a broken link cuts short is asked for again") {
  FakePrimary primary;
  Node replica(following(primary.port()));
  primary.sync_fully();
  const std::string select = resp({"SELECT", "3"});
  const std::string half = resp({"MULTI"}) + resp({"SET", "a", "1"});
  primary.send(select + half);
  REQUIRE(comes_to(replica, "slave_read_repl_offset",
                   std::to_string(100 + select.size() + half.size())));
  replica.kill_and_restart();
  CHECK(primary.await_psync() ==
        resp({"PSYNC", FakePrimary::kId, std::to_string(101 + select.size())}));
  replica("SELECT 3");
  CHECK(replica("GET a") == "nil");
  primary.send("+CONTINUE\r\n" + half + resp({"EXEC"}));
  CHECK(eventually([&] { return replica("GET a") == "1"; }));
}

TEST_CASE("a file that is not RDB does not cost a replica its data") {
  FakePrimary primary;
  Node replica(following(primary.port()));
  primary.sync_fully();
  REQUIRE(comes_to(replica, "master_link_status", "up"));
  primary.await_psync();
  primary.begin_full_sync(12);
  primary.send("Hello, world");
  CHECK(logs(replica, "not an RDB file"));
  CHECK(replica("GET k") == "v");
}

}  // namespace
}  // namespace dewar::test
