// Keys of any type, deadlines, databases, SORT, OBJECT and MEMORY.
#include <set>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {

TEST_CASE("RENAME, COPY and MOVE carry a value and its deadline, and that survives kill -9") {
  TestServer server;
  {
    Connection c(server.port());
    CHECK(mismatches(c, {
                            {"HSET a f v", ":1"},
                            {"PEXPIREAT a 9000000000000", ":1"},
                            {"SET b old", "OK"},
                            {"RENAMENX a b", ":0"},
                            {"RENAME a b", "OK"},
                            {"RENAME b b", "OK"},
                            {"RENAME a b", "-ERR no such key"},
                            {"COPY b b", "-ERR source and destination objects are the same"},
                            {"COPY b b DB 2 DB 1", ":1"},
                            {"COPY b c", ":1"},
                            {"HSET c g w", ":1"},
                            {"MOVE b 1", ":0"},
                            {"MOVE b 16", "-ERR DB index is out of range"},
                            {"MOVE c 1", ":1"},
                        }) == "");
  }
  server.kill_and_restart();
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"KEYS *", "[b]"},
                          {"HGETALL b", "[f, v]"},
                          {"SELECT 1", "OK"},
                          {"HGETALL b", "[f, v]"},
                          {"HGETALL c", "[f, v, g, w]"},
                          {"PEXPIRETIME c", ":9000000000000"},
                      }) == "");
}

TEST_CASE("Flushes and swaps survive kill -9") {
  TestServer server;
  {
    Connection c(server.port());
    for (const char* line : {"SET gone 0", "FLUSHALL ASYNC", "SET zero 0", "SELECT 1", "SET one 1",
                             "FLUSHDB", "SET again 1", "SWAPDB 0 1"}) {
      REQUIRE(c(line) == "OK");
    }
  }
  server.kill_and_restart();
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"KEYS *", "[again]"},
                          {"SELECT 1", "OK"},
                          {"RANDOMKEY", "zero"},
                          {"DBSIZE", ":1"},
                          {"SWAPDB 0 16", "-ERR DB index is out of range"},
                          {"FLUSHALL now", "-ERR syntax error"},
                      }) == "");
}

TEST_CASE("A deadline is set only on its conditions, and to the last millisecond there is") {
  TestServer server;
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"SET k v", "OK"},
                          {"EXPIREAT k 9000000000 XX", ":0"},
                          {"EXPIREAT k 9000000000 GT", ":0"},
                          {"EXPIREAT k 9000000000 LT", ":1"},
                          {"EXPIREAT k 9000000001 NX", ":0"},
                          {"EXPIREAT k 9000000000 GT", ":0"},
                          {"PEXPIREAT k 9223372036854775807 GT", ":1"},
                          {"PEXPIRETIME k", ":9223372036854775807"},
                          {"EXPIRETIME k", ":9223372036854776"},
                          {"EXPIRE k 9223372036854775", "-ERR invalid expire time in 'expire'..."},
                          {"EXPIRE k 1 NX GT", "-ERR NX and XX, GT or LT options at the same..."},
                          {"PEXPIREAT k 0", ":1"},
                          {"TTL k", ":-2"},
                      }) == "");
  CHECK(c({"EXPIRE", "k", "1", "a\r\n+OK"}) == "-ERR Unsupported option a  +OK");
}

TEST_CASE("No command sees a key after its deadline") {
  TestServer server;
  Connection c(server.port());
  const Exchange blind[] = {
      {"GET k", "nil"},     {"DEL k", ":0"},       {"KEYS *", "[]"},
      {"RANDOMKEY", "nil"}, {"PERSIST k", ":0"},   {"RENAME k j", "-ERR no such key"},
      {"MOVE k 1", ":0"},   {"DUMP k", "nil"},     {"SCAN 0 COUNT 1000000", "[0, []]"},
      {"INCR k", ":1"},     {"APPEND k ab", ":2"}, {"SET k v NX", "OK"},
  };
  for (const Exchange& exchange : blind) {
    c("SET k 5 PX 2");
    std::this_thread::sleep_for(std::chrono::milliseconds(4));
    CHECK(mismatches(c, {exchange}) == "");
  }
}

