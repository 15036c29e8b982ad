// The replies of the hash, list, set and sorted-set commands.
#include <set>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {

TEST_CASE("hash commands reply as Redis does") {
  TestServer server;
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"HSET h z 1 a 2 z 3", ":2"},
                          {"HMSET h m text", "OK"},
                          {"HSET h a 1 b", "-ERR wrong number of arguments for 'hset' command"},
                          {"HSETNX h a 9", ":0"},
                          {"HSETNX h e ''", ":1"},
                          {"HGETALL h", "[z, 3, a, 2, m, text, e, ]"},
                          {"HKEYS h", "[z, a, m, e]"},
                          {"HVALS none", "[]"},
                          {"HMGET h a none", "[2, nil]"},
                          {"HMGET none a", "[nil]"},
                          {"HEXISTS h e", ":1"},
                          {"HSTRLEN h m", ":4"},
                          {"HINCRBY h a -5", ":-3"},
                          {"HINCRBY h m 1", "-ERR hash value is not an integer"},
                          {"HINCRBY h z 9223372036854775805",
                           "-ERR increment or decrement would overflow"},
                          {"HINCRBYFLOAT h z 0.25", "3.25"},
                          {"HINCRBYFLOAT h m 1", "-ERR hash value is not a float"},
                          {"HINCRBYFLOAT none f inf", "-ERR value is NaN or Infinity"},
                          {"EXISTS none", ":0"},
                          {"HSCAN h 0 MATCH [za]", "[0, [z, 3.25, a, -3]]"},
                          {"HSCAN h 0 COUNT 0", "-ERR syntax error"},
                          {"HSCAN none 0 COUNT 0", "[0, []]"},
                          {"HSCAN none x", "-ERR invalid cursor"},
                          {"HDEL h z a e none", ":3"},
                          {"HRANDFIELD h -2 WITHVALUES", "[m, text, m, text]"},
                          {"HRANDFIELD h 2", "[m]"},
                          {"HRANDFIELD h 1 WITHSCORES", "-ERR syntax error"},
                          {"HLEN h", ":1"},
                          {"HDEL h m", ":1"},
                          {"EXISTS h", ":0"},
                      }) == "");
  CHECK(c("HSET h f v") == ":1");
  CHECK(c("HSCAN h 0 NOVALUES") == "[0, [f]]");
}

TEST_CASE("list commands reply as Redis does") {
  TestServer server;
  Connection c(server.port());
  CHECK(mismatches(c, {
                          {"RPUSHX l a", ":0"},
                          {"RPUSH l a b a a c a", ":6"},
                          {"LPUSHX l y x", ":8"},
                          {"LRANGE l -100 2", "[x, y, a]"},
                          {"LRANGE l 5 2", "[]"},
                          {"LINDEX l -2", "c"},
                          {"LINDEX l -9", "nil"},
                          {"LINDEX none x", "nil"},
                          {"LPOS l a RANK 2 COUNT 0", "[:4, :5, :7]"},
                          {"LPOS l a RANK -1 COUNT 3 MAXLEN 3", "[:7, :5]"},
                          {"LPOS l q", "nil"},
                          {"LPOS l a RANK 0", "-ERR RANK can't be zero..."},
                          {"LREM l -3 a", ":3"},
                          {"LINSERT l AFTER c d", ":6"},
                          {"LINSERT l BEFORE q d", ":-1"},
                          {"LSET l -6 w", "OK"},
                          {"LSET l 6 w", "-ERR index out of range"},
                          {"LSET none 0 w", "-ERR no such key"},
                          {"LTRIM l 1 -2", "OK"},
                          {"LRANGE l 0 -1", "[y, a, b, c]"},
                          {"RPOPLPUSH l l", "c"},
                          {"LMOVE l other LEFT RIGHT", "c"},
                          {"LMOVE other other RIGHT RIGHT", "c"},
                          {"LMOVE l other UP RIGHT", "-ERR syntax error"},
                          {"LPOP l 0", "[]"},
                          {"LPOP l -1", "-ERR value is out of range, must be positive"},
                          {"LMPOP 2 none l RIGHT COUNT 2", "[l, [b, a]]"},
                          {"LMPOP 2 l LEFT", "-ERR syntax error"},
                          {"LMPOP 0 l LEFT", "-ERR numkeys should be greater than 0"},
                          {"BRPOP none l other 0", "[l, y]"},
                          {"BLPOP l -1", "-ERR timeout is negative"},
                          {"LTRIM other 1 0", "OK"},
                          {"EXISTS l other", ":0"},
                      }) == "");
}

