// The differential test compares every stream command with Redis. These are the things that it
// cannot: clocks, approximate trimming, other clients, and what Debian's Redis is too old for.
#include "tests/server/support/embedded_server.h"
#include "tests/support/catch.h"

namespace dewar::test {
namespace {

void add_entries(Requester& c, int first, int last, const std::string& value = "v") {
  for (int i = first; i <= last; ++i) c({"XADD", "s", std::to_string(i), "f", value});
}

TEST_CASE("XADD takes ids from the clock, and never goes back") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  CHECK(c("XADD s * a 1") == "1700000000000-0");
  CHECK(c("XADD s * a 1") == "1700000000000-1");
  server.advance_clock(5);
  CHECK(c("XADD s MAXLEN 0 * a 1") == "1700000000005-0");
  server.advance_clock(-1000);
  CHECK(mismatches(c, {{"XADD s * a 1", "1700000000005-1"},
                       {"XADD s 1700000000005-18446744073709551615 a 1", "1700000000005-1..."},
                       {"XADD s 1700000000005-* a 1", "-ERR The ID specified in XADD is equal..."},
                       {"XADD s * a 1", "1700000000006-0"},
                       {"XSETID s 18446744073709551615-18446744073709551615", "OK"},
                       {"XADD s * a 1", "-ERR The stream has exhausted the last possible ID..."},
                       {"XREAD STREAMS s +", "[[s, [[1700000000006-0, [a, 1]]]]]"}}) == "");
}

TEST_CASE("a stream is a key like any other") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  add_entries(c, 1, GENERATE(2, 2000));
  c("XGROUP CREATE s g 0");
  c("XREADGROUP GROUP g alice STREAMS s >");
  const std::string whole = c("XINFO STREAM s FULL COUNT 0");
  CHECK(mismatches(c, {{"TYPE s", "stream"},
                       {"OBJECT ENCODING s", "stream"},
                       {"SCAN 0 TYPE stream COUNT 5000", "[0, [s]]"},
                       {"SORT s", "-WRONGTYPE..."},
                       {"COPY s copy", ":1"},
                       {"RENAME s renamed", "OK"},
                       {"XTRIM renamed MAXLEN 0", ":2..."},
                       {"EXISTS renamed", ":1"},
                       {"COMMAND GETKEYS XREADGROUP GROUP streams c NOACK STREAMS a b 0 0",
                        "[a, b]"}}) == "");
  CHECK(c("XINFO STREAM copy FULL COUNT 0") == whole);
  CHECK(c.call("MEMORY USAGE copy").integer() > 30 * c.call("XLEN copy").integer());
}

TEST_CASE("trimming with ~ removes whole runs, up to its limit") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  add_entries(c, 1, 1000);
  CHECK(mismatches(c, {{"XTRIM s MAXLEN ~ 950", ":0"},
                       {"XTRIM s MAXLEN 970", ":30"},
                       {"XTRIM s MAXLEN ~ 850", ":70"},
                       {"XTRIM s MINID ~ 900 LIMIT 250", ":200"},
                       {"CONFIG SET stream-node-max-entries 2", "OK"},
                       {"XTRIM s MAXLEN ~ 1", ":200"},
                       {"XTRIM s MAXLEN ~ 1 LIMIT 0", ":498"},
                       {"CONFIG SET stream-node-max-entries 100", "OK"}}) == "");
  add_entries(c, 1001, 1020, std::string(5000, 'v'));
  CHECK(c("XTRIM s MAXLEN ~ 10") == ":12");
}