TEST_CASE("SCAN finds every key that stays, while others come and go") {
  TestServer server;
  Connection c(server.port());
  Words fill{"MSET"};
  std::set<std::string> expected;
  for (int i = 0; i < 2000; ++i) {
    fill.insert(fill.end(), {*expected.insert("stay:" + std::to_string(i)).first, "v"});
  }
  c(fill);
  c("RPUSH stay:list a");

  std::set<std::string> found;
  std::string cursor = "0";
  int added = 0;
  do {
    const Reply page =
        c.call({"SCAN", cursor, "MATCH", "stay:*", "COUNT", "100", "TYPE", "STRING"});
    cursor = page.items.at(0).text;
    for (const std::string& key : page.items.at(1).texts()) found.insert(key);
    Words more{"MSET"};
    while (more.size() < 400 && added < 10000) {
      more.insert(more.end(), {"new:" + std::to_string(++added), "v"});
    }
    c(more);
    c({"DEL", "new:" + std::to_string(added - 1)});
  } while (cursor != "0");
  CHECK((found == expected));
}

TEST_CASE("SORT reads weights and values from other keys, and may store over one of them") {
  TestServer server;
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"RPUSH ids 3 1 2 10", ":4"},
                          {"MSET w1 b w2 a w3 b", "OK"},
                          {"HSET h2 name two", ":1"},
                          {"SORT ids LIMIT 1 2", "[2, 3]"},
                          {"SORT_RO ids ALPHA DESC", "[3, 2, 10, 1]"},
                          {"SORT ids BY w* ALPHA", "[10, 2, 3, 1]"},
                          {"SORT ids BY w* ALPHA DESC", "[3, 1, 2, 10]"},
                          {"SORT ids BY w*", "-ERR One or more scores can't be converted into..."},
                          {"SORT ids BY none DESC LIMIT 1 2", "[2, 1]"},
                          {"SORT ids LIMIT 0 2 GET # GET h*->name", "[1, nil, 2, two]"},
                          {"SORT_RO ids STORE out", "-ERR syntax error"},
                          {"SORT ids GET w* STORE w1", ":4"},
                          {"LRANGE w1 0 -1", "[b, a, b, ]"},
                          {"SORT ids STORE ids", ":4"},
                          {"LRANGE ids 0 -1", "[1, 2, 3, 10]"},
                          {"SORT missing STORE ids", ":0"},
                          {"EXISTS ids", ":0"},
                      }) == "");
}

TEST_CASE("SORT stays within memory when every element names one large value") {
  TestServer server;
  Connection c(server.port());
  Words push{"RPUSH", "ids"};
  push.resize(20'000, "1");
  c(push);
  c({"SET", "v1", std::string(4 << 20, 'v')});
  CHECK(c("SORT ids BY v* ALPHA LIMIT 0 0") == "[]");
  c("SET out old");
  CHECK_THAT(c("SORT ids BY none GET v* STORE out"), StartsWith("-OOM"));
  CHECK(c("GET out") == "old");
}

TEST_CASE("OBJECT and MEMORY describe a key without counting as a use of it") {
  TestServer server;
  Connection c(server.port());
  const std::string wide(100, 'w');
  const std::pair<Words, std::string> encodings[] = {
      {{"SET", "k", "12"}, "int"},
      {{"SET", "k", "012"}, "embstr"},
      {{"SET", "k", wide}, "raw"},
      {{"RPUSH", "k", wide}, "listpack"},
      {{"RPUSH", "k", std::string(9000, 'w')}, "quicklist"},
      {{"SADD", "k", "1"}, "intset"},
      {{"SADD", "k", "1", "a"}, "listpack"},
      {{"SADD", "k", wide}, "hashtable"},
      {{"HSET", "k", "f", "v"}, "listpack"},
      {{"HSET", "k", "f", wide}, "hashtable"},
      {{"ZADD", "k", "1", "m"}, "listpack"},
      {{"ZADD", "k", "1", wide}, "skiplist"},
  };
  for (const auto& [command, encoding] : encodings) {
    c("DEL k");
    c(command);
    CHECK(c("OBJECT ENCODING k") == encoding);
  }

  c({"SET", "big", std::string(100'000, 'v')});
  const long long unused = c.call("OBJECT FREQ big").integer();
  const long long bytes = c.call("MEMORY USAGE big SAMPLES 0").integer();
  CHECK((bytes > 100'000 && bytes < 200'000));
  CHECK(c.call("OBJECT FREQ big").integer() == unused);
  for (int i = 0; i < 5; ++i) c("TOUCH big");
  CHECK(c.call("OBJECT FREQ big").integer() > unused);
  CHECK(mismatches(c, {
                          {"OBJECT FREQ missing", "nil"},
                          {"OBJECT IDLETIME k", "-ERR idle time is not tracked..."},
                          {"MEMORY USAGE missing", "nil"},
                          {"MEMORY USAGE k SAMPLES -1", "-ERR syntax error"},
                          {"MEMORY STATS", "[keys.count, :2, ..."},
                          {"MEMORY DOCTOR", "No evictions and no damage..."},
                      }) == "");
}

}  // namespace dewar::test
