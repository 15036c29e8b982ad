// Strings, bitmaps and sketches. tests/differential/ compares far more replies with Redis's own;
// these pin what it cannot: limits, large values, restarts and deliberate differences.
#include <random>
#include <thread>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

std::string random_bytes_of(std::mt19937& random, std::size_t size) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

std::string integer_reply(std::size_t value) { return ":" + std::to_string(value); }

// Shows "e1" to "e<count>" to a sketch, `batch` at a time.
void show_elements(Connection& c, const std::string& key, int count, int batch) {
  Words command{"PFADD", key};
  for (int i = 1; i <= count; ++i) {
    command.push_back("e" + std::to_string(i));
    if (i % batch != 0 && i != count) continue;
    c(command);
    command.resize(2);
  }
}

}  // namespace

TEST_CASE("SET's options decide whether it writes, what it answers and the deadline") {
  TestServer server;
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"SET k a XX", "nil"},
                          {"set k a nx get", "nil"},
                          {"SET k b NX GET", "a"},
                          {"SET k b PXAT 9000000000000", "OK"},
                          {"SET k c KEEPTTL GET", "b"},
                          {"APPEND k 1", ":2"},
                          {"SETRANGE k 0 4", ":2"},
                          {"INCR k", ":42"},
                          {"INCRBYFLOAT k 0.5", "42.5"},
                          {"PEXPIRETIME k", ":9000000000000"},
                          {"GETEX k PERSIST", "42.5"},
                          {"TTL k", ":-1"},
                          {"SET k d EX 1 KEEPTTL", "-ERR syntax error"},
                          {"SET k d NX XX", "-ERR syntax error"},
                          {"SET k d EX 0", "-ERR invalid expire time in 'set' command"},
                          {"PSETEX k 9223372036854775807 d", "-ERR invalid expire time in 'pse..."},
                          {"SET k d EXAT 1 GET", "42.5"},
                          {"DBSIZE", ":0"},
                          {"RPUSH k a", ":1"},
                          {"SET k e GET", "-WRONGTYPE ..."},
                          {"MGET k", "[nil]"},
                          {"MSETNX other 1 k 2", ":0"},
                          {"MSET k 1 k 2", "OK"},
                          {"MGET k other", "[2, nil]"},
                      }) == "");
}

TEST_CASE("No command grows a string past proto-max-bulk-len") {
  TestServer server({"--proto-max-bulk-len", "1mb"});
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"SETRANGE k 1048575 ab", "-ERR string exceeds maximum allowed size..."},
                          {"SETRANGE k 9223372036854775807 a", "-ERR string exceeds maximum..."},
                          {"SETBIT k 8388608 1", "-ERR bit offset is not an integer or out..."},
                          {"BITFIELD k SET i64 #9223372036854775807 1", "-ERR bit offset is..."},
                          {"EXISTS k", ":0"},
                          {"SETRANGE k 1048575 a", ":1048576"},
                          {"APPEND k b", "-ERR string exceeds maximum allowed size..."},
                          {"INCR k", "-ERR value is not an integer or out of range"},
                          {"LCS k k", "-ERR Insufficient memory, transient memory for LCS..."},
                          {"STRLEN k", ":1048576"},
                      }) == "");
}

TEST_CASE("A write that the pool cannot hold is refused and changes nothing") {
  TestServer server;
  Connection c(server.port());
  REQUIRE(c("SET k old") == "OK");
  CHECK(c("SETRANGE k 100000000 x").starts_with("-OOM"));
  CHECK(c("SETBIT k 800000000 1").starts_with("-OOM"));
  CHECK(c("BITFIELD k SET u8 0 1 SET u8 800000000 1").starts_with("-OOM"));
  CHECK(c({"MSET", "k", "new", std::string(70000, 'k'), "v"}).starts_with("-ERR"));
  CHECK(c("GET k") == "old");
}

TEST_CASE("An MSET that can never fit evicts nothing") {
  TestServer server({"--pool-size", "8mb"});
  Connection c(server.port());
  const std::string value(1 << 20, 'v');
  REQUIRE(c({"SET", "old", value}) == "OK");
  Words command{"MSET"};
  for (int i = 0; i < 10; ++i) command.insert(command.end(), {std::to_string(i), value});
  CHECK_THAT(c(command), StartsWith("-OOM"));
  CHECK(c("KEYS *") == "[old]");
}