TEST_CASE("set commands reply as Redis does") {
  TestServer server;
  Connection c(server.port());
  CHECK(mismatches(
            c, {
                   {"SADD a 10 2 -1 2", ":3"},
                   {"SADD b 7 2 10", ":3"},
                   {"SMEMBERS a", "[-1, 2, 10]"},
                   {"SMISMEMBER a 2 02", "[:1, :0]"},
                   {"SUNION a none b", "[-1, 2, 7, 10]"},
                   {"SINTER a b", "[2, 10]"},
                   {"SINTER a none", "[]"},
                   {"SDIFF a none b", "[-1]"},
                   {"SINTERCARD 2 a b LIMIT 1", ":1"},
                   {"SINTERCARD 3 a b", "-ERR Number of keys can't be greater than number of args"},
                   {"SET text v EX 1000", "OK"},
                   {"SINTER none text", "-WRONGTYPE..."},
                   {"SMOVE none text 2", ":0"},
                   {"SMOVE a text 2", "-WRONGTYPE..."},
                   {"SUNIONSTORE text a b", ":4"},
                   {"TTL text", ":-1"},
                   {"SDIFFSTORE text text a", ":1"},
                   {"SRANDMEMBER text -3", "[7, 7, 7]"},
                   {"SMOVE text text 7", ":1"},
                   {"SMOVE text new 7", ":1"},
                   {"SPOP new 0", "[]"},
                   {"SPOP new 5", "[7]"},
                   {"SINTERSTORE b a none", ":0"},
                   {"EXISTS text new b", ":0"},
                   {"SREM a 2 3", ":1"},
                   {"SSCAN a 0", "[0, [-1, 10]]"},
               }) == "");
}

TEST_CASE("sorted-set commands reply as Redis does") {
  TestServer server;
  Connection c(server.port());
  CHECK(
      mismatches(c, {
                        {"ZADD z XX 1 a", ":0"},
                        {"ZADD z 1 a x b", "-ERR value is not a valid float"},
                        {"EXISTS z", ":0"},
                        {"ZADD z 1 a 2 b 2 c inf d", ":4"},
                        {"ZADD z GT CH 0 a 3 c -0 e", ":2"},
                        {"ZADD z NX INCR 1 a", "nil"},
                        {"ZADD z NX LT 1 a",
                         "-ERR GT, LT, and/or NX options at the same time are not compatible"},
                        {"ZINCRBY z -inf d", "-ERR resulting score is not a number (NaN)"},
                        {"ZINCRBY z 0.5 a", "1.5"},
                        {"ZMSCORE z e d q", "[0, inf, nil]"},
                        {"ZREVRANK z a WITHSCORE", "[:3, 1.5]"},
                        {"ZCOUNT z (1.5 +inf", ":3"},
                        {"ZCOUNT z 1 x", "-ERR min or max is not a float"},
                        {"ZRANGE z 0 1 REV WITHSCORES", "[d, inf, c, 3]"},
                        {"ZRANGE z (inf 0 BYSCORE REV LIMIT 1 2", "[b, a]"},
                        {"ZRANGEBYSCORE z -inf +inf LIMIT -1 2", "[]"},
                        {"ZRANGE z 0 1 LIMIT 0 1", "-ERR syntax error, LIMIT is only supported..."},
                        {"ZREVRANGE z 0 1 REV", "-ERR syntax error"},
                        {"ZRANGESTORE z z 1 3", ":3"},
                        {"SADD s a q", ":2"},
                        {"ZUNION 2 z s WEIGHTS 2 10 WITHSCORES", "[b, 4, c, 6, q, 10, a, 13]"},
                        {"ZINTER 3 z s z AGGREGATE MIN WITHSCORES", "[a, 1]"},
                        {"ZINTERCARD 2 z z LIMIT 2", ":2"},
                        {"ZDIFF 2 z s WEIGHTS 1 1", "-ERR syntax error"},
                        {"ZUNIONSTORE d 0 z",
                         "-ERR at least 1 input key is needed for 'zunionstore' command"},
                        {"ZDIFFSTORE s 2 z s", ":2"},
                        {"ZMPOP 2 none s MAX COUNT 9", "[s, [[c, 3], [b, 2]]]"},
                        {"BZPOPMIN s z 0", "[z, a, 1.5]"},
                        {"ZREMRANGEBYSCORE z -inf (3", ":1"},
                        {"ZSCAN z 0", "[0, [c, 3]]"},
                        {"ZPOPMAX z", "[c, 3]"},
                        {"ZADD x 0 a 0 b 0 c 0 d", ":4"},
                        {"ZREVRANGEBYLEX x (d [b", "[c, b]"},
                        {"ZLEXCOUNT x + -", ":0"},
                        {"ZLEXCOUNT x a b", "-ERR min or max not valid string range item"},
                        {"ZREMRANGEBYLEX x - (b", ":1"},
                        {"ZREMRANGEBYRANK x -2 -1", ":2"},
                        {"ZREM x b", ":1"},
                        {"EXISTS z s x", ":0"},
                    }) == "");
}

