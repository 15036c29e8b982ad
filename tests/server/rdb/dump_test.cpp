// DUMP and RESTORE. The samples, which also seed the fuzzer, are what real servers dumped after
// the commands below; a file's last suffix names the server.
#include <random>

#include "server/rdb/payload.h"
#include "tests/server/support/tools.h"
#include "tests/support/catch.h"
#include "tests/support/other_server.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

using namespace std::string_literals;

struct DumpedValue {
  std::string name;
  Words writers;
  std::string command;
};

std::vector<DumpedValue> dumped_values() {
  const std::string integers =
      "0 12 13 -1 127 128 -4096 4096 -32768 32768 -8388608 8388608 -2147483648 2147483648 "
      "-9223372036854775808";
  const auto run = [](std::size_t size, char c) { return " " + std::string(size, c); };
  std::string repetitive;
  for (int i = 0; i < 200; ++i) repetitive += "ab";
  return {
      {"string-integer", {"redis6", "redis7.2", "redis8", "valkey9"}, "SET k -70000"},
      {"string-repetitive", {"redis6"}, "SET k " + repetitive},
      {"list-mixed",
       {"redis6", "redis7.2", "plain-nodes.redis7.2", "redis8"},
       "RPUSH k " + integers + " '' a" + run(70, 'b') + run(300, 'c') + run(4096, 'd') +
           run(16378, 'e') + run(20000, 'f') + " g"},
      {"set-short", {"redis6"}, "SADD k 1 -2"},
      {"set-long", {"redis6"}, "SADD k " + integers},
      {"set-small", {"redis6", "redis7.2"}, "SADD k a 1 ''"},
      {"set-large", {"redis6", "redis7.2", "redis8"}, "SADD k a 1" + run(70, 'b')},
      {"hash-small",
       {"redis6", "redis7.2", "persisted.redis8", "persisted.valkey9"},
       "HSET k a 1 2 ''"},
      {"hash-large", {"redis6"}, "HSET k a 1 2" + run(70, 'b')},
      {"field-ttl.hash-small", {"redis8", "valkey9"}, "HSET k a 1 2 ''"},
      {"field-ttl.hash-large", {"redis8", "valkey9"}, "HSET k a 1 2" + run(70, 'b')},
      {"zset-small", {"redis6", "redis7.2"}, "ZADD k -inf a 0.1 7 3 c 1e300 d"},
      {"zset-large", {"redis6"}, "ZADD k inf a 0.1" + run(70, 'b')},
  };
}

std::string sample_payload(const std::string& name) {
  return read_file(source_path("tests/fuzz/corpus/payload_fuzz/" + name));
}

std::string sealed(std::string body, std::uint16_t version = 11) {
  server::rdb::seal(body, version);
  return body;
}

Words contents_of(Connection& c, const std::string& key) {
  const std::string type = c({"TYPE", key});
  if (type == "list") return c.call({"LRANGE", key, "0", "-1"}).texts();
  if (type == "set") return c.call({"SMEMBERS", key}).sorted_texts();
  if (type == "zset") return c.call({"ZRANGE", key, "0", "-1", "WITHSCORES"}).texts();
  if (type == "hash")
    return {c({"HLEN", key}), c({"HMGET", key, "a", "2"}),
            c({"HPEXPIRETIME", key, "FIELDS", "2", "a", "2"})};
  return {type, c({"GET", key})};
}

}  // namespace

TEST_CASE("RESTORE reads what Redis 6 to 8 and Valkey dump, and what DUMP writes") {
  TestServer server;
  Connection c(server.port());
  for (const DumpedValue& value : dumped_values()) {
    c("DEL k");
    c(value.command);
    if (value.name.starts_with("field-ttl")) c("HPEXPIREAT k 9000000000000 FIELDS 1 a");
    Words payloads;
    for (const char* dialect : {"redis", "valkey"}) {
      c({"CONFIG", "SET", "dump-dialect", dialect});
      payloads.push_back(c("DUMP k"));
    }
    for (const std::string& writer : value.writers) {
      payloads.push_back(sample_payload(value.name + "." + writer));
    }
    for (std::size_t i = 0; i < payloads.size(); ++i) {
      INFO(value.name << " " << i);
      CHECK(c({"RESTORE", "copy", "0", payloads[i], "REPLACE"}) == "OK");
      CHECK((contents_of(c, "copy") == contents_of(c, "k")));
    }
  }
}

TEST_CASE("RESTORE reads the encodings that no sample has") {
  TestServer server;
  Connection c(server.port());
  c({"RESTORE", "text_scores", "0",
     sealed("\3\2\1a\3"
            "1.5\1b\xff")});
  CHECK(c("ZRANGE text_scores 0 -1 WITHSCORES") == "[b, -inf, a, 1.5]");
  c({"RESTORE", "ziplist", "0", sealed("\12\16\16\0\0\0\12\0\0\0\1\0\0\1a\xff"s)});
  CHECK(c("LRANGE ziplist 0 -1") == "[a]");
  c({"RESTORE", "no_ttls", "0", sealed("\30\0\0\0\0\0\0\0\0\1\0\1f\1v"s, 12)});
  CHECK(c("HGETALL no_ttls") == "[f, v]");
}

