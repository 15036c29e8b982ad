// Streams in the payloads of DUMP and RESTORE. The samples are what real servers dumped after
// kSampleCommands.
#include <regex>

#include "server/rdb/payload.h"
#include "tests/server/support/embedded_server.h"
#include "tests/support/catch.h"
#include "tests/support/other_server.h"

namespace dewar::test {
namespace {

constexpr std::array kSampleCommands{"XADD s 1-5 a 1 b text",
                                     "XADD s 2-0 a -70000 b ''",
                                     "XADD s 2-1 7 other",
                                     "XADD s 900000 a 1 b 2",
                                     "XGROUP CREATE s g 0",
                                     "XGROUP CREATE s idle $",
                                     "XDEL s 2-0",
                                     "XGROUP CREATECONSUMER s g bob",
                                     "XREADGROUP GROUP g alice COUNT 2 STREAMS s >",
                                     "XCLAIM s g carol 0 2-1 TIME 1234 RETRYCOUNT 9"};

std::string sample(const std::string& name) {
  return read_file(source_path("tests/fuzz/corpus/payload_fuzz/" + name));
}

// XINFO STREAM FULL, less what depends on the time or on the server.
std::string facts(Requester& c, const std::string& key) {
  static const std::regex kVaries(
      "(radix-tree-[a-z]+|idmp-[a-z]+|[pi]ids-[a-z]+|nacked-count|lag|active-time), [^,]+, ");
  static const std::regex kTime(":\\d{13}");
  const std::string all = c({"XINFO", "STREAM", key, "FULL", "COUNT", "0"});
  return std::regex_replace(std::regex_replace(all, kVaries, ""), kTime, "time");
}

TEST_CASE("RESTORE reads the streams of Redis 7, Redis 8 and Valkey 9") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  for (const char* line : kSampleCommands) c(line);
  const std::string writer = GENERATE("redis7.0", "redis8", "valkey9");
  CAPTURE(writer);
  REQUIRE(c({"RESTORE", "copy", "0", sample("stream-groups." + writer)}) == "OK");
  CHECK(facts(c, "copy") == facts(c, "s"));
}

TEST_CASE("RESTORE keeps an entry that XNACK released, and one of an idempotent producer") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  REQUIRE(c({"RESTORE", "s", "0", sample("stream-released.redis8")}) == "OK");
  CHECK(c("XLEN s") == ":4");
  CHECK(c("XAUTOCLAIM s g bob 1000000 - COUNT 1 JUSTID") == "[2-1, [1-5], []]");
}

TEST_CASE("DUMP and RESTORE keep everything about a stream") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  for (const char* line : kSampleCommands) {
    c(line);
    server.advance_clock(1);
  }
  if (GENERATE(false, true)) c("XTRIM s MAXLEN 0");
  c("XREADGROUP GROUP g alice STREAMS s 0");
  REQUIRE(c({"RESTORE", "copy", "0", c("DUMP s")}) == "OK");
  CHECK(c("XINFO STREAM copy FULL") == c("XINFO STREAM s FULL"));
}

TEST_CASE("a stream goes to another server and back") {
  const OtherServer other(GENERATE(from_range(other_server_programs())));
  Connection there(other.port());
  EmbeddedServer server;
  EmbeddedClient c(server);
  for (const char* line : kSampleCommands) c(line);
  // Each size is at the edge of two forms in a listpack.
  for (const std::size_t size : {63, 64, 125, 126, 4095, 4096, 16377, 16379, 70000})
    c({"XADD", "s", "*", std::string(size, 'f'), std::string(size, 'v')});
  for (int i = 0; i < 250; ++i) c({"XADD", "s", "*", "n", std::to_string(i * i * i)});
  c("XADD s 18446744073709551615-18446744073709551615 n last");
  there("CONFIG SET sanitize-dump-payload yes");
  REQUIRE(there({"RESTORE", "s", "0", c("DUMP s")}) == "OK");
  CHECK((facts(there, "s") == facts(c, "s")));
  CHECK((there("XREVRANGE s + -") == c("XREVRANGE s + -")));
  REQUIRE(c({"RESTORE", "back", "0", there("DUMP s")}) == "OK");
  CHECK((facts(c, "back") == facts(c, "s")));
}

TEST_CASE("a text whose size Redis 7 spells differently is read rightly or refused") {
  const OtherServer other(GENERATE(from_range(other_server_programs())));
  Connection there(other.port());
  EmbeddedServer server;
  EmbeddedClient c(server);
  const bool valkey = !there.info("valkey_version").empty();
  if (valkey) c("CONFIG SET dump-dialect valkey");
  const Words add{"XADD", "s", "1", "f", std::string(16378, 'v'), "g", "w"};
  c(add);
  if (there({"RESTORE", "s", "0", c("DUMP s")}) != "OK") {
    CHECK((!valkey && there.info("redis_version") < "8.8"));
    there(add);
  }
  REQUIRE(c({"RESTORE", "back", "0", there("DUMP s")}) == "OK");
  CHECK((there("XRANGE s - +") == c("XRANGE s - +")));
  CHECK((c("XRANGE back - +") == c("XRANGE s - +")));
}

TEST_CASE("RESTORE refuses a damaged stream whole, or makes one that dumps again") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  for (const char* line : kSampleCommands) c(line);
  const std::string payload = c("DUMP s");
  const std::string body = payload.substr(0, payload.size() - 10);
  int refused = 0;
  for (std::size_t at = 1; at < body.size(); ++at) {
    for (const int change : {0, 1, 0x80, 0xff}) {
      CAPTURE(at, change);
      std::string damaged = change == 0 ? body.substr(0, at) : body;
      if (change != 0) damaged[at] = static_cast<char>(damaged[at] ^ change);
      server::rdb::seal(damaged, 10);
      c("SET k old");
      if (const std::string reply = c({"RESTORE", "k", "0", damaged, "REPLACE"}); reply == "OK") {
        REQUIRE(c({"RESTORE", "again", "0", c("DUMP k"), "REPLACE"}) == "OK");
        REQUIRE(c("XINFO STREAM again FULL") == c("XINFO STREAM k FULL"));
      } else {
        REQUIRE(reply == "-ERR Bad data format");
        REQUIRE(c("GET k") == "old");
        ++refused;
      }
    }
  }
  CHECK(refused > static_cast<int>(2 * body.size()));
}

}  // namespace
}  // namespace dewar::test
