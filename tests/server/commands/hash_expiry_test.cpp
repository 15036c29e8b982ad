// TTLs on hash fields. The differential test compares the commands' other replies with Redis's.
#include "tests/server/support/embedded_server.h"
#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

// The events that a subscriber to "__keyevent*" has had, as "event key".
Words events_heard(EmbeddedClient& subscriber) {
  Words events;
  for (const Reply& message : subscriber.take_replies()) {
    const std::string& channel = message.items.at(2).text;
    events.push_back(channel.substr(channel.find(':') + 1) + " " + message.items.at(3).text);
  }
  return events;
}

}  // namespace

TEST_CASE("The HEXPIRE family sets, reads and removes the TTL of each field") {
  EmbeddedServer server;  // its clock is at 1,700,000,000 s
  EmbeddedClient c(server);
  CHECK(mismatches(c, {{"HSET h a 1 b 2 c 3 d 4", ":4"},
                       {"HPEXPIRE h 1500 FIELDS 2 a none", "[:1, :-2]"},
                       {"HTTL h FIELDS 3 a b none", "[:2, :-1, :-2]"},
                       {"HPTTL h FIELDS 1 a", "[:1500]"},
                       {"HEXPIRETIME h FIELDS 1 a", "[:1700000002]"},
                       {"HEXPIRE h 10 XX FIELDS 2 a b", "[:1, :0]"},
                       {"HEXPIRE h 20 NX FIELDS 2 a b", "[:0, :1]"},
                       {"HEXPIRE h 15 GT FIELDS 3 a b c", "[:1, :0, :0]"},
                       {"HEXPIREAT h 1700000015 LT FIELDS 3 a b c", "[:0, :1, :1]"},
                       {"HPEXPIRETIME h FIELDS 1 c", "[:1700000015000]"},
                       {"OBJECT ENCODING h", "listpackex"},
                       {"HINCRBY h a 1", ":2"},
                       {"HINCRBYFLOAT h a 1", "3"},
                       {"HSET h b 2", ":0"},
                       {"HPERSIST h FIELDS 3 c d none", "[:1, :-1, :-2]"},
                       {"RENAME h g", "OK"},
                       {"COPY g h", ":1"},
                       {"HTTL h FIELDS 3 a b c", "[:15, :-1, :-1]"},
                       {"HEXPIRE h 0 FIELDS 5 a b c d a", "[:2, :2, :2, :2, :-2]"},
                       {"EXISTS h", ":0"},
                       {"HEXPIRE h 1 FIELDS 1 a", "[:-2]"},
                       {"HPEXPIREAT g 70368744177663 FIELDS 1 a", "[:1]"},
                       {"HPEXPIREAT g 70368744177664 FIELDS 1 a", "-ERR invalid expire time in..."},
                       {"HEXPIRE g -1 FIELDS 1 a", "-ERR invalid expire time, must be >= 0"},
                       {"HEXPIRE g 1 NX XX FIELDS 1 a", "-ERR Mandatory argument FIELDS..."},
                       {"HEXPIRE g 1 FIELDS 0 a", "-ERR Parameter `numFields` should be..."},
                       {"HTTL g FIELDS 2 a", "-ERR The `numfields` parameter must match..."}}) ==
        "");
}

TEST_CASE("HPEXPIREAT takes its conditions as Redis 8 and Valkey 9 pass them on to replicas") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  c("HSET h a 1 nx 2");
  CHECK(mismatches(c, {{"HPEXPIREAT h 9000000000000 FIELDS 1 nx NX", "[:1]"},
                       {"HPEXPIREAT h 8000000000000 XX LT FIELDS 2 a nx", "[:0, :1]"},
                       {"HPEXPIREAT h 8000000000000 FIELDS 2 a nx GT", "[:0, :0]"},
                       {"HPEXPIREAT h 1 GT FIELDS 1 a LT", "-ERR The `numfields` parameter..."},
                       {"HPEXPIREAT h 1 XX GT FIELDS", "-ERR Mandatory argument FIELDS..."}}) ==
        "");
}

TEST_CASE("HSETEX, HGETEX and HGETDEL work on values and TTLs together") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  CHECK(mismatches(c, {{"HSETEX h FXX FIELDS 1 a 1", ":0"},
                       {"HSETEX h FNX EX 10 FIELDS 2 a 1 b 2", ":1"},
                       {"HSETEX h FNX FIELDS 2 c 3 a 9", ":0"},
                       {"HSETEX h FIELDS 2 a 5 c 3 KEEPTTL", ":1"},
                       {"HSETEX h FXX FIELDS 1 b 6", ":1"},
                       {"HTTL h FIELDS 3 a b c", "[:10, :-1, :-1]"},
                       {"HGETEX h PX 7 FIELDS 2 b none", "[6, nil]"},
                       {"HGETEX h PERSIST FIELDS 1 a", "[5]"},
                       {"HGETEX h FIELDS 1 b", "[6]"},
                       {"HPTTL h FIELDS 2 a b", "[:-1, :7]"},
                       {"HGETEX h EXAT 1 FIELDS 2 a a", "[5, nil]"},
                       {"HGETDEL h FIELDS 3 b c b", "[6, 3, nil]"},
                       {"HSETEX h PX 0 FIELDS 1 a 1", ":1"},
                       {"EXISTS h", ":0"},
                       {"HSETEX h EX 1 KEEPTTL FIELDS 1 a 1", "-ERR Only one of EX, PX,..."},
                       {"HSETEX h FIELDS 2 a 1 b", "-ERR wrong number of arguments"},
                       {"HGETEX h FIELDS 1 a b", "-ERR unknown argument: b"}}) == "");
}

