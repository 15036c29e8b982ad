// How clients affect each other: MULTI and WATCH, blocking, pub/sub and tracking. Connections that
// are made one after another land on different workers.
#include <algorithm>
#include <deque>
#include <future>
#include <utility>

#include "tests/support/catch.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

// Runs job(connection, index) on several threads, and gathers what they return.
template <class Job>
Words on_connections(const TestServer& server, int count, Job job) {
  std::vector<std::future<Words>> running;
  running.reserve(count);
  for (int i = 0; i < count; ++i) {
    running.push_back(std::async(std::launch::async, [&server, job, i] {
      RawConnection c(server.port());
      return job(c, i);
    }));
  }
  Words all;
  for (auto& one : running) {
    for (std::string& word : one.get()) all.push_back(std::move(word));
  }
  return all;
}

void await_blocked(Requester& c, int count) {
  REQUIRE(eventually([&] { return c.info_number("blocked_clients") == count; }));
}

TEST_CASE("MULTI queues, EXEC runs, and a refused command spoils the queue") {
  TestServer server;
  Connection c(server.port());
  CHECK(
      mismatches(c, {
                        {"EXEC", "-ERR EXEC without MULTI"},
                        {"MULTI", "OK"},
                        {"MULTI", "-ERR MULTI calls can not be nested"},
                        {"SET k v", "QUEUED"},
                        {"INCR k", "QUEUED"},
                        {"SELECT 2", "QUEUED"},
                        {"RPUSH k a", "QUEUED"},
                        {"BLPOP none 0", "QUEUED"},
                        {"EXEC", "[OK, -ERR value is not an integer or out of range, OK, :1, nil]"},
                        {"TYPE k", "list"},
                        {"MULTI", "OK"},
                        {"DEL k", "QUEUED"},
                        {"GET", "-ERR wrong number..."},
                        {"EXEC", "-EXECABORT Transaction discarded because of previous errors."},
                        {"MULTI", "OK"},
                        {"DEL k", "QUEUED"},
                        {"DISCARD", "OK"},
                        {"EXISTS k", ":1"},
                    }) == "");
}

TEST_CASE("an EXEC that runs out of room leaves no write, message or broken watch") {
  TestServer server({"--pool-size", "4mb", "--notify-keyspace-events", "KA"});
  Connection c(server.port());
  Connection watcher(server.port());
  Connection subscriber(server.port());
  subscriber("PSUBSCRIBE *");
  watcher("WATCH small");
  for (const char* line : {"MULTI", "SET small 1", "PUBLISH news early", "SELECT 1"}) c(line);
  c({"SET", "big", std::string(5 << 20, 'x')});
  CHECK_THAT(c("EXEC"), StartsWith("-EXECABORT Transaction discarded because of: OOM"));
  CHECK_THAT(c("CLIENT INFO"), Has(" db=0 ") && Has(" multi=-1 "));
  CHECK(mismatches(watcher, {{"MULTI", "OK"}, {"GET small", "QUEUED"}, {"EXEC", "[nil]"}}) == "");
  c("PUBLISH news late");
  CHECK(subscriber.read() == "[pmessage, *, news, late]");
}

TEST_CASE("WATCH is broken by exactly the changes to its key", "[threads]") {
  TestServer server;
  Connection c(server.port());
  Connection other(server.port());
  const struct {
    const char* before;
    const char* meanwhile;
    bool breaks;
  } cases[] = {
      {"SET k v", "SET k v", true},        {"SET k v", "DEL k", true},
      {"SET k v", "EXPIRE k 99", true},    {"SET k v", "FLUSHALL", true},
      {"SET k v", "SWAPDB 0 1", true},     {"PING", "LPUSH k a", true},
      {"SET k v", "GET k", false},         {"SET k v", "SETNX k w", false},
      {"SET k v", "COPY k k DB 1", false}, {"PING", "FLUSHALL", false},
      {"PING", "SWAPDB 0 1", false},       {"PING", "DEL k", false},
  };
  for (const auto& test : cases) {
    CAPTURE(test.before, test.meanwhile);
    for (const char* line : {"FLUSHALL", test.before, "WATCH k", "MULTI"}) c(line);
    other(test.meanwhile);
    CHECK(c("EXEC") == (test.breaks ? "nil" : "[]"));
  }
}