TEST_CASE("a group counts idle times, deliveries and its lag") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  add_entries(c, 1, 4);
  c("XGROUP CREATE s g 0");
  CHECK(c("XREADGROUP GROUP g alice COUNT 3 STREAMS s >") ==
        "[[s, [[1-0, [f, v]], [2-0, [f, v]], [3-0, [f, v]]]]]");
  server.advance_clock(100);
  CHECK(mismatches(
            c, {{"XINFO GROUPS s",
                 "[[name, g, consumers, :1, pending, :3, last-delivered-id, 3-0, entries-read, :3, "
                 "lag, :1]]"},
                {"XCLAIM s g bob 101 1", "[]"},
                {"XREADGROUP GROUP g alice COUNT 1 STREAMS s 0", "[[s, [[1-0, [f, v]]]]]"},
                {"XPENDING s g IDLE 100 - + 9", "[[2-0, alice, :100, :1], [3-0, alice, :100, :1]]"},
                {"XDEL s 2", ":1"},
                {"XREADGROUP GROUP g alice COUNT 1 STREAMS s 1", "[[s, [[2-0, nil]]]]"},
                {"XAUTOCLAIM s g carol 100 - COUNT 1", "[3-0, [], [2-0]]"},
                {"XAUTOCLAIM s g carol 100 3", "[0-0, [[3-0, [f, v]]], []]"},
                {"XCLAIM s g carol 0 4 FORCE JUSTID IDLE 7 RETRYCOUNT 5", "[4-0]"}}) == "");
  server.advance_clock(10);
  CHECK(c("XPENDING s g - + 9") ==
        "[[1-0, alice, :10, :2], [3-0, carol, :10, :2], [4-0, carol, :17, :5]]");
  CHECK(c("XINFO CONSUMERS s g") ==
        "[[name, alice, pending, :1, idle, :10, inactive, :110], "
        "[name, bob, pending, :0, idle, :10, inactive, :-1], "
        "[name, carol, pending, :2, idle, :10, inactive, :10]]");
}

TEST_CASE("ACKED waits for every group, and DELREF clears their pending entries") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  add_entries(c, 1, 6);
  for (const std::string group : {"g", "h"}) {
    c({"XGROUP", "CREATE", "s", group, "0"});
    c({"XREADGROUP", "GROUP", group, "alice", "COUNT", "5", "STREAMS", "s", ">"});
  }
  CHECK(mismatches(c, {{"XACKDEL s g ACKED IDS 3 1 3 9", "[:2, :2, :-1]"},
                       {"XACKDEL s h ACKED IDS 1 1", "[:1]"},
                       {"XDELEX s ACKED IDS 2 2 6", "[:2, :2]"},
                       {"XACK s h 3", ":1"},
                       {"XTRIM s MAXLEN 0 ACKED", ":1"},
                       {"XDELEX s DELREF IDS 1 4", "[:1]"},
                       {"XADD s DELREF MAXLEN 3 7 f v", "7-0"},
                       {"XPENDING s h", "[:1, 5-0, 5-0, [[alice, 1]]]"}}) == "");
}

TEST_CASE("XREAD wakes every reader with what came after it began to wait") {
  EmbeddedServer server;
  EmbeddedClient writer(server);
  EmbeddedClient first(server, 1);
  EmbeddedClient second(server);
  EmbeddedClient later(server);
  writer("XADD s 1 old v");
  first("HELLO 3");
  first.send("XREAD BLOCK 0 STREAMS missing s $ $");
  second.send("XREAD COUNT 1 BLOCK 0 STREAMS s $");
  later.send("XREAD BLOCK 0 STREAMS s 5");
  CHECK(writer("EVAL \"redis.call('xadd', 's', 2, 'a', 'b') return redis.call('xadd', 's', 3, 'c', "
               "'d')\" 0") == "3-0");
  CHECK(first.read() == "{s: [[2-0, [a, b]], [3-0, [c, d]]]}");
  CHECK(second.read() == "[[s, [[2-0, [a, b]]]]]");
  writer("SET s string");
  writer("DEL s");
  CHECK(later.blocked());
  writer("XADD s 6 e f");
  CHECK(later.read() == "[[s, [[6-0, [e, f]]]]]");
  CHECK(writer("EVAL \"return redis.call('xread', 'block', 0, 'streams', 's', '$')\" 0") == "nil");
}