TEST_CASE("Edits to a large string match a model, across kill -9") {
  TestServer server;
  std::mt19937 random(7);
  std::string model = random_bytes_of(random, 700'001);
  REQUIRE(Connection(server.port())({"SET", "k", model}) == "OK");

  for (int run = 0; run < 3; ++run) {
    Connection c(server.port());
    for (int step = 0; step < 40; ++step) {
      const std::string bytes = random_bytes_of(random, 1 + random() % 3000);
      const std::size_t at = random() % (model.size() + 5000);
      model.resize(std::max(model.size(), at + bytes.size()));
      model.replace(at, bytes.size(), bytes);
      REQUIRE(c({"SETRANGE", "k", std::to_string(at), bytes}) == integer_reply(model.size()));
      REQUIRE(c({"APPEND", "k", bytes}) == integer_reply(model.append(bytes).size()));

      const std::size_t first = random() % model.size();
      const std::size_t last = first + random() % 200'000;
      const auto bit = [&](std::size_t i) { return (model[i / 8] >> (7 - i % 8) & 1) != 0; };
      std::size_t ones = 0;
      for (std::size_t i = first; i <= last; ++i) ones += bit(i) ? 1 : 0;
      const std::string range = std::to_string(first) + " " + std::to_string(last);
      REQUIRE(c("BITCOUNT k " + range + " BIT") == integer_reply(ones));
      REQUIRE((c.call("GETRANGE k " + range).text == model.substr(first, last - first + 1)));
    }
    server.kill_and_restart();
    REQUIRE((Connection(server.port()).call("GET k").text == model));
  }
}

TEST_CASE("A string is replaced or deleted only if its value passes the test") {
  TestServer server;
  Connection c(server.port());
  CHECK(mismatches(
            c,
            {
                {"SET k a IFEQ ''", "nil"},
                {"SET k hello IFNE a", "OK"},
                {"DIGEST k", "9555e8555c62dcfd"},
                {"SET k a IFEQ hellO GET", "hello"},
                {"SET k a IFDNE 9555e8555c62dcfd", "nil"},
                {"SET k a IFDEQ 9555 GET", "-ERR must be exactly 16 hexadecimal characters"},
                {"SET k a IFEQ hello XX", "-ERR syntax error"},
                {"SET k a IFDEQ 9555E8555C62DCFD", "OK"},
                {"DELEX k IFNE a", ":0"},
                {"DELIFEQ k b", ":0"},
                {"DELIFEQ k a", ":1"},
                {"RPUSH k a", ":1"},
                {"DELIFEQ k a", "-WRONGTYPE ..."},
                {"SET k a IFNE b", "-WRONGTYPE ..."},
                {"DELEX k IFNE b", "-ERR Key should be of string type if conditions are specified"},
                {"DELEX k", ":1"},
            }) == "");
  const std::string large(100'000, 'v');
  c({"SET", "k", large});
  CHECK(c({"DELEX", "k", "IFEQ", large.substr(1) + "w"}) == ":0");
  CHECK(c({"DELEX", "k", "IFEQ", large}) == ":1");
}

TEST_CASE("MSETEX sets all of its keys or none, with one deadline") {
  TestServer server;
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"MSETEX 2 a 1 b 2 NX PXAT 9000000000000", ":1"},
                          {"MSETEX 2 c 3 b 3 NX", ":0"},
                          {"MSETEX 2 a 3 c 3 XX", ":0"},
                          {"MSETEX 2 a 4 c", "-ERR wrong number of key-value pairs"},
                          {"MSETEX 1 a 4 GET", "-ERR syntax error"},
                          {"MSETEX 2 b 5 d 5 KEEPTTL", ":1"},
                          {"COMMAND GETKEYS MSETEX 2 a 1 b 2 EX 5", "[a, b]"},
                      }) == "");
  server.kill_and_restart();
  Connection again(server.port());
  CHECK(mismatches(again, {{"MGET a b c d", "[1, 5, nil, 5]"},
                           {"PEXPIRETIME b", ":9000000000000"},
                           {"TTL d", ":-1"}}) == "");
}

TEST_CASE("Bit searches and combinations cross the pieces that they read in") {
  TestServer server;
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"SETBIT a 400001 1", ":0"},
                          {"SETBIT b 131072 1", ":0"},
                          {"BITPOS a 1", ":400001"},
                          {"BITPOS a 1 3 400000 BIT", ":-1"},
                          {"BITOP OR both a b missing", ":50001"},
                          {"BITCOUNT both", ":2"},
                          {"BITOP ONE some both a missing", ":50001"},
                          {"BITPOS some 1", ":131072"},
                          {"BITCOUNT some", ":1"},
                          {"BITOP DIFF some both b missing", ":50001"},
                          {"BITPOS some 1", ":400001"},
                          {"BITOP DIFF1 some b both missing", ":50001"},
                          {"BITPOS some 1", ":400001"},
                          {"BITOP ANDOR some a b both", ":50001"},
                          {"BITPOS some 1", ":400001"},
                          {"BITOP DIFF some a", "-ERR BITOP DIFF must be called with at least..."},
                          {"BITOP NOT both both", ":50001"},
                          {"BITPOS both 0", ":131072"},
                          {"BITPOS both 0 16385", ":400001"},
                          {"BITPOS both 0 400002 -1 BIT", ":-1"},
                          {"SETBIT both 400001 1", ":0"},
                          {"BITPOS both 0 16385", ":400008"},
                          {"BITOP AND both both a", ":50001"},
                          {"BITCOUNT both", ":1"},
                          {"BITOP XOR both missing", ":0"},
                          {"EXISTS both", ":0"},
                      }) == "");
}