TEST_CASE("a key that expires after WATCH breaks it, and one that expired before does not") {
  TestServer server;
  Connection c(server.port());
  c("SET k v PX 1");
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  for (const char* line : {"WATCH k", "MULTI"}) c(line);
  CHECK(c("EXEC") == "[]");

  for (int life = 20;; life *= 2) {
    c({"SET", "k", "v", "PX", std::to_string(life)});
    c("WATCH k");
    const bool watched_alive = c("EXISTS k") == ":1";
    std::this_thread::sleep_for(std::chrono::milliseconds(life + 5));
    c("MULTI");
    const std::string reply = c("EXEC");
    if (!watched_alive) continue;
    CHECK(reply == "nil");
    break;
  }
}

TEST_CASE("transactions and scripts on several workers lose no update and show no half",
          "[threads]") {
  TestServer server({"--threads", "3", "--pool-sync", GENERATE("no", "always")});
  constexpr int kRounds = 40;
  const Words torn = on_connections(server, 4, [](RawConnection& c, int index) {
    Words seen;
    for (int done = 0; done < kRounds;) {
      if (index == 0) {
        c("EVAL \"redis.call('incr', 'a') redis.call('incr', 'b')\" 0");
        ++done;
        continue;
      }
      c("WATCH a");
      const Reply pair = c.call("MGET a b");
      if (pair.items[0].text != pair.items[1].text) seen.push_back(pair.render());
      const std::string next = std::to_string(std::atoi(pair.items[0].text.c_str()) + 1);
      c("MULTI");
      for (const char* key : {"a", "b"}) c({"SET", key, next});
      if (c("EXEC") != "nil") ++done;
    }
    return seen;
  });
  CHECK(torn.empty());
  CHECK(Connection(server.port())("GET a") == std::to_string(4 * kRounds));
}

TEST_CASE("blocked clients are served oldest first, before the push is answered", "[threads]") {
  TestServer server({"--threads", "3", "--pool-sync", GENERATE("no", "always")});
  Connection c(server.port());
  std::deque<RawConnection> waiting;
  for (int i = 1; i <= 5; ++i) {
    waiting.emplace_back(server.port()).send_bytes("BLPOP other q q 0\r\nECHO after\r\n");
    await_blocked(c, i);
  }
  CHECK(c("RPUSH q 0 1 2 3") == ":4");
  CHECK(c("EXISTS q") == ":0");
  CHECK(c("RPUSH q 4 5") == ":2");
  for (int i = 0; i < 5; ++i) {
    CHECK(waiting[i].read() == "[q, " + std::to_string(i) + "]");
    CHECK(waiting[i].read() == "after");
  }
  CHECK(c("LRANGE q 0 -1") == "[5]");
}

TEST_CASE("a blocked client waits for its own type, database and a committed element",
          "[threads]") {
  TestServer server({"--notify-keyspace-events", "El"});
  Connection c(server.port());
  RawConnection mover(server.port());
  RawConnection popper(server.port());
  for (const char* line : {"HELLO 3", "SUBSCRIBE __keyevent@0__:lpush"}) mover(line);
  mover.send("BLMOVE from to LEFT LEFT 0");
  popper.send("BRPOP to 0");
  await_blocked(c, 2);
  for (const char* line : {"MULTI", "RPUSH from gone", "DEL from", "EXEC", "ZADD from 1 m",
                           "SELECT 1", "RPUSH from x"}) {
    c(line);
  }
  CHECK(c.info("blocked_clients") == "2");
  c("SWAPDB 0 1");
  CHECK(mover.read() == "x");
  CHECK(mover.read() == ">[message, __keyevent@0__:lpush, to]");
  CHECK(popper.read() == "[to, x]");
}

TEST_CASE("a wait ends with its timeout, CLIENT UNBLOCK or the connection", "[threads]") {
  TestServer server;
  Connection c(server.port());
  {
    RawConnection waiter(server.port());
    const std::string id = waiter.call("CLIENT ID").text;
    waiter.send("BLPOP q 0.01");
    CHECK(waiter.read_bytes(5) == "*-1\r\n");
    waiter.send("BLPOP q 0");
    await_blocked(c, 1);
    CHECK(c({"CLIENT", "UNBLOCK", id, "ERROR"}) == ":1");
    CHECK_THAT(waiter.read(), StartsWith("-UNBLOCKED"));
    CHECK(c({"CLIENT", "UNBLOCK", id}) == ":0");
    waiter.send("BLPOP q 0");
    await_blocked(c, 1);
  }
  await_blocked(c, 0);
  c("RPUSH q kept");
  CHECK(c("LPOP q") == "kept");
}

