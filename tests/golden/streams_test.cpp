// format-N-streams.pool.gz has every kind of row that a stream has, in small and large streams.
#include "tests/golden/pools.h"

namespace dewar::test::golden {
namespace {

constexpr int kStreamEntries = 400;
const std::string kLongName(5000, 'n');

std::string stream_id(int number) {
  return fmt::format("{}-{}", 1'700'000'000'000 + number / 3, number % 3);
}
std::string stream_value(int number) {
  return number == 200 ? std::string(9000, 'v') : std::to_string(number);
}

void write_streams(TestServer& server) {
  std::vector<Words> commands;
  for (const char* line :
       {"XADD empty MAXLEN 0 5-5 a b", "XADD small 1-1 a 1 b 2", "XADD small 2-1 '' ''",
        "XADD small 18446744073709551615-7 last 3", "XDEL small 2-1",
        "PEXPIREAT small 9000000000000", "XGROUP CREATE large idle $ MKSTREAM",
        "XGROUP CREATE large g 0 ENTRIESREAD 0"}) {
    commands.push_back(split_words(line));
  }
  for (int i = 0; i < kStreamEntries; ++i)
    commands.push_back({"XADD", "large", stream_id(i), "n", stream_value(i)});
  commands.push_back(
      {"XREADGROUP", "GROUP", "g", "alice", "COUNT", "300", "STREAMS", "large", ">"});
  commands.push_back(
      {"XCLAIM", "large", "g", kLongName, "0", stream_id(20), "TIME", "1234", "RETRYCOUNT", "300"});
  commands.push_back({"XACK", "large", "g", stream_id(0)});
  commands.push_back({"XTRIM", "large", "MINID", stream_id(10)});
  Connection c(server.port());
  for (const Words& command : commands) REQUIRE(c.call(command).type != '-');
  REQUIRE(server.stop() == 0);
}

void check_streams(const TestServer& server) {
  Connection c(server.port());
  CHECK(mismatches(
            c, {{"DBSIZE", ":3"},
                {"TYPE empty", "stream"},
                {"XLEN empty", ":0"},
                {"XADD empty 5-5 a b", "-ERR The ID specified in XADD is equal or smaller..."},
                {"XRANGE small - +", "[[1-1, [a, 1, b, 2]], [18446744073709551615-7, [last, 3]]]"},
                {"PEXPIRETIME small", ":9000000000000"},
                {"XINFO GROUPS large",
                 "[[name, g, consumers, :2, pending, :299, last-delivered-id, 1700000000099-2, "
                 "entries-read, :300, lag, :100], [name, idle, consumers, :0, pending, :0, "
                 "last-delivered-id, 0-0, entries-read, nil, lag, :390]]"}}) == "");
  CHECK_THAT(c("XINFO STREAM small"), Has("max-deleted-entry-id, 2-1, entries-added, :3,"));
  CHECK(c("XPENDING large g") == fmt::format("[:299, {}, {}, [[alice, 298], [{}, 1]]]",
                                             stream_id(1), stream_id(299), kLongName));
  CHECK_THAT(c("XINFO STREAM large FULL"),
             Has(fmt::format("pel-count, :1, pending, [[{}, :1234, :300]]", stream_id(20))));
  const Reply entries = c.call("XRANGE large - +");
  REQUIRE(entries.items.size() == kStreamEntries - 10);
  for (int i = 10; i < kStreamEntries; ++i)
    CHECK(entries.items[i - 10].render() ==
          fmt::format("[{}, [n, {}]]", stream_id(i), stream_value(i)));
  CHECK(c.info("pool_corrupt_records") == "0");
}

TEST_CASE("the golden pool of streams opens whole, and takes changes that survive kill -9") {
  TestServer server(TestServer::NotStarted{}, kFlags);
  unpack_golden_pool(server, "-streams");
  server.start();
  check_streams(server);
  CHECK(mismatches(*std::make_unique<Connection>(server.port()),
                   {{"XADD empty 5-* a b", "5-6"},
                    {"XGROUP DELCONSUMER large g alice", ":298"},
                    {"XGROUP CREATECONSUMER large g bob", ":1"}}) == "");
  server.kill_and_restart();
  Connection c(server.port());
  CHECK(c("XLEN empty") == ":1");
  CHECK(c("XPENDING large g") ==
        fmt::format("[:1, {0}, {0}, [[{1}, 1]]]", stream_id(20), kLongName));
}

TEST_CASE("streams that are written today read as the golden pool's do") {
  TestServer server(kFlags);
  write_streams(server);
  server.start();
  check_streams(server);
}

TEST_CASE("a pool gets the feature bit of streams only with its first one") {
  TestServer server(kFlags);
  Connection c(server.port());
  for (const char* line : {"RPUSH list a", "XADD list * a b", "XADD s NOMKSTREAM * a b",
                           "XADD s 0-0 a b", "XGROUP CREATE s g x MKSTREAM", "XTRIM s MAXLEN 0"}) {
    c(line);
  }
  CHECK(features_of(server) == storage::kFeatureParts);
  CHECK(c("XGROUP CREATE s g 0 MKSTREAM") == "OK");
  CHECK(features_of(server) == (storage::kFeatureParts | storage::kFeatureStreams));
}

TEST_CASE("write the golden pool of streams, if this format lacks it", "[.write]") {
  if (std::filesystem::exists(golden_path("-streams"))) return;
  TestServer server(kFlags);
  write_streams(server);
  pack_golden_pool(server, "-streams");
}

}  // namespace
}  // namespace dewar::test::golden
