// format-N.pool.gz is a pool that a server of format N wrote and stopped on. format-N-log.pool.gz
// is one whose host went down while all its keys were only in the redo log. Each feature bit has a
// pool too, such as format-N-parts.pool.gz. If a change makes these tests fail, it would also lose
// the keys of everyone who upgrades. New pools come from scripts/write-golden-pool.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "storage/pool/pool.h"
#include "tests/golden/contents.h"
#include "tests/golden/pools.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test::golden {
namespace {

const Words kLogFlags{"--pool-size", "64mb", "--pool-sync", "always"};

long long wall_millis() {
  using namespace std::chrono;
  return duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

// Leaves the server stopped, and one key in its pool past its deadline.
void write_pool(TestServer& server, const std::vector<Entry>& contents, int signal = SIGTERM) {
  const long long soon = wall_millis() + 2000;
  Connection c(server.port());
  write_contents(c, contents, soon);
  REQUIRE(server.stop(signal) == (signal == SIGTERM ? 0 : 128 + signal));
  REQUIRE(eventually([&] { return wall_millis() > soon; }));
}

template <class Edit>
void edit_pool(const TestServer& server, Edit edit) {
  const auto medium = storage::open_medium(server.pool_path(), storage::Access::Modify, 0);
  std::atomic<bool> failed{false};
  storage::Persister out(*medium, storage::Durability::Ordered, failed);
  edit(*medium, out);
}

// A copy of a pool that was not stopped is otherwise never trusted.
void trust_as_the_original(const TestServer& server) {
  edit_pool(server, [](const storage::Medium& medium, storage::Persister& out) {
    storage::write_state(out, storage::State::FileId, medium.traits().file_id);
  });
}

void check_contents(const TestServer& server, const std::vector<Entry>& wanted) {
  Connection c(server.port());
  for (int db = 0; db < 16; ++db) {
    REQUIRE(c({"SELECT", std::to_string(db)}) == "OK");
    Words keys;
    for (const Entry& entry : wanted) {
      if (entry.db != db) continue;
      INFO("database " << db << ", key " << entry.key.substr(0, 40));
      keys.push_back(entry.key);
      CHECK(c({"TYPE", entry.key}) == entry.type);
      CHECK((read_value(c, entry.type, entry.key) == entry.value));
      CHECK(c.call({"PEXPIRETIME", entry.key}).integer() == entry.deadline);
    }
    std::sort(keys.begin(), keys.end());
    INFO("database " << db << " has no other key");
    CHECK((c.call("KEYS *").sorted_texts() == keys));
  }
  REQUIRE(c("SELECT 0") == "OK");
  CHECK(c("FCALL length 1 spilled") == ":5000");
  CHECK_THAT(c("FUNCTION LIST WITHCODE"), Has(kLibrary));
  CHECK(c.info("pool_corrupt_records") == "0");
}

// Adds an element that comes last, whatever the type.
void extend(Requester& c, Entry& entry) {
  REQUIRE(c({"SELECT", std::to_string(entry.db)}) == "OK");
  if (entry.type == "string") {
    entry.value[0] += "z";
    CHECK(c({"APPEND", entry.key, "z"}) == fmt::format(":{}", entry.value[0].size()));
  } else if (entry.type == "list") {
    entry.value.emplace_back("z");
    CHECK(c({"RPUSH", entry.key, "z"}) == fmt::format(":{}", entry.value.size()));
  } else if (entry.type == "set") {
    entry.value.emplace_back("z");
    CHECK(c({"SADD", entry.key, "z"}) == ":1");
  } else {
    entry.value.insert(entry.value.end(), {"z", "inf"});
    CHECK((entry.type == "hash" ? c({"HSET", entry.key, "z", "inf"})
                                : c({"ZADD", entry.key, "inf", "z"})) == ":1");
  }
}

TEST_CASE("the golden pool opens with every key, value, deadline and function") {
  TestServer server(TestServer::NotStarted{}, kFlags);
  const bool parts = GENERATE(false, true);
  unpack_golden_pool(server, parts ? "-parts" : "");
  server.start();
  CHECK(Connection(server.port()).info("pool_start") == "clean");
  check_contents(server, parts ? entries_with_parts() : entries());
}

TEST_CASE("the golden pool's values take further changes, which survive kill -9") {
  TestServer server(TestServer::NotStarted{}, kFlags);
  const bool parts = GENERATE(false, true);
  unpack_golden_pool(server, parts ? "-parts" : "");
  server.start();
  std::vector<Entry> changed = parts ? entries_with_parts() : entries();
  Connection c(server.port());
  for (Entry& entry : changed) {
    if (entry.key != "spilled") extend(c, entry);  // the function measures that one
  }
  server.kill_and_restart();
  CHECK(Connection(server.port()).info("pool_start") == "recovered");
  check_contents(server, changed);
}

TEST_CASE("the golden redo log gives back every key, value, deadline and function") {
  TestServer server(TestServer::NotStarted{}, kLogFlags);
  unpack_golden_pool(server, "-log");
  trust_as_the_original(server);
  server.start();
  CHECK(Connection(server.port()).info("pool_start") == "recovered");
  check_contents(server, entries());
}

TEST_CASE("a golden pool with a later release's feature is refused untouched, and loses nothing") {
  constexpr storage::Word kFeature = storage::Word{1} << 54;
  const bool logged = GENERATE(false, true);
  TestServer server(TestServer::NotStarted{}, logged ? kLogFlags : kFlags);
  unpack_golden_pool(server, logged ? "-log" : "");
  trust_as_the_original(server);
  storage::Options later;
  later.extra_features = kFeature;
  const auto open_as_later_release = [&] {
    return storage::Pool(storage::open_medium(server.pool_path(), storage::Access::Modify, 0),
                         later);
  };
  CHECK(open_as_later_release().use_features(kFeature));

  const std::string marked = read_file(server.pool_path());
  REQUIRE_FALSE(server.try_start());
  CHECK(server.wait() == 1);
  CHECK_THAT(server.log(), Has("newer format (features 0x40000000000000)"));
  CHECK((read_file(server.pool_path()) == marked));
  CHECK(open_as_later_release().start() == storage::Start::Recovered);
  CHECK(features_of(server) == kFeature);

  edit_pool(server, [](const storage::Medium& /*medium*/, storage::Persister& out) {
    storage::write_state(out, storage::State::Features, 0);
  });
  server.start();
  check_contents(server, entries());
}

TEST_CASE("the golden pool's large collections are converted to parts without being used") {
  TestServer server(TestServer::NotStarted{}, kFlags);
  unpack_golden_pool(server);
  server.start();
  // Four collections, and the string that was appended to.
  CHECK(eventually(
      [&] { return Connection(server.port()).info_number("pool_converted_values") >= 5; }));
  server.kill_and_restart();
  check_contents(server, entries());
  CHECK(features_of(server) == storage::kFeatureParts);
}

TEST_CASE("a pool of plain strings has no feature bit, so the first release can still open it") {
  TestServer server(kFlags);
  Connection c(server.port());
  CHECK(c({"SET", "large", std::string(300'000, 'v'), "EX", "1000"}) == "OK");
  CHECK(c("APPEND short text") == ":4");
  CHECK(features_of(server) == 0);
  CHECK(c("SADD set member") == ":1");
  CHECK(features_of(server) == storage::kFeatureParts);
}

TEST_CASE("a pool that is written today holds what the golden pool does") {
  TestServer server(kFlags);
  write_pool(server, entries_with_parts());
  server.start();
  check_contents(server, entries_with_parts());
}

// A released format's pools must stay as they are.
TEST_CASE("write the golden pools that this format lacks", "[.write]") {
  if (!std::filesystem::exists(golden_path(""))) {
    TestServer server(kFlags);
    write_pool(server, entries());
    pack_golden_pool(server, "");
  }
  if (!std::filesystem::exists(golden_path("-parts"))) {
    TestServer server(kFlags);
    write_pool(server, entries_with_parts());
    pack_golden_pool(server, "-parts");
  }
  if (!std::filesystem::exists(golden_path("-log"))) {
    TestServer server(kLogFlags);
    write_pool(server, entries(), SIGKILL);
    edit_pool(server, [](const storage::Medium& medium, storage::Persister& out) {
      const storage::Header header(medium);
      INFO("TMPDIR must be on a disk");
      REQUIRE((header.log && header.log->start == 0));
      out.zero(storage::kLanesOffset, header.size - raw(storage::kLanesOffset));
      storage::write_state(out, storage::State::BootId, 0);
    });
    pack_golden_pool(server, "-log");
  }
}

}  // namespace
}  // namespace dewar::test::golden