TEST_CASE("collections use RESP3's maps, sets, doubles and pairs") {
  TestServer server;
  RawConnection c(server.port());
  c("HELLO 3");
  CHECK(mismatches(c, {
                          {"HSET h f v", ":1"},
                          {"HGETALL h", "{f: v}"},
                          {"HGETALL none", "{}"},
                          {"HRANDFIELD h 1 WITHVALUES", "[[f, v]]"},
                          {"SADD s m", ":1"},
                          {"SINTER s", "~[m]"},
                          {"SRANDMEMBER s 1", "[m]"},
                          {"SPOP s 1", "~[m]"},
                          {"ZADD z 1.5 a 2 b", ":2"},
                          {"ZRANGE z 0 0 WITHSCORES", "[[a, ,1.5]]"},
                          {"ZSCAN z 0 MATCH a", "[0, [a, 1.5]]"},
                          {"ZPOPMIN z", "[a, ,1.5]"},
                          {"ZRANDMEMBER z -1 WITHSCORES", "[[b, ,2]]"},
                          {"ZPOPMIN z 1", "[[b, ,2]]"},
                      }) == "");
}

TEST_CASE("collections tell a null array from a null string in RESP2") {
  TestServer server;
  RawConnection c(server.port());
  for (const char* request : {"LPOP k 1", "LMPOP 1 k LEFT", "ZMPOP 1 k MIN", "ZRANK k m WITHSCORE",
                              "BLPOP k 0.01", "BLMOVE k j LEFT LEFT 0.01", "BZPOPMAX k 0.01"}) {
    c.send(request);
    CHECK(request + c.read_bytes(5) == request + std::string("*-1\r\n"));
  }
  for (const char* request : {"LPOP k", "RPOPLPUSH k j", "ZRANK k m", "SPOP k", "HRANDFIELD k"}) {
    c.send(request);
    CHECK(request + c.read_bytes(5) == request + std::string("$-1\r\n"));
  }
}

TEST_CASE("collection commands refuse a key of another type and change nothing") {
  TestServer server;
  Connection c(server.port());
  c("SET k v");
  c("RPUSH l e");
  for (const char* request :
       {"HSET k f v", "HGET k f", "HDEL k f", "HSCAN k 0", "HRANDFIELD k", "LPUSH k e", "LLEN k",
        "BLPOP none k l 0", "LMOVE l k LEFT LEFT", "SADD k m", "SPOP k", "SUNIONSTORE l k",
        "ZADD k 1 m", "ZADD k XX 1 m", "ZRANGESTORE l k 0 1", "ZUNIONSTORE l 1 k",
        "ZMPOP 1 k MIN"}) {
    CAPTURE(request);
    CHECK_THAT(c(request), StartsWith("-WRONGTYPE"));
  }
  CHECK(c("GET k") == "v");
  CHECK(c("LRANGE l 0 -1") == "[e]");
}

