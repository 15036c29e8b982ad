// Kills, broken links and failovers at random moments, under every kind of write, in full pools.
// DEWAR_REPLICATION_KILLS and DEWAR_KILL_SEED change the run.
#include "tests/server/replication/helpers.h"

namespace dewar::test {
namespace {

unsigned from_environment(const char* name, unsigned otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::stoul(text) : otherwise;
}

TEST_CASE("a replica equals its primary after any kills, and never shows half a transaction") {
  const unsigned kills = from_environment("DEWAR_REPLICATION_KILLS", 60);
  const unsigned seed = from_environment("DEWAR_KILL_SEED", 1);
  std::mt19937 random(seed);
  // Only keys with a TTL are evicted, so the pair that transactions keep equal stays.
  const Words flags{"--pool-size",         "24mb", "--maxmemory-policy", "volatile-lru",
                    "--repl-backlog-size", "4mb"};
  std::array<Node, 2> nodes{Node(flags), Node(flags)};
  std::atomic<unsigned> leader = 0;
  const auto primary_port = [&] { return nodes[leader].port(); };
  const auto replica_port = [&] { return nodes[1 - leader].port(); };
  fill(nodes[0], "filler", 12'000, 2000, {"EX", "10000"});
  follow(nodes[1], primary_port());

  std::atomic<long long> torn = 0;
  std::atomic<long long> pairs_seen = 0;
  const Background reader(replica_port, [&](Requester& c) {
    c("SELECT 1");
    const Reply pair = c.call("MGET left right");
    if (pair.items.size() != 2) return;
    ++(pair.items[0].text == pair.items[1].text ? pairs_seen : torn);
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  });

  long long evictions = 0;
  long long continued = 0;
  const auto count = [&](Node& node) {
    evictions += node.number("evicted_keys");
    continued += node.number("sync_partial_ok");
  };
  for (unsigned done = 0; done < kills;) {
    Node& primary = nodes[leader];
    Node& replica = nodes[1 - leader];
    {
      const Background first(primary_port(), random(), {});
      const Background second(primary_port(), random(), {});
      const Background third(primary_port, [n = random()](Requester& c) mutable {
        for (const char* line :
             {"SELECT 1", "MULTI", "INCR left", "INCR right", "EXEC",
              "EVAL \"redis.call('INCR', 'right') redis.call('INCR', 'left')\" 0"})
          c(line);
        fill(c, std::to_string(n++) + ":", 5, 2000, {"EX", "10000"});
      });
      for (const unsigned stop = std::min(kills, done + 20); done < stop; ++done) {
        // Most events come while commands flow, and the rest in a handshake or a full sync.
        if (random() % 4 != 0) {
          INFO(replica.log());
          REQUIRE(comes_to(replica, "master_link_status", "up"));
        }
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
        const unsigned event = random() % 8;
        if (event < 3) replica.kill_and_restart(following(primary.port()));
        if (event >= 2 && event < 5) {
          count(primary);
          primary.kill_and_restart();
        }
        if (event == 5) primary("CLIENT KILL TYPE replica");
        if (event >= 6) replica("CLIENT KILL TYPE master");
      }
    }
    INFO("seed " << seed << ", after " << done << " kills\n" << replica.log());
    REQUIRE(settled_differences(primary, replica) == "");
    count(primary);
    // The next primary is either handed the role, or takes it and leaves the other diverged.
    if (random() % 2 == 0) {
      REQUIRE(primary("FAILOVER") == "OK");
    } else {
      replica("REPLICAOF NO ONE");
      primary("SET diverged 1");
      follow(primary, replica.port());
    }
    REQUIRE(comes_to(replica, "role", "master"));
    leader = 1 - leader;
  }
  CHECK(torn == 0);
  CHECK(pairs_seen > 0);
  CHECK(evictions > 0);
  CHECK(continued > 0);
}

}  // namespace
}  // namespace dewar::test
