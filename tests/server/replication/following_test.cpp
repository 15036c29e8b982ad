// One Dewar following another.
#include <deque>

#include "tests/server/replication/helpers.h"
#include "tests/support/tls_identity.h"

namespace dewar::test {
namespace {

TEST_CASE("a server that never had a replica keeps no backlog") {
  Node server;
  server("SET k v");
  CHECK(server.info("repl_backlog_active") == "0");
  CHECK(server("ROLE") == "[master, :0, []]");
  CHECK(server("WAIT 0 0") == ":0");
  CHECK(server("WAIT 1 10") == ":0");
}

TEST_CASE("a replica gets every kind of key and of write") {
  const std::string sync = GENERATE("no", "everysec");
  Node primary({"--pool-sync", sync});
  Workload workload(1, {.flushes = true});
  workload.run(primary, 3000);
  Node replica(following(primary.port(), {"--pool-sync", sync}));
  REQUIRE(settled_differences(primary, replica) == "");
  CHECK(contents_of(replica).size() > 100);
  for (int round = 0; round < 10; ++round) {
    workload.run(primary, 1500);
    REQUIRE(settled_differences(primary, replica) == "");
  }
  CHECK(primary.number("sync_full") == 1);
}

TEST_CASE("a replica is read-only, and both say what they are") {
  Node primary;
  Node replica;
  replica("SET own 1");
  CHECK(follow(replica, primary.port()) == "OK");
  CHECK(follow(replica, primary.port()) == "OK Already connected to specified master");
  REQUIRE(catches_up(primary, replica));
  CHECK(primary("SET k v") == "OK");
  CHECK(primary("WAIT 1 0") == ":1");
  CHECK(primary("WAIT 2 20") == ":1");
  CHECK(mismatches(replica, {{"GET k", "v"},
                             {"GET own", "nil"},
                             {"SET k w", "-READONLY You can't write against a read only replica."},
                             {"EVAL \"return redis.call('DEL', 'k')\" 0", "-READONLY ..."},
                             {"EVAL \"return redis.call('GET', 'k')\" 0", "v"},
                             {"WAIT 0 0", "-ERR WAIT cannot be used with replica instances..."},
                             {"ROLE", "[slave, 127.0.0.1, :" + std::to_string(primary.port()) +
                                          ", connected, ..."}}) == "");
  CHECK_THAT(primary.info("slave0"),
             StartsWith("ip=127.0.0.1,port=" + std::to_string(replica.port()) + ",state=online"));
  CHECK_THAT(primary("CLIENT LIST TYPE replica"), Has("flags=S"));
  CHECK_THAT(replica("CLIENT LIST TYPE master"), Has("flags=M"));

  CHECK(replica("REPLICAOF NO ONE") == "OK");
  CHECK(replica("SET k w") == "OK");
  CHECK(replica.info("master_replid2") == primary.info("master_replid"));
  CHECK(comes_to(primary, "connected_slaves", "0"));
}

TEST_CASE("a replica's clients see its primary's writes and messages") {
  Node primary;
  Node replica(following(primary.port(), {"--notify-keyspace-events", "K$"}));
  REQUIRE(catches_up(primary, replica));
  Connection subscriber(replica.port());
  Connection reader(replica.port());
  subscriber("SUBSCRIBE news");
  subscriber("SUBSCRIBE __keyspace@0__:k");
  reader.send("XREAD BLOCK 0 STREAMS x 0");
  replica("WATCH k");
  primary("PUBLISH news hello");
  primary("SET k v");
  primary("XADD x 1-1 f v");
  CHECK(subscriber.read() == "[message, news, hello]");
  CHECK(subscriber.read() == "[message, __keyspace@0__:k, set]");
  CHECK(reader.read() == "[[x, [[1-1, [f, v]]]]]");
  CHECK(mismatches(replica, {{"MULTI", "OK"}, {"EXEC", "nil"}}) == "");
}

TEST_CASE("what a waiting client takes is taken on the replica too") {
  Node primary;
  Node replica(following(primary.port()));
  REQUIRE(catches_up(primary, replica));
  primary("XGROUP CREATE x g $ MKSTREAM");
  std::deque<Connection> waiters;
  for (const char* wait :
       {"BLMOVE l m LEFT LEFT 0", "BZPOPMIN z 0", "XREADGROUP GROUP g c BLOCK 0 STREAMS x >"}) {
    waiters.emplace_back(primary.port()).send(wait);
  }
  REQUIRE(comes_to(primary, "blocked_clients", "3"));
  for (const char* write : {"RPUSH l a b", "ZADD z 1 a 2 b", "XADD x * f v"}) primary(write);
  for (Connection& waiter : waiters) waiter.read();
  CHECK(settled_differences(primary, replica) == "");
  CHECK(replica("LRANGE m 0 -1") == "[a]");
}

TEST_CASE("kill -9 of either side, or a broken link, costs no full sync") {
  Node primary;
  Node replica(following(primary.port()));
  Workload workload(2, {});
  REQUIRE(catches_up(primary, replica));
  for (const std::string_view event :
       {"replica", "link", "primary", "both", "restart", "primary"}) {
    INFO(event);
    workload.run(primary, 300);
    if (event == "link") CHECK(primary("CLIENT KILL TYPE replica") == ":1");
    if (event == "replica" || event == "both") replica.kill();
    workload.run(primary, 300);
    if (event == "primary" || event == "both") primary.kill_and_restart();
    if (event == "restart") primary.restart();
    workload.run(primary, 300);
    if (!replica.running()) replica.start();
    REQUIRE(settled_differences(primary, replica) == "");
    CHECK(primary.number("sync_full") == (event == "replica" || event == "link" ? 1 : 0));
  }
}

TEST_CASE("an upgrade in place keeps the roles, and costs no full sync") {
  Node primary;
  Node replica;
  follow(replica, primary.port());
  REQUIRE(catches_up(primary, replica));
  std::optional<Background> writer(std::in_place, primary.port(), 13, Workload::Shape{});
  ::kill(replica.pid(), SIGUSR2);
  REQUIRE(logs(replica, "Upgraded in place"));
  writer.reset();
  REQUIRE(catches_up(primary, replica));
  ::kill(replica.pid(), SIGSTOP);
  primary("SET unconfirmed 1");
  ::kill(primary.pid(), SIGUSR2);
  REQUIRE(logs(primary, "Upgraded in place"));
  CHECK(primary("WAIT 1 20") == ":0");
  ::kill(replica.pid(), SIGCONT);
  CHECK(primary("WAIT 1 0") == ":1");
  CHECK(settled_differences(primary, replica) == "");
  CHECK(primary.number("sync_full") == 0);
}

TEST_CASE("a replica that the backlog has left behind syncs in full") {
  Node primary({"--repl-backlog-size", "256kb"});
  Node replica(following(primary.port()));
  REQUIRE(catches_up(primary, replica));
  replica.kill();
  fill(primary, "k", 3000, 1000);
  replica.start();
  CHECK(settled_differences(primary, replica) == "");
  CHECK(primary.number("sync_partial_err") == 1);
}

TEST_CASE("a replica that stays connected may fall further behind than the backlog") {
  Node primary({"--repl-backlog-size", "256kb", "--pool-size", "64mb"});
  Node replica(following(primary.port(), {"--pool-size", "64mb"}));
  REQUIRE(catches_up(primary, replica));
  ::kill(replica.pid(), SIGSTOP);
  for (int lap = 0; lap < 10; ++lap) fill(primary, "k", 3000, 1000 + lap);
  primary({"SET", "large", std::string(3 << 20, 'x')});
  ::kill(replica.pid(), SIGCONT);
  CHECK(settled_differences(primary, replica) == "");
  CHECK(primary.number("sync_full") == 1);

  primary("CONFIG SET client-output-buffer-limit 'replica 1mb 0 0'");
  ::kill(replica.pid(), SIGSTOP);
  CHECK(eventually([&] {
    fill(primary, "k", 3000, 1000);
    return primary.number("connected_slaves") == 0;
  }));
  ::kill(replica.pid(), SIGCONT);
  CHECK(settled_differences(primary, replica) == "");
}

TEST_CASE("the backlog can be resized, and is freed once no replica has come for a while") {
  Node primary({"--repl-backlog-size", "256kb"});
  Node replica(following(primary.port()));
  REQUIRE(catches_up(primary, replica));
  primary("CONFIG SET repl-backlog-size 4mb repl-backlog-ttl 1");
  CHECK(eventually([&] {
    fill(primary, "k", 10, 100);
    return primary.number("repl_backlog_size") > 3 << 20;
  }));
  CHECK(settled_differences(primary, replica) == "");
  CHECK(primary.number("sync_full") == 1);
  replica.kill();
  CHECK(comes_to(primary, "repl_backlog_active", "0"));
  primary("SET unrecorded 1");
  replica.start();
  CHECK(settled_differences(primary, replica) == "");
}

TEST_CASE("replicas can be chained") {
  Node primary;
  Workload workload(3, {});
  workload.run(primary, 1000);
  Node middle(following(primary.port()));
  std::optional<Background> writer(std::in_place, primary.port(), 4, Workload::Shape{});
  Node last(following(middle.port()));
  REQUIRE(comes_to(last, "master_link_status", "up"));
  middle.kill_and_restart();
  workload.run(primary, 1000);
  writer.reset();
  CHECK(settled_differences(primary, last) == "");
  follow(last, primary.port());
  workload.run(primary, 100);
  CHECK(settled_differences(primary, last) == "");
  CHECK(primary.number("sync_full") == 1);
  CHECK(middle.number("sync_full") == 0);
}

TEST_CASE("min-replicas-to-write refuses writes without enough replicas") {
  Node primary({"--min-replicas-to-write", "1", "--min-replicas-max-lag", "1"});
  const auto set_gives = [&](const char* reply) {
    return eventually([&] { return primary("SET k v") == reply; });
  };
  const char* const refusal = "-NOREPLICAS Not enough good replicas to write.";
  CHECK(primary("SET k v") == refusal);
  CHECK_THAT(primary("EVAL \"return redis.call('SET', 'k', 1)\" 0"), StartsWith("-NOREPLICAS"));
  CHECK(primary("GET k") == "nil");
  Node replica(following(primary.port()));
  CHECK(set_gives("OK"));
  ::kill(replica.pid(), SIGSTOP);
  CHECK(set_gives(refusal));
  ::kill(replica.pid(), SIGCONT);
  CHECK(set_gives("OK"));
}

TEST_CASE("FAILOVER swaps the roles and loses no acknowledged write") {
  Node first;
  Node second(following(first.port()));
  Node third(following(first.port()));
  REQUIRE(catches_up(first, second));
  REQUIRE(catches_up(first, third));
  std::atomic<long long> acknowledged = 0;
  {
    const Background writer([&] { return first.port(); },
                            [&](Requester& c) {
                              if (const Reply reply = c.call("INCR n"); reply.type == ':')
                                acknowledged = reply.integer();
                            });
    REQUIRE(eventually([&] { return acknowledged > 100; }));
    CHECK(first({"FAILOVER", "TO", "127.0.0.1", std::to_string(second.port())}) == "OK");
    REQUIRE(comes_to(first, "master_failover_state", "no-failover"));
  }
  CHECK(first.info("role") == "slave");
  CHECK(second("GET n") == std::to_string(acknowledged));
  CHECK(second("SET k v") == "OK");
  CHECK(settled_differences(second, first) == "");
  CHECK(settled_differences(second, third) == "");
  CHECK(second.number("sync_full") == 0);
}

TEST_CASE("a FAILOVER that cannot finish can be aborted, or times out") {
  Node primary;
  CHECK(primary("FAILOVER") == "-ERR FAILOVER requires connected replicas.");
  Node replica(following(primary.port()));
  REQUIRE(catches_up(primary, replica));
  ::kill(replica.pid(), SIGSTOP);
  primary("SET k v");
  CHECK(primary("FAILOVER") == "OK");
  CHECK(primary.info("master_failover_state") == "waiting-for-sync");
  CHECK(primary("FAILOVER ABORT") == "OK");
  CHECK(primary("SET k w") == "OK");
  CHECK(primary("FAILOVER TIMEOUT 30") == "OK");
  CHECK(primary("SET k x") == "OK");
  CHECK(primary.info("role") == "master");
}

TEST_CASE("a former primary gives up the writes that its successor never had") {
  Node first;
  Node second(following(first.port()));
  first("SET shared 1");
  REQUIRE(catches_up(first, second));
  second("REPLICAOF NO ONE");
  first("SET diverged 1");
  second("SET newer 11111");
  first.kill_and_restart();
  follow(first, second.port());
  CHECK(settled_differences(second, first) == "");
  CHECK(first("GET diverged") == "nil");
}

TEST_CASE("a replica without its primary serves stale data, unless told not to") {
  Node primary;
  Node replica(following(primary.port()));
  primary("SET k v");
  REQUIRE(catches_up(primary, replica));
  primary.kill();
  replica.kill_and_restart();
  CHECK(replica("GET k") == "v");
  replica("CONFIG SET replica-serve-stale-data no");
  CHECK_THAT(replica("GET k"), StartsWith("-MASTERDOWN"));
  primary.start();
  CHECK(eventually([&] { return replica("GET k") == "v"; }));
}

TEST_CASE("a stale replica runs only scripts with allow-stale, and keeps its data from them") {
  Node primary;
  Node replica(following(primary.port()));
  primary("SET k v");
  primary({"FUNCTION", "LOAD", R"(#!lua name=library
    redis.register_function{function_name='strict', callback=function() return 1 end,
                            flags={'no-writes'}}
    redis.register_function{function_name='lenient', callback=function() return 2 end,
                            flags={'no-writes', 'allow-stale'}})"});
  REQUIRE(catches_up(primary, replica));
  const auto eval = [&](const std::string& source) { return replica({"EVAL", source, "1", "k"}); };
  const std::string lenient = "#!lua flags=no-writes,allow-stale\n";
  replica("CONFIG SET replica-serve-stale-data no");
  CHECK(eval(lenient + "return redis.call('GET', KEYS[1])") == "v");

  primary.kill();
  REQUIRE(eventually([&] { return replica("GET k").starts_with("-MASTERDOWN"); }));
  CHECK_THAT(eval("return 1"), StartsWith("-MASTERDOWN"));
  CHECK_THAT(eval("#!lua flags=no-writes\nreturn 1"), StartsWith("-MASTERDOWN"));
  CHECK_THAT(replica("FCALL strict 0"), StartsWith("-MASTERDOWN"));
  CHECK(replica("FCALL lenient 0") == ":2");
  CHECK(eval(lenient + "return redis.call('ECHO', 'here')") == "here");
  for (const char* call : {"return redis.call('GET', KEYS[1])", "return redis.call('DBSIZE')",
                           "return redis.call('SCAN', 0)", "return redis.call('RANDOMKEY')"}) {
    CHECK_THAT(eval(lenient + call),
               StartsWith("-ERR Can not execute the command on a stale replica"));
  }
}

TEST_CASE("a replica logs in, through TLS") {
  const TlsIdentity identity;
  const ReservedPort tls_port;
  const Words tls{"--tls-cert-file", identity.certificate, "--tls-key-file",
                  identity.key,      "--tls-ca-cert-file", identity.certificate};
  Words flags = tls;
  flags.insert(flags.end(), {"--tls-port", tls_port.text()});
  Node primary(flags);
  primary("ACL SETUSER copier on >secret +psync +replconf +ping");
  primary("SET k v");
  flags = tls;
  flags.insert(flags.end(),
               {"--tls-replication", "yes", "--masteruser", "copier", "--masterauth", "mistaken"});
  Node replica(following(tls_port.number(), flags));
  CHECK(logs(replica, "WRONGPASS"));
  CHECK_THAT(replica.log(), !Has("mistaken"));
  replica("CONFIG SET masterauth secret");
  fill(primary, "k", 1000, 1000);
  CHECK(settled_differences(primary, replica) == "");
  fill(primary, "m", 1000, 1000);
  CHECK(settled_differences(primary, replica) == "");

  const TlsIdentity other;
  replica.kill_and_restart({"--tls-ca-cert-file", other.certificate});
  CHECK(logs(replica, "certificate"));
  CHECK(replica.info("master_link_status") == "down");
}

}  // namespace
}  // namespace dewar::test
