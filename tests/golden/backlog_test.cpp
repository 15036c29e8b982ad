// format-N-backlog.pool.gz is a primary's, whose backlog has wrapped and whose id has an ancestor.
#include "tests/golden/pools.h"

namespace dewar::test::golden {
namespace {

constexpr int kBacklogWrites = 3000;

Words backlog_write(int number) { return {"SET", "k", fmt::format("{:-<200}", number)}; }

// The keys "id" and "offset" say where a replica stood before the last hundred writes.
void write_backlog(TestServer& server) {
  TestServer replica({"--replicaof", "127.0.0.1", std::to_string(server.port())});
  Connection c(server.port());
  REQUIRE(eventually([&] { return c("WAIT 1 10") == ":1"; }));
  std::string offset;
  for (int i = 0; i < kBacklogWrites; ++i) {
    if (i == kBacklogWrites - 100) offset = c.info("master_repl_offset");
    REQUIRE(c(backlog_write(i)) == "OK");
  }
  c({"MSET", "id", c.info("master_replid"), "offset", offset});
  replica.kill();
  server.restart();
  REQUIRE(server.stop() == 0);
}

void check_backlog(const TestServer& server) {
  RawConnection c(server.port());
  CHECK(c.info_number("repl_backlog_first_byte_offset") > 1);
  const std::string offset = std::to_string(std::stoll(c("GET offset")) + 1);
  REQUIRE(c({"PSYNC", c("GET id"), offset}) == "CONTINUE");
  for (int i = kBacklogWrites - 100; i < kBacklogWrites; ++i)
    CHECK(c.read_reply().texts() == backlog_write(i));
}

Words backlog_flags() {
  Words flags = kFlags;
  flags.insert(flags.end(), {"--repl-ping-replica-period", "3600"});
  return flags;
}

TEST_CASE("a replica continues from the golden pool's backlog") {
  TestServer server(TestServer::NotStarted{}, backlog_flags());
  unpack_golden_pool(server, "-backlog");
  server.start();
  check_backlog(server);
}

TEST_CASE("a pool gets the feature bit of the backlog only with its first replica") {
  TestServer server(backlog_flags());
  const TempDir dir;
  REQUIRE(
      run({"redis-cli", "-p", std::to_string(server.port()), "--rdb", dir.file("rdb")}).exit_code ==
      0);
  CHECK(features_of(server) == 0);
  write_backlog(server);
  CHECK(features_of(server) == storage::kFeatureBacklog);
  server.start();
  check_backlog(server);
}

TEST_CASE("write the golden pool of the backlog, if this format lacks it", "[.write]") {
  if (std::filesystem::exists(golden_path("-backlog"))) return;
  TestServer server(backlog_flags());
  write_backlog(server);
  pack_golden_pool(server, "-backlog");
}

}  // namespace
}  // namespace dewar::test::golden