TEST_CASE("racing pushes, pops and timeouts deliver each element once", "[threads]") {
  TestServer server({"--threads", "3"});
  constexpr int kEach = 300;
  Words received = on_connections(server, 6, [](RawConnection& c, int index) {
    Words got;
    for (int i = 0; index < 3 && i < kEach; ++i) {
      c({"RPUSH", i % 2 == 0 ? "a" : "b", std::to_string(index * kEach + i)});
    }
    while (index >= 3 && got.size() < kEach) {
      const Reply reply = c.call(index == 3 ? "BLPOP a b 0.001" : "BRPOP b a 0");
      if (!reply.items.empty()) got.push_back(reply.items[1].text);
    }
    return got;
  });
  std::sort(received.begin(), received.end());
  CHECK(std::unique(received.begin(), received.end()) - received.begin() == 3 * kEach);
  CHECK(Connection(server.port())("EXISTS a b") == ":0");
}

TEST_CASE("messages reach channels, patterns and shard channels in each protocol", "[threads]") {
  TestServer server({"--pool-sync", GENERATE("no", "always")});
  Connection c(server.port());
  RawConnection two(server.port());
  RawConnection three(server.port());
  three("HELLO 3");
  CHECK(mismatches(two, {{"SUBSCRIBE news", "[subscribe, news, :1]"},
                         {"PSUBSCRIBE n*", "[psubscribe, n*, :2]"},
                         {"PING", "[pong, ]"},
                         {"GET k", "-ERR Can't execute 'get'..."}}) == "");
  CHECK(mismatches(three, {{"SSUBSCRIBE news", ">[ssubscribe, news, :1]"}, {"GET k", "nil"}}) ==
        "");
  CHECK(mismatches(c, {{"PUBLISH news a", ":2"},
                       {"SPUBLISH news b", ":1"},
                       {"PUBSUB CHANNELS n*", "[news]"},
                       {"PUBSUB NUMSUB news none", "[news, :1, none, :0]"},
                       {"PUBSUB NUMPAT", ":1"}}) == "");
  CHECK(two.read() == "[message, news, a]");
  CHECK(two.read() == "[pmessage, n*, news, a]");
  CHECK(three.read() == ">[smessage, news, b]");
  CHECK(three("SPUBLISH news self") == ":1");
  CHECK(three.read() == ">[smessage, news, self]");
  CHECK(two("UNSUBSCRIBE") == "[unsubscribe, news, :1]");
  CHECK(two("RESET") == "RESET");
  CHECK(c("PUBLISH news c") == ":0");
}

TEST_CASE("messages keep their order, and none follows the last unsubscribe", "[threads]") {
  TestServer server;
  const Words faults = on_connections(server, 2, [](RawConnection& c, int index) {
    Words wrong;
    for (int i = 0; index == 0 && i < 3000; ++i) c({"PUBLISH", "n", std::to_string(i)});
    long long last = -1;
    for (int i = 0; index == 1 && i < 300; ++i) {
      c("SUBSCRIBE n");
      for (Reply r = c.call("UNSUBSCRIBE"); r.items.at(0).text == "message"; r = c.read_reply()) {
        if (r.items[2].integer() <= std::exchange(last, r.items[2].integer()))
          wrong.push_back("order");
      }
      if (const std::string reply = c("PING"); reply != "PONG") return Words{reply};
    }
    return wrong;
  });
  CHECK(faults == Words{});
}

