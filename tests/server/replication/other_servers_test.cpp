// Dewar as the replica and as the primary of Redis and Valkey.
#include "tests/server/replication/helpers.h"
#include "tests/support/other_server.h"
#include "tests/support/tls_identity.h"

namespace dewar::test {
namespace {

// Redis 7.4 and 8.0 may replicate HINCRBYFLOAT as HSET, which costs any replica the field's TTL.
Workload::Shape shape_for(Requester& other) {
  const std::string version = other.info("redis_version");
  return {.field_ttls = !other("HTTL h FIELDS 1 f").starts_with('-'),
          .field_floats = !version.starts_with("7.4.") && !version.starts_with("8.0."),
          .only_for_dewar = false,
          .flushes = true};
}

TEST_CASE("Dewar follows another server, and takes over from it", "[peer]") {
  const std::string program = GENERATE(from_range(other_server_programs()));
  const std::string diskless = GENERATE("yes", "no");
  INFO(program);
  const OtherServer other(program, {"--repl-diskless-sync", diskless, "--repl-diskless-sync-delay",
                                    "0", "--repl-backlog-size", "16mb"});
  Connection primary(other.port());
  Workload workload(6, shape_for(primary));
  workload.run(primary, 3000);
  Node replica(following(other.port()));
  REQUIRE(settled_differences(primary, replica) == "");
  for (int round = 0; round < 4; ++round) {
    workload.run(primary, 1500);
    if (round % 2 == 0) replica.kill_and_restart();
    REQUIRE(settled_differences(primary, replica) == "");
  }
  primary("SET k v");
  CHECK(primary("WAIT 1 0") == ":1");
  CHECK(primary.info("sync_full") == "1");

  CHECK(primary("FAILOVER") == "OK");
  REQUIRE(comes_to(replica, "role", "master"));
  workload.run(replica, 1000);
  CHECK(settled_differences(replica, primary) == "");
  CHECK(replica.number("sync_full") == 0);
}

TEST_CASE("another server follows Dewar, and takes over from it", "[peer]") {
  const std::string program = GENERATE(from_range(other_server_programs()));
  const std::string diskless = GENERATE("disabled", "swapdb");
  INFO(program);
  const OtherServer other(program, {"--repl-diskless-load", diskless});
  Connection replica(other.port());
  Workload workload(7, shape_for(replica));
  Node primary({"--repl-backlog-size", "8mb"});
  workload.run(primary, 3000);
  follow(replica, primary.port());
  REQUIRE(settled_differences(primary, replica) == "");
  for (int round = 0; round < 4; ++round) {
    workload.run(primary, 1500);
    if (round == 2) primary.kill_and_restart();
    REQUIRE(settled_differences(primary, replica) == "");
  }
  primary("SET k v");
  CHECK(primary("WAIT 1 0") == ":1");
  CHECK(primary.number("sync_full") == 0);
  CHECK(replica.info_number("unexpected_error_replies") == 0);

  CHECK(primary("FAILOVER") == "OK");
  REQUIRE(comes_to(replica, "role", "master"));
  workload.run(replica, 1000);
  CHECK(settled_differences(replica, primary) == "");
  CHECK(replica.info("sync_full") == "0");
}

TEST_CASE("Dewar logs in to another server, and that to Dewar, through TLS") {
  const TlsIdentity identity;
  const ReservedPort theirs;
  const ReservedPort ours;
  const auto flags = [&](const ReservedPort& port) {
    return Words{"--tls-cert-file",
                 identity.certificate,
                 "--tls-key-file",
                 identity.key,
                 "--tls-ca-cert-file",
                 identity.certificate,
                 "--tls-port",
                 port.text(),
                 "--tls-replication",
                 "yes",
                 "--masteruser",
                 "copier",
                 "--masterauth",
                 "secret",
                 "--repl-diskless-sync-delay",
                 "0"};
  };
  const OtherServer other("redis-server", flags(theirs));
  Connection redis(other.port());
  Node dewar(flags(ours));
  for (Requester* each : {static_cast<Requester*>(&redis), &dewar.client()})
    (*each)("ACL SETUSER copier on >secret +psync +replconf +ping");
  fill(redis, "k", 1000, 1000);
  follow(dewar, theirs.number());
  CHECK(settled_differences(redis, dewar) == "");
  dewar("REPLICAOF NO ONE");
  redis("SET diverged 1");
  follow(redis, ours.number());
  CHECK(settled_differences(dewar, redis) == "");
}

}  // namespace
}  // namespace dewar::test
