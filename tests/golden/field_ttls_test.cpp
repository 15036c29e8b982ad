// format-N-field-ttls.pool.gz holds each form of a hash with TTLs on its fields.
#include <fmt/core.h>

#include <map>

#include "tests/golden/pools.h"
#include "tests/support/catch.h"

namespace dewar::test::golden {
namespace {

constexpr long long kYear3000 = 32'503'680'000'000;

// By key and then by field: the value, and the deadline or -1.
using Hashes = std::map<std::string, std::map<std::string, std::pair<std::string, long long>>>;

Hashes lasting_hashes() {
  Hashes hashes{{"small", {{"a", {"1", kYear3000}}, {"b", {"", -1}}, {"", {"3", (1LL << 46) - 1}}}},
                {"spilled",
                 {{std::string(5000, 'f'), {"1", kYear3000}},
                  {std::string(100, 'f'), {std::string(9000, 'v'), kYear3000 + 1}}}},
                {"small, one expired", {{"kept", {"1", -1}}}},
                {"large, most hidden", {{"kept", {"1", kYear3000}}}}};
  for (int i = 0; i < 200; ++i)
    hashes["large"][fmt::format("field {}", i)] = {"v", i % 4 == 0 ? -1 : kYear3000 + i % 7};
  return hashes;
}

// The server is stopped before its background has erased the fields that expire here.
void write_hashes(TestServer& server) {
  Connection c(server.port());
  for (const auto& [key, fields] : lasting_hashes()) {
    std::map<long long, Words> by_deadline;
    for (const auto& [field, held] : fields)
      by_deadline[held.second].insert(by_deadline[held.second].end(), {field, held.first});
    for (auto& [deadline, words] : by_deadline) {
      words.insert(words.begin(), {"HSETEX", key, "FIELDS", std::to_string(words.size() / 2)});
      if (deadline > 0) words.insert(words.end(), {"PXAT", std::to_string(deadline)});
      REQUIRE(c(words) == ":1");
    }
  }
  Words crowd{"HSETEX", "large, most hidden", "PX", "1", "FIELDS", "200"};
  for (int i = 0; i < 200; ++i) crowd.insert(crowd.end(), {std::to_string(i), ""});
  REQUIRE(c(crowd) == ":1");
  REQUIRE(eventually([&] { return c("HLEN 'large, most hidden'") == ":1"; }));
  c("HSETEX 'small, one expired' PX 1 FIELDS 1 gone 1");
  c("HSETEX 'all expired' PX 1 FIELDS 1 gone 1");
  REQUIRE(c.call("MEMORY USAGE 'large, most hidden'").integer() > 2000);
  REQUIRE(server.stop() == 0);
}

Hashes read_hashes(Connection& c) {
  Hashes hashes;
  for (const std::string& key : c.call("KEYS *").texts()) {
    for (const std::string& field : c.call({"HKEYS", key}).texts()) {
      hashes[key][field] = {c({"HGET", key, field}),
                            c.call({"HPEXPIRETIME", key, "FIELDS", "1", field}).items[0].integer()};
    }
  }
  return hashes;
}

TEST_CASE("the golden pool of field TTLs keeps each deadline, and reclaims what has expired") {
  TestServer server(TestServer::NotStarted{}, kFlags);
  unpack_golden_pool(server, "-field-ttls");
  server.start();
  Hashes expected = lasting_hashes();
  {
    Connection c(server.port());
    CHECK(eventually([&] { return c.info("expired_subkeys") == "2"; }));
    CHECK(eventually([&] { return c.call("MEMORY USAGE 'large, most hidden'").integer() < 2000; }));
    CHECK((read_hashes(c) == expected));
    CHECK(c.info("db0") == "keys=5,expires=0,avg_ttl=0,subexpiry=4");
    for (auto& [key, fields] : expected) {
      c({"HPERSIST", key, "FIELDS", "1", fields.begin()->first});
      fields.begin()->second.second = -1;
      c({"HSETEX", key, "PXAT", std::to_string(kYear3000), "FIELDS", "1", "z", "z"});
      fields["z"] = {"z", kYear3000};
    }
  }
  server.kill_and_restart();
  Connection c(server.port());
  CHECK((read_hashes(c) == expected));
  CHECK(c.info("pool_corrupt_records") == "0");
}

TEST_CASE("a pool gets the feature bit of field TTLs only with its first one") {
  TestServer server(kFlags);
  Connection c(server.port());
  for (const char* line : {"HSETEX h FIELDS 3 a 1 b 2 c 3", "HEXPIRE h 9 XX FIELDS 1 a",
                           "HEXPIRE h 9 FIELDS 1 none", "HGETEX h EX 0 FIELDS 1 b"}) {
    c(line);
  }
  CHECK(features_of(server) == storage::kFeatureParts);
  CHECK(c("HEXPIRE h 9 FIELDS 1 a") == "[:1]");
  CHECK(features_of(server) == (storage::kFeatureParts | storage::kFeatureFieldDeadlines));
}

TEST_CASE("the first release's hashes take field TTLs") {
  TestServer server(TestServer::NotStarted{}, kFlags);
  unpack_golden_pool(server);
  server.start();
  CHECK(Connection(server.port())("HEXPIREAT hash 9000000000 FIELDS 1 c") == "[:1]");
  server.kill_and_restart();
  Connection c(server.port());
  CHECK(c("HGETALL hash") == "[a, 11, c, 3, d, 4]");
  CHECK(c("HEXPIRETIME hash FIELDS 2 a c") == "[:-1, :9000000000]");
}

TEST_CASE("write the golden pool of field TTLs, if this format lacks it", "[.write]") {
  if (std::filesystem::exists(golden_path("-field-ttls"))) return;
  TestServer server(kFlags);
  write_hashes(server);
  pack_golden_pool(server, "-field-ttls");
}

}  // namespace
}  // namespace dewar::test::golden