TEST_CASE("RESTORE leaves out the fields that have expired, and brings a far deadline nearer") {
  TestServer server;
  Connection c(server.port());
  const std::string expired = "\1x\1v\1\0\0\0\0\0\0\0"s;
  c({"RESTORE", "k", "0", sealed("\26\2" + expired + "\1f\1v\0\0\0\0\0\0\0\x70"s, 80)});
  CHECK(c("HPEXPIRETIME k FIELDS 2 x f") == "[:-2, :70368744177663]");
  CHECK(c({"RESTORE", "k", "0", sealed("\26\1" + expired, 80), "REPLACE"}) == "OK");
  CHECK(c("DBSIZE") == ":0");
}

TEST_CASE("Redis and Valkey restore the field TTLs that DUMP writes for them", "[peer]") {
  if (!have_tool("redis-server")) return;
  const OtherServer other(GENERATE(from_range(other_server_programs())));
  Connection theirs(other.port());
  const bool has_field_ttls = theirs("HTTL k FIELDS 1 a") == "[:-2]";
  TestServer server({"--dump-dialect", theirs.info("valkey_version").empty() ? "redis" : "valkey"});
  Connection c(server.port());
  c("HSET k a 1 2 '' c 3");
  c("HPEXPIREAT k 9000000000000 FIELDS 1 a");
  c("HPEXPIREAT k 8000000000000 FIELDS 1 2");
  // An older server must refuse it, since its fields would never expire there.
  REQUIRE((theirs({"RESTORE", "k", "0", c("DUMP k")}) == "OK") == has_field_ttls);
  if (has_field_ttls) CHECK(contents_of(theirs, "k") == contents_of(c, "k"));
}

TEST_CASE("A payload that is refused names the cause and leaves the key and the transaction") {
  const std::string bad_checksum = "-ERR DUMP payload version or checksum are wrong";
  const std::string malformed = "-ERR Bad data format";
  const std::string huge = "\x81\x7f\xff\xff\xff\xff\xff\xff\xff";
  const std::pair<std::string, std::string> cases[] = {
      {"", bad_checksum},
      {"x" + sealed("\0\1a"s).substr(1), bad_checksum},
      {sealed(""), malformed},
      {sealed("\0\2a"s), malformed},
      {sealed("\0\1ab"s), malformed},
      {sealed("\1\0"s), malformed},
      {sealed("\1" + huge + "\1a"), malformed},
      {sealed("\0\xc3\2"s + huge + "\0a"s), malformed},
      {sealed("\0\xc3\2\3\x20\5"s), malformed},
      {sealed("\2\2\1a\1a"), malformed},
      {sealed("\4\2\1f\1v\1f\1w"), malformed},
      {sealed("\3\1\1a\xfd"), malformed},
      {sealed("\20\12\12\0\0\0\1\0\201a\2\xff"s), malformed},
      {sealed("\30\xff\xff\xff\xff\xff\xff\xff\x7f\1\2\1f\1v", 12), malformed},
      {sealed("\26\1\1f\1v\xfe\xff\xff\xff\xff\xff\xff\xff", 80), malformed},
      {sealed("\7\1a"),
       malformed + ": not a string, list, set, sorted set, hash or stream in a known encoding"},
  };
  TestServer server;
  Connection c(server.port());
  for (const auto& [payload, error] : cases) {
    c("MULTI");
    c("SET k old");
    c({"RESTORE", "k", "0", payload, "REPLACE"});
    CHECK(c("EXEC") == "[OK, " + error + "]");
    CHECK(c("GETDEL k") == "old");
  }
}

TEST_CASE("RESTORE refuses a small payload that unpacks to more than the pool") {
  // One literal, then 200,000 copies of 264 bytes: 52,800,001 bytes from 600,002.
  std::string body = "\0\xc3\x80\0\x09\x27\xc2\x80\x03\x25\xaa\x01\0a"s;
  for (int i = 0; i < 200'000; ++i) body += "\xe0\xff\0"s;
  TestServer server;
  Connection c(server.port());
  CHECK_THAT(c({"RESTORE", "k", "0", sealed(body)}), StartsWith("-OOM"));
}

TEST_CASE("Damaged samples with a good checksum are restored or refused, and nothing else") {
  TestServer server;
  Connection c(server.port());
  std::mt19937 random(11);
  for (const DumpedValue& value : dumped_values()) {
    for (const std::string& writer : value.writers) {
      const std::string sample = sample_payload(value.name + "." + writer);
      for (int i = 0; i < 30; ++i) {
        std::string body = sample.substr(0, sample.size() - 10);
        body[random() % body.size()] = static_cast<char>(random());
        if (i % 4 == 0) body.resize(random() % body.size());
        c("DEL k");
        const std::string reply = c({"RESTORE", "k", "0", sealed(body)});
        REQUIRE((reply == "OK" || reply.starts_with("-ERR Bad data format")));
        REQUIRE(c("EXISTS k") == (reply == "OK" ? ":1" : ":0"));
      }
    }
  }
}

TEST_CASE("RESTORE sets the deadline, and replaces a key only when told to") {
  TestServer server;
  Connection c(server.port());
  c("RPUSH k a");
  const std::string payload = c("DUMP k");
  CHECK(c({"RESTORE", "k", "0", payload}) == "-BUSYKEY Target key name already exists.");
  CHECK(c({"RESTORE", "j", "9000000000000", payload, "ABSTTL", "FREQ", "9"}) == "OK");
  CHECK(c({"RESTORE", "k", "1", payload, "ABSTTL", "REPLACE"}) == "OK");
  server.kill_and_restart();
  Connection again(server.port());
  CHECK(mismatches(again, {{"KEYS *", "[j]"}, {"PEXPIRETIME j", ":9000000000000"}}) == "");
}

}  // namespace dewar::test