TEST_CASE("No command serves an expired field, and a clock that steps back does not revive it") {
  const std::pair<std::string_view, std::string_view> kLooks[] = {
      {"HGET h gone", "nil"},
      {"HMGET h gone kept", "[nil, v]"},
      {"HEXISTS h gone", ":0"},
      {"HSTRLEN h gone", ":0"},
      {"HLEN h", ":1"},
      {"HGETALL h", "[kept, v]"},
      {"HRANDFIELD h -3", "[kept, kept, kept]"},
      {"HSCAN h 0 COUNT 9999", "[0, [kept, v]]"},
      {"HTTL h FIELDS 1 gone", "[:-2]"},
      {"HPERSIST h FIELDS 1 gone", "[:-2]"},
      {"HEXPIRE h 9 FIELDS 1 gone", "[:-2]"},
      {"HDEL h gone", ":0"},
      {"HSETEX h FXX FIELDS 1 gone v", ":0"},
      {"SORT_RO names BY nosort GET *->gone GET *->kept", "[nil, v]"},
      {"EVAL_RO \"return redis.call('hvals', 'h')\" 0", "[v]"}};
  const int others = GENERATE(0, 600);
  EmbeddedServer server;
  for (const auto& [request, reply] : kLooks) {
    INFO(request << " with " << others << " more");
    {
      EmbeddedClient c(server);
      c("FLUSHALL");
      c("RPUSH names h");
      c("HSET h kept v");
      Words fill{"HSETEX", "h", "PX", "10", "FIELDS", std::to_string(others + 1), "gone", "7"};
      for (int i = 0; i < 2 * others; ++i) fill.push_back(std::to_string(i));
      c(fill);
      server.advance_clock(10);
      CHECK(c("HGET h gone") == "7");
      server.advance_clock(1);
      CHECK(c(request) == reply);
    }
    server.advance_clock(-11);
    server.reopen();
    EmbeddedClient c(server);
    CHECK(c("HKEYS h") == "[kept]");
    CHECK(c("HINCRBY h gone 1") == ":1");
    CHECK(c("HTTL h FIELDS 1 gone") == "[:-1]");
  }
}

TEST_CASE("Changes to fields' TTLs, and their expiry, are announced") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  EmbeddedClient subscriber(server, 1);
  c("CONFIG SET notify-keyspace-events Egh");
  subscriber("PSUBSCRIBE __keyevent*");
  for (const char* line :
       {"HSETEX h PX 10 FIELDS 4 a 1 b 2 c 3 d 4", "HPERSIST h FIELDS 1 a", "HPERSIST h FIELDS 1 a",
        "HGETEX h PX 20 FIELDS 1 a", "HEXPIRE h 0 FIELDS 1 b", "HGETDEL h FIELDS 1 c"}) {
    c(line);
  }
  CHECK(events_heard(subscriber) ==
        Words{"hset h", "hexpire h", "hpersist h", "hexpire h", "hdel h", "hdel h"});
  server.advance_clock(11);
  CHECK(c("HLEN h") == ":1");
  CHECK(events_heard(subscriber) == Words{"hexpired h"});
  server.advance_clock(10);
  CHECK(c("DEL h") == ":0");
  CHECK(events_heard(subscriber) == Words{"hexpired h", "del h"});
  CHECK(c.info("expired_subkeys") == "2");
}

TEST_CASE(
    "A field that expires after a WATCH fails the EXEC, and one that expired before does not") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  c("HSET h kept v");
  for (const bool before : {true, false}) {
    c("HSETEX h PX 10 FIELDS 1 gone v");
    server.advance_clock(before ? 11 : 0);
    c("WATCH h");
    server.advance_clock(11);
    c("MULTI");
    c("HLEN h");
    CHECK(c("EXEC") == (before ? "[:1]" : "nil"));
  }
}

TEST_CASE("The background expires fields after kill -9, and tells subscribers and trackers") {
  TestServer server({"--notify-keyspace-events", "Egh"});
  {
    Connection c(server.port());
    c("HSET h kept v");
    c("HSETEX h PX 100 FIELDS 1 gone v");
    c("HSETEX all PX 100 FIELDS 1 gone v");
    c("HSETEX later EX 1000 FIELDS 1 kept v");
  }
  server.kill_and_restart();
  Connection c(server.port());
  CHECK(eventually([&] { return c.info("db0") == "keys=2,expires=0,avg_ttl=0,subexpiry=1"; }));

  RawConnection tracker(server.port());
  tracker("HELLO 3");
  tracker("CLIENT TRACKING on");
  Connection subscriber(server.port());
  subscriber("SUBSCRIBE __keyevent@0__:hexpired");
  for (const char* line : {"MULTI", "HPEXPIRE h 20 FIELDS 1 kept", "HGET h kept"}) tracker(line);
  CHECK(tracker("EXEC") == "[[:1], v]");
  CHECK(tracker.read() == ">[invalidate, [h]]");
  CHECK(subscriber.read() == "[message, __keyevent@0__:hexpired, h]");
  CHECK(c("KEYS *") == "[later]");
}

}  // namespace dewar::test