TEST_CASE("BITFIELD wraps, saturates or fails at the ends of a field's range") {
  TestServer server;
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"BITFIELD k SET i64 3 9223372036854775807", "[:0]"},
                          {"BITFIELD k OVERFLOW FAIL INCRBY i64 3 1 OVERFLOW SAT INCRBY i64 3 1",
                           "[nil, :9223372036854775807]"},
                          {"BITFIELD k INCRBY i64 3 1 GET u4 0", "[:-9223372036854775808, :1]"},
                          {"BITFIELD s OVERFLOW SAT SET i8 0 -9223372036854775808 GET i8 0",
                           "[:0, :-128]"},
                          {"BITFIELD u OVERFLOW SAT SET u8 0 -1 INCRBY u8 0 -300", "[:0, :0]"},
                          {"BITFIELD_RO u SET u8 0 1", "-ERR BITFIELD_RO only supports the GET..."},
                      }) == "");
}

TEST_CASE("Counters lose no increment between workers", "[threads]") {
  TestServer server;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      Connection c(server.port());
      for (int n = 0; n < 250; ++n) {
        for (const char* line : {"INCR n", "APPEND s 12345678", "BITFIELD b INCRBY u16 3 1"}) {
          c(line);
        }
      }
    });
  }
  threads.clear();
  Connection c(server.port());
  CHECK(mismatches(c, {{"GET n", "1000"},
                       {"STRLEN s", ":8000"},
                       {"BITFIELD_RO b GET u16 3", "[:1000]"}}) == "");
}

// The expected bytes, lengths and counts are Redis 7.2's for the same elements.
TEST_CASE("Sketches have Redis's bytes and counts, sparse and dense") {
  using namespace std::string_literals;
  TestServer server;
  {
    Connection c(server.port());
    c("PFADD abc a b c");
    CHECK(c("GET abc") == "HYLL\1\0\0\0\0\0\0\0\0\0\0\x80`\xf3\x80P\xb1\x84K\xfb\x80\x42Z"s);
    show_elements(c, "sparse", 1000, 7);
    show_elements(c, "in_place", 3000, 20);
    show_elements(c, "at_once", 3000, 3000);
    show_elements(c, "large", 100'000, 10'000);
    CHECK((c("GET in_place") == c("GET at_once")));
  }
  server.kill_and_restart();
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"STRLEN sparse", ":1906"},
                          {"PFCOUNT sparse", ":1008"},
                          {"STRLEN in_place", ":12304"},
                          {"PFCOUNT in_place", ":2979"},
                          {"PFCOUNT large", ":100853"},
                          {"PFCOUNT sparse in_place missing", ":2979"},
                          {"PFMERGE sparse large", "OK"},
                          {"PFCOUNT sparse", ":100853"},
                          {"PFADD sparse e1", ":0"},
                      }) == "");
}

TEST_CASE("A count that Redis cached in a sketch is used until the sketch changes") {
  using namespace std::string_literals;
  TestServer server;
  Connection c(server.port());
  for (const int elements : {10, 3000}) {
    c("DEL k");
    show_elements(c, "k", elements, elements);
    c({"SETRANGE", "k", "8", "\7\0\0\0\0\0\0\0"s});
    CHECK(c("PFCOUNT k") == ":7");
    CHECK(c("PFADD k v w x y z") == ":1");
    CHECK(c.call("PFCOUNT k").integer() > elements * 9 / 10);
  }
}

TEST_CASE("A string that is not a sound sketch is refused and left alone") {
  using namespace std::string_literals;
  const std::string sparse = "HYLL\1\0\0\0\0\0\0\0\0\0\0\x80"s;
  const std::pair<std::string, std::string> cases[] = {
      {"HYLL", "-WRONGTYPE Key is not a valid HyperLogLog"},
      {"HYLL\2" + sparse.substr(5) + "\x7f\xff", "-WRONGTYPE Key is not a valid HyperLogLog"},
      {"HYLL\0"s + sparse.substr(5) + "\x7f\xff", "-WRONGTYPE Key is not a valid HyperLogLog"},
      {sparse, "-INVALIDOBJ"},
      {sparse + "\x7f", "-INVALIDOBJ"},
      {sparse + "\x7f\xfe\x83", "-INVALIDOBJ"},
      {sparse + "\x7f\xff\x7f\xff\x80", "-INVALIDOBJ"},
  };
  TestServer server;
  Connection c(server.port());
  for (const auto& [value, error] : cases) {
    c({"SET", "k", value});
    for (const char* line : {"PFADD k a", "PFCOUNT k", "PFMERGE k", "PFMERGE other k"}) {
      CHECK_THAT(c(line), StartsWith(error));
    }
    CHECK(c("MGET k other") == "[" + value + ", nil]");
  }
}

}  // namespace dewar::test
