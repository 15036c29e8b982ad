// Snapshots that are taken while clients write.
#include "tests/server/replication/helpers.h"

namespace dewar::test {
namespace {

void add_fields(Requester& server, const std::string& key, int count) {
  for (int from = 0; from < count; from += 1000) {
    Words set{"HSET", key};
    for (int i = from; i < from + 1000; ++i)
      set.insert(set.end(), {"field" + std::to_string(i), "0"});
    server(set);
  }
}

TEST_CASE("a full sync under writes of every kind ends equal") {
  Node primary({"--pool-size", "64mb"});
  fill(primary, "k", 20'000, 100);
  add_fields(primary, "huge", 50'000);
  primary({"SET", "long", std::string(5 << 20, 'x')});
  Workload(8, {.keys = 300}).run(primary, 10'000);
  Node replica({"--pool-size", "64mb"});
  for (unsigned round = 0; round < 3; ++round) {
    {
      const Background writer(primary.port(), 10 + round, {.keys = 300, .only_for_dewar = false});
      const Background counter(
          [&] { return primary.port(); },
          [n = 0](Requester& c) mutable {
            n = (n + 7919) % 20'000;
            c({"HINCRBY", "huge", "field" + std::to_string(n), "1"});
            c({"APPEND", "k" + std::to_string(n), "+"});
            c({"SETRANGE", "long", std::to_string(n * 200), std::to_string(n)});
          });
      replica("REPLICAOF NO ONE");
      replica("SET diverged 1");
      follow(replica, primary.port());
      REQUIRE(comes_to(replica, "master_link_status", "up"));
    }
    REQUIRE(settled_differences(primary, replica) == "");
  }
  CHECK(primary.number("sync_full") == 3);
}

TEST_CASE("a reader that stalls holds up no write, and still gets the data of one moment") {
  Node primary({"--pool-size", "128mb"});
  fill(primary, "k", 30'000, 1000);
  add_fields(primary, "huge", 50'000);
  const Contents before = contents_of(primary);

  RawConnection reader(primary.port());
  reader("REPLCONF capa eof");
  reader("REPLCONF rdb-only 1");
  reader.send("SYNC");
  const std::string mark = reader.read_bytes(47).substr(5, 40);
  fill(primary, "k", 30'000, 900);
  primary("HSET huge field7 changed");
  primary("SWAPDB 0 1");
  primary("SET new 1");
  const std::string bytes = reader.read_until_closed();
  REQUIRE_THAT(bytes.substr(bytes.size() - 40), Catch::Matchers::Equals(mark));

  Node copy({"--pool-size", "128mb"});
  const std::string file = copy.dir().write("copy.rdb", bytes.substr(0, bytes.size() - 40));
  CHECK(run({build_path("dewar"), "import", "--file", file, "--port", std::to_string(copy.port())})
            .exit_code == 0);
  CHECK(differences(before, contents_of(copy)) == "");
}

TEST_CASE("a flush during a full sync reaches the replica") {
  Node primary({"--pool-size", "64mb"});
  fill(primary, "k", 40'000, 1000);
  Node replica(following(primary.port(), {"--pool-size", "64mb"}));
  REQUIRE(eventually(
      [&] { return primary.number("connected_slaves") == 1 && !replica.info("db0").empty(); }));
  ::kill(replica.pid(), SIGSTOP);
  primary("FLUSHALL");
  fill(primary, "new", 40'000, 1000);
  ::kill(replica.pid(), SIGCONT);
  CHECK(settled_differences(primary, replica) == "");
}

TEST_CASE("several replicas can ask for a full sync at once") {
  Node primary;
  fill(primary, "k", 20'000, 100);
  std::optional<Background> writer(std::in_place, primary.port(), 9, Workload::Shape{});
  std::array<Node, 3> replicas;
  for (Node& replica : replicas) follow(replica, primary.port());
  for (Node& replica : replicas) REQUIRE(comes_to(replica, "master_link_status", "up"));
  writer.reset();
  for (Node& replica : replicas) CHECK(settled_differences(primary, replica) == "");
}

}  // namespace
}  // namespace dewar::test
