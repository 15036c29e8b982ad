// RDB files: writing them, and `dewar import --file`.
#include <filesystem>

#include "tests/server/replication/fake_primary.h"
#include "tests/support/other_server.h"
#include "tests/support/tls_identity.h"

namespace dewar::test {
namespace {

Outcome tool(Words arguments, int port) {
  arguments.insert(arguments.begin(), build_path("dewar"));
  if (port != 0) arguments.insert(arguments.end(), {"--port", std::to_string(port)});
  return run(arguments);
}

Workload::Shape lasting(bool field_ttls = true) {
  return {.short_lives = false, .field_ttls = field_ttls, .only_for_dewar = false};
}

TEST_CASE("each way of making a backup gives a file that restores everything") {
  Node source({"--dbfilename", "saved.rdb"});
  Workload(11, lasting()).run(source, 4000);
  const std::string file = source.dir().file("saved.rdb");
  SECTION("dewar backup") { CHECK(tool({"backup", file}, source.port()).exit_code == 0); }
  SECTION("for Valkey") {
    CHECK(tool({"backup", file, "--for-valkey"}, source.port()).exit_code == 0);
    CHECK(read_file(file).starts_with("VALKEY"));
  }
  SECTION("redis-cli") {
    CHECK(run({"redis-cli", "-p", std::to_string(source.port()), "--rdb", file}).exit_code == 0);
  }
  SECTION("SAVE") { CHECK(source("SAVE") == "OK"); }
  SECTION("BGSAVE") {
    CHECK(source("BGSAVE") == "Background saving started");
    CHECK(eventually([&] { return std::filesystem::exists(file); }));
  }
  CHECK(source.info("repl_backlog_active") == "0");
  Node target;
  const Outcome imported = tool({"import", "--file", file}, target.port());
  CHECK(imported.exit_code == 0);
  CHECK_THAT(imported.output, Has("100%") && Has("skipped 0"));
  CHECK(differences(source, target) == "");
}

TEST_CASE("other servers load Dewar's files, and Dewar theirs", "[peer]") {
  const std::string program = GENERATE(from_range(other_server_programs()));
  INFO(program);
  const OtherServer other(program, {"--repl-diskless-sync-delay", "0"});
  Connection theirs(other.port());
  Workload(12, lasting(!theirs("HTTL h FIELDS 1 f").starts_with('-'))).run(theirs, 4000);
  Node ours;
  const std::string file = ours.dir().file("backup.rdb");
  REQUIRE(tool({"backup", file}, other.port()).exit_code == 0);
  CHECK(tool({"import", "--file", file}, ours.port()).exit_code == 0);
  CHECK(differences(theirs, ours) == "");

  Words backup{"backup", file};
  if (!theirs.info("valkey_version").empty()) backup.emplace_back("--for-valkey");
  REQUIRE(tool(backup, ours.port()).exit_code == 0);
  const OtherServer loaded(program, {"--dir", ours.dir().path(), "--dbfilename", "backup.rdb"});
  Connection copy(loaded.port());
  REQUIRE(comes_to(copy, "loading", "0"));
  CHECK(differences(theirs, copy) == "");
}

TEST_CASE("a value that is too large for one command is imported in pieces") {
  Node source({"--pool-size", "128mb"});
  for (int i = 0; i < 100; ++i) {
    const std::string text = std::to_string(i) + std::string(100'000, 'x');
    source({"RPUSH", "list", text});
    source({"HSET", "hash", std::to_string(i), text});
    source({"ZADD", "zset", i == 0 ? "-inf" : "0.1", text});
  }
  source({"SET", "string", std::string(9 << 20, 's'), "EX", "10000"});
  source("HEXPIRE hash 10000 FIELDS 2 1 99");
  source("EXPIRE list 10000");
  const std::string file = source.dir().file("backup.rdb");
  REQUIRE(tool({"backup", file}, source.port()).exit_code == 0);
  Node target({"--pool-size", "128mb"});
  target("SET list old");
  CHECK(tool({"import", "--file", file}, target.port()).exit_code == 0);
  CHECK(differences(source, target) == "");
  CHECK(target.info("cmdstat_restore") == "");
}

TEST_CASE("a truncated or damaged file is refused before anything changes") {
  Node source;
  fill(source, "k", 5000, 100);
  const std::string file = source.dir().file("backup.rdb");
  REQUIRE(tool({"backup", file}, source.port()).exit_code == 0);
  const std::string sound = read_file(file);
  std::string flipped = sound;
  flipped[sound.rfind("aaaa")] = 'b';
  Node target;
  for (const auto& [bytes, cause] : std::initializer_list<std::pair<std::string, const char*>>{
           {sound.substr(0, sound.size() / 2), "truncated"},
           {sound.substr(0, sound.size() - 3), "truncated"},
           {flipped, "checksum is wrong"},
           {sound + "*1\r\n", "after its end"},
           {"", "too short"},
           {"port 6379\nsave 60 1\n", "not an RDB file"}}) {
    write_file(file, bytes);
    const Outcome outcome = tool({"import", "--file", file}, target.port());
    CHECK(outcome.exit_code == 1);
    CHECK_THAT(outcome.output, Has(cause) && Has("nothing has been changed"));
  }
  CHECK(target("DBSIZE") == ":0");
}

TEST_CASE("an import lists what it cannot carry, and carries the rest") {
  using namespace std::string_literals;
  const std::string module_key = "\7\4json\x81\x45\xe2\x52\x38\xdf\x91\x2c\3\5\2{}\0"s;
  const std::string expired = "\xfc\1\0\0\0\0\0\0\0\0\3old\1v"s;
  const std::string in_database_20 = "\xfe\x14\0\3far\1v\xfe\0"s;
  Node target;
  const std::string file = target.dir().write(
      "dump.rdb", std::string(FakePrimary::kFile).insert(9, module_key + expired + in_database_20));
  const Outcome outcome = tool({"import", "--file", file}, target.port());
  CHECK(outcome.exit_code == 3);
  CHECK_THAT(outcome.output, Has("skipped db0 \"json\": it belongs to the module ReJSON-RL") &&
                                 Has("skipped db20 \"far\"") && Has("Copied 1 key, skipped 2") &&
                                 Has("1 key had expired"));
  CHECK(target("KEYS *") == "[k]");
}

TEST_CASE("a backup that fails leaves the last one as it was") {
  Node source({"--user", "default", "on", "nopass", "~*", "+@all", "-sync"});
  const TempDir dir;
  const std::string file = dir.write("backup.rdb", "the last one");
  const Outcome outcome = tool({"backup", file}, source.port());
  CHECK(outcome.exit_code == 1);
  CHECK_THAT(outcome.output, Has("NOPERM"));
  CHECK(read_file(file) == "the last one");
  CHECK(dir.names().size() == 1);
}

TEST_CASE("a new pool beside a dump.rdb says how to import it") {
  TestServer server(TestServer::NotStarted{});
  server.dir().write("dump.rdb", FakePrimary::kFile);
  server.start();
  CHECK_THAT(server.log(), Has("dewar import --file"));
  server.restart();
  CHECK_THAT(server.log(), !Has("dewar import --file"));
}

TEST_CASE("the tool speaks TLS, and checks the server's name") {
  const TlsIdentity identity;
  const ReservedPort port;
  Node source({"--tls-cert-file", identity.certificate, "--tls-key-file", identity.key,
               "--tls-ca-cert-file", identity.certificate, "--tls-port", port.text()});
  fill(source, "k", 3000, 1000);
  const auto with_files = [&](Words words) {
    words.insert(words.end(), {"--cacert", identity.certificate, "--cert", identity.certificate,
                               "--key", identity.key});
    return words;
  };
  const std::string url = "rediss://localhost:" + port.text();
  Node target;
  CHECK_THAT(tool({"import", "--from", url}, target.port()).output, Has("self-signed"));
  CHECK_THAT(
      tool(with_files({"import", "--from", "rediss://127.0.0.1:" + port.text()}), target.port())
          .output,
      Has("mismatch"));
  CHECK(tool(with_files({"import", "--from", url}), target.port()).exit_code == 0);
  CHECK(differences(source, target) == "");

  const std::string file = source.dir().file("backup.rdb");
  CHECK(
      tool(with_files({"backup", file, "--tls", "--host", "localhost"}), port.number()).exit_code ==
      0);
  source("FLUSHALL");
  CHECK(tool(with_files({"import", "--file", file, "--to", url}), 0).exit_code == 0);
  CHECK(differences(target, source) == "");
}

}  // namespace
}  // namespace dewar::test