TEST_CASE("each new entry goes to the group's longest waiting consumer") {
  EmbeddedServer server;
  EmbeddedClient writer(server);
  EmbeddedClient alice(server, 1);
  EmbeddedClient bob(server);
  writer("XGROUP CREATE s g $ MKSTREAM");
  alice.send("XREADGROUP GROUP g alice BLOCK 0 STREAMS s >");
  bob.send("XREADGROUP GROUP g bob BLOCK 0 STREAMS s >");
  server.advance_clock(1);
  writer("XADD s 1 a b");
  CHECK(alice.read() == "[[s, [[1-0, [a, b]]]]]");
  CHECK(bob.blocked());
  writer("XADD s 2 c d");
  CHECK(bob.read() == "[[s, [[2-0, [c, d]]]]]");
  CHECK(writer("XPENDING s g") == "[:2, 1-0, 2-0, [[alice, 1], [bob, 1]]]");
}

TEST_CASE("a waiting consumer is told when its stream or group goes") {
  EmbeddedServer server;
  EmbeddedClient writer(server);
  EmbeddedClient reader(server);
  EmbeddedClient consumer(server, 1);
  const std::string change = GENERATE("DEL s", "SET s v", "FLUSHALL", "SWAPDB 0 1", "RENAME s t",
                                      "XGROUP DESTROY s g", "PEXPIRE s 1");
  CAPTURE(change);
  writer("XGROUP CREATE s g $ MKSTREAM");
  reader.send("XREAD BLOCK 0 STREAMS s $");
  consumer.send("XREADGROUP GROUP g alice BLOCK 0 STREAMS s >");
  CHECK(server.shared().waiters.needed_keys() == 1);
  writer(change);
  server.advance_clock(2);
  writer("EXISTS s");
  server.idle_turn();
  CHECK_THAT(consumer.read(), Has(change == "SET s v" ? "-WRONGTYPE" : "-NOGROUP"));
  CHECK(reader.blocked());
  CHECK(server.shared().waiters.needed_keys() == 0);
}

TEST_CASE("a group's bookkeeping is announced, and does not disturb WATCH") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  EmbeddedClient watcher(server);
  EmbeddedClient listener(server, 1);
  c("XADD s 1 a b");
  c("CONFIG SET notify-keyspace-events Kt");
  listener("SUBSCRIBE __keyspace@0__:s");
  watcher("WATCH s");
  for (const char* line : {"XGROUP CREATE s g 0", "XREADGROUP GROUP g alice STREAMS s >",
                           "XACK s g 1", "XSETID s 5"}) {
    c(line);
  }
  CHECK_FALSE(watcher.state().dirty);
  c("XADD s MAXLEN 1 6 a b");
  CHECK(watcher.state().dirty);
  Words events;
  for (const Reply& message : listener.take_replies()) events.push_back(message.items[2].text);
  CHECK(events == Words{"xgroup-create", "xgroup-createconsumer", "xsetid", "xadd", "xtrim"});
}

TEST_CASE("a user needs the right to every stream that a read names") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  c("XGROUP CREATE mine g 0 MKSTREAM");
  c("ACL SETUSER reader on nopass %R~mine +@stream");
  CHECK(mismatches(c, {{"AUTH reader any", "OK"},
                       {"XREAD STREAMS mine 0", "nil"},
                       {"XREAD COUNT 1 STREAMS mine other 0 0", "-NOPERM..."},
                       {"XREADGROUP GROUP streams mine STREAMS other >", "-NOPERM..."},
                       {"XINFO GROUPS other", "-NOPERM..."},
                       {"XADD mine * a b", "-NOPERM..."},
                       {"XGROUP DESTROY mine g", "-NOPERM..."}}) == "");
}

}  // namespace
}  // namespace dewar::test