TEST_CASE("random picks are distinct for a positive count, and bounded for a negative one") {
  TestServer server;
  Connection c(server.port());
  Words request{"SADD", "s"};
  for (int number = 0; number < 1000; ++number) request.push_back("m" + std::to_string(number));
  REQUIRE(c(request) == ":1000");
  for (const std::size_t count : {100, 900}) {
    const Words picks = c.call({"SRANDMEMBER", "s", std::to_string(count)}).texts();
    CHECK(picks.size() == count);
    CHECK(std::set<std::string>(picks.begin(), picks.end()).size() == count);
  }
  CHECK(mismatches(c, {
                          {"SRANDMEMBER s -16777217",
                           "-ERR value is out of range, a negative count may return..."},
                          {"SRANDMEMBER s -9223372036854775808", "-ERR value is out of range..."},
                          {"SRANDMEMBER none -9223372036854775807", "[]"},
                          {"SINTERCARD 2 s s LIMIT 700", ":700"},
                          {"SINTERCARD 2 s s", ":1000"},
                      }) == "");
}

TEST_CASE("a blocked pop is served by the write that fills its key", "[threads]") {
  TestServer server;
  Connection c(server.port());
  Connection waiter(server.port());
  const struct {
    const char* blocked;
    const char* write;
    const char* reply;
  } cases[] = {
      {"BLPOP none a 0", "RPUSH a x y", "[a, x]"},
      {"BLMPOP 0 2 none b RIGHT COUNT 5", "RPUSH b x y", "[b, [y, x]]"},
      {"BRPOPLPUSH c d 0", "LMOVE a c LEFT LEFT", "y"},
      {"BZPOPMAX none z 0", "ZADD z 1 x 2 y", "[z, y, 2]"},
      {"BZMPOP 0 1 u MIN", "ZUNIONSTORE u 1 z", "[u, [[x, 1]]]"},
  };
  for (const auto& row : cases) {
    waiter.send(row.blocked);
    REQUIRE(eventually([&] { return c.info_number("blocked_clients") == 1; }));
    c(row.write);
    CHECK(waiter.read() == row.reply);
  }
  CHECK(c("EXISTS a b c u") == ":0");
  CHECK(c("LRANGE d 0 -1") == "[y]");
}

TEST_CASE("collection writes send Redis's keyspace events, and no-ops send none") {
  TestServer server({"--notify-keyspace-events", "KA"});
  Connection c(server.port());
  Connection listener(server.port());
  listener("PSUBSCRIBE __keyspace@0__:*");
  const std::pair<const char*, const char*> cases[] = {
      {"HSET h f 1", "h:hset "},
      {"HSETNX h f 1", ""},
      {"HINCRBYFLOAT h f 1", "h:hincrbyfloat "},
      {"HDEL h f", "h:hdel h:del "},
      {"RPUSH l a b", "l:rpush "},
      {"LREM l 0 q", ""},
      {"LREM l 0 a", "l:lrem "},
      {"RPOPLPUSH l m", "m:lpush l:rpop l:del "},
      {"LTRIM m 1 0", "m:ltrim m:del "},
      {"SADD s a", "s:sadd "},
      {"SADD s a", ""},
      {"SMOVE s t a", "s:srem s:del t:sadd "},
      {"SUNIONSTORE s t", "s:sunionstore "},
      {"SDIFFSTORE s s t", "s:del "},
      {"SPOP t", "t:spop t:del "},
      {"ZADD z 1 a 2 b", "z:zadd "},
      {"ZADD z 1 a", ""},
      {"ZINCRBY z 5 a", "z:zincr "},
      {"ZRANGESTORE y z 0 0", "y:zrangestore "},
      {"ZMPOP 1 y MAX", "y:zpopmax y:del "},
      {"ZREMRANGEBYSCORE z 0 9", "z:zremrangebyscore z:del "},
  };
  for (const auto& row : cases) {
    c(row.first);
    c("PUBLISH __keyspace@0__:end end");
    std::string events;
    for (Words message; (message = listener.read_reply().texts())[3] != "end";) {
      events += message[2].substr(message[2].find(':') + 1) + ":" + message[3] + " ";
    }
    CAPTURE(row.first);
    CHECK(events == row.second);
  }
}

}  // namespace dewar::test