TEST_CASE("keyspace notifications tell of writes, expiry and eviction", "[threads]") {
  TestServer server({"--notify-keyspace-events", "Elgxe", "--pool-size", "4mb"});
  Connection c(server.port());
  Connection subscriber(server.port());
  subscriber("PSUBSCRIBE __keyevent@0__:*");
  for (const char* line : {"SET unheard 1", "RPUSH l a", "LPOP l", "SET brief 1 PX 1"}) c(line);
  for (const char* event :
       {"rpush, l]", "lpop, l]", "del, l]", "expire, brief]", "expired, brief]"}) {
    CHECK_THAT(subscriber.read(), EndsWith(event));
  }
  for (int i = 0; i < 100; ++i) c({"SET", std::to_string(i), std::string(100'000, 'x')});
  CHECK_THAT(subscriber.read(), Has("__keyevent@0__:evicted"));
}

TEST_CASE("tracking invalidates what was read, once, in each mode", "[threads]") {
  TestServer server;
  Connection writer(server.port());
  const struct {
    std::vector<const char*> reader;
    std::vector<const char*> writer;
    const char* heard;
  } cases[] = {
      {{"CLIENT TRACKING ON", "GET a"}, {"SET b 1", "SET a 1", "SET a 2"}, ">[invalidate, [a]]"},
      {{"CLIENT TRACKING ON"}, {"FLUSHALL"}, ">[invalidate, nil]"},
      {{"CLIENT TRACKING ON"}, {"SWAPDB 0 1"}, ">[invalidate, nil]"},
      {{"CLIENT TRACKING ON NOLOOP", "GET a", "SET a 1"}, {"SET a 2"}, ""},
      {{"CLIENT TRACKING ON OPTIN", "GET a", "CLIENT CACHING YES", "MULTI", "GET b", "EXEC",
        "GET c"},
       {"MSET a 1 b 1 c 1"},
       ">[invalidate, [b]]"},
      {{"CLIENT TRACKING ON OPTOUT", "CLIENT CACHING NO", "GET a", "GET b"},
       {"MSET a 1 b 1"},
       ">[invalidate, [b]]"},
      {{"CLIENT TRACKING ON BCAST PREFIX p"}, {"MSET p2 1 q 1 p1 1"}, ">[invalidate, [p1, p2]]"},
      {{"CLIENT TRACKING ON", "EVAL \"return redis.call('get', 'a')\" 0"},
       {"SET a 1"},
       ">[invalidate, [a]]"},
      {{"CLIENT TRACKING ON", "GET a", "CLIENT TRACKING OFF"}, {"SET a 1"}, ""},
  };
  for (const auto& test : cases) {
    RawConnection reader(server.port());
    reader("HELLO 3");
    for (const char* line : test.reader) reader(line);
    for (const char* line : test.writer) writer(line);
    std::string heard;
    for (std::string reply = reader("PING"); reply != "PONG"; reply = reader.read()) heard += reply;
    CAPTURE(test.reader[0]);
    CHECK(heard == test.heard);
  }
}

TEST_CASE("invalidations can be redirected, and the table keeps to its limit", "[threads]") {
  TestServer server({"--tracking-table-max-keys", "3"});
  Connection reader(server.port());
  Connection inbox(server.port());
  const std::string id = inbox.call("CLIENT ID").text;
  inbox("SUBSCRIBE __redis__:invalidate");
  CHECK(reader({"CLIENT", "TRACKING", "ON", "REDIRECT", id}) == "OK");
  CHECK(reader("CLIENT TRACKINGINFO") == "[flags, [on], redirect, :" + id + ", prefixes, []]");
  reader("MGET a b c d e");
  for (int i = 0; i < 2; ++i)
    CHECK_THAT(inbox.read(), StartsWith("[message, __redis__:invalidate, ["));
  CHECK(inbox("PING") == "[pong, ]");
  CHECK(reader.info("tracking_total_keys") == "3");
}

TEST_CASE("a tracking client's copy is never left stale by a racing write", "[threads]") {
  TestServer server;
  RawConnection reader(server.port());
  RawConnection writer(server.port());
  reader("HELLO 3");
  reader("CLIENT TRACKING ON");
  int stale = 0;
  for (int i = 0; i < 500; ++i) {
    const std::string key = "k" + std::to_string(i);
    writer.send({"SET", key, "new"});
    const std::string copy = reader({"GET", key});
    writer.read();
    const bool invalidated = reader("PING") != "PONG";
    if (invalidated) reader.read();
    if (copy != "new" && !invalidated) ++stale;
  }
  CHECK(stale == 0);
}

}  // namespace
}  // namespace dewar::test
