// Who hears of a changed key, and what those who are not concerned cost a write.
#include "tests/server/support/embedded_server.h"
#include "tests/support/catch.h"

namespace dewar::test {
namespace {

using server::FilterKey;

// The filters' hash is seeded anew in each process, so any one name may be a false positive.
template <class Filter>
int false_positives(Filter may_concern) {
  int count = 0;
  for (int i = 0; i < 1000; ++i) count += may_concern("other:" + std::to_string(i)) ? 1 : 0;
  return count;
}

TEST_CASE("SET keeps its shortcut while clients watch, block and track, and they hear of it") {
  EmbeddedServer server;
  EmbeddedClient watcher(server, 1);
  EmbeddedClient popper(server, 1);
  EmbeddedClient reader(server, 1);
  EmbeddedClient follower(server, 1);
  watcher("WATCH watched");
  popper.send("BLPOP awaited 0");
  reader("HELLO 3");
  reader("CLIENT TRACKING on");
  reader("GET cached");
  follower("HELLO 3");
  follower("CLIENT TRACKING on BCAST PREFIX user:");

  EmbeddedClient c(server);
  CHECK(c("SET unrelated v") == "OK");
  CHECK_FALSE(watcher.state().dirty);
  for (const char* line :
       {"SET watched v", "SET awaited v", "SETEX cached 9 v", "SET user:1 v EX 9"}) {
    CHECK(c(line) == "OK");
  }
  CHECK(c.shortcuts_taken() == 5);
  CHECK(watcher.state().dirty);
  CHECK(reader.take_rendered() == Words{">[invalidate, [cached]]"});
  CHECK(follower.take_rendered() == Words{">[invalidate, [user:1]]"});
  // A string is nothing to pop, and its signal has been dealt with.
  CHECK(popper.blocked());
  CHECK(server.shared().waiters.unserved_signal(0, "awaited") == 0);
}

TEST_CASE("shortcuts send the notifications that handlers send, in the same order") {
  const auto notifications = [](bool by_shortcut) {
    EmbeddedServer server;
    EmbeddedClient subscriber(server, 1);
    EmbeddedClient c(server);
    c("CONFIG SET notify-keyspace-events KEAnm");
    if (!by_shortcut) c("CLIENT NO-TOUCH on");
    subscriber("PSUBSCRIBE *");
    for (const char* line : {"GET a", "SET a 1", "SET a 2 PX 5000", "SETEX b 5 3", "GET a"})
      c(line);
    CHECK(c.shortcuts_taken() == (by_shortcut ? 5 : 0));
    return subscriber.take_rendered();
  };
  const Words by_handlers = notifications(false);
  CHECK(by_handlers.size() == 16);
  CHECK(notifications(true) == by_handlers);
}

TEST_CASE("keys that concern nobody do not get past the filters") {
  EmbeddedServer server;
  const server::SharedState& shared = server.shared();
  EmbeddedClient c(server);
  EmbeddedClient follower(server);
  EmbeddedClient popper(server);
  c("CLIENT TRACKING on");
  c("GET cached");
  c("WATCH watched");
  popper.send("BLPOP awaited 0");
  const std::string long_prefix(100, 'p');
  follower("CLIENT TRACKING on BCAST PREFIX user: PREFIX " + long_prefix);

  const auto concerns = [&shared](const std::string& key) {
    return shared.watches.may_concern(FilterKey(key)) ||
           shared.waiters.may_concern(FilterKey(key)) ||
           shared.tracking.may_concern(FilterKey(key));
  };
  for (const char* key : {"cached", "watched", "awaited"}) CHECK(concerns(key));
  CHECK(false_positives(concerns) < 10);
  CHECK(shared.tracking.may_broadcast("user:"));
  CHECK(shared.tracking.may_broadcast(long_prefix + "1"));
  CHECK(false_positives([&shared](const std::string& key) {
          return shared.tracking.may_broadcast(std::to_string(std::hash<std::string>{}(key)));
        }) < 10);

  c("MSET cached v watched v");
  c("RPUSH awaited v");
  follower("CLIENT TRACKING off");
  for (const char* key : {"cached", "watched", "awaited"}) CHECK_FALSE(concerns(key));
  CHECK_FALSE(shared.tracking.may_broadcast("user:"));
}

TEST_CASE("a watcher that has become dirty costs later writes nothing") {
  EmbeddedServer server;
  const server::SharedState& shared = server.shared();
  EmbeddedClient c(server);
  EmbeddedClient watcher(server, 1);
  EmbeddedClient bystander(server, 1);
  c("SET a old");
  watcher("WATCH a b");
  watcher("SELECT 1");
  watcher("WATCH a c");
  bystander("WATCH b");
  CHECK(shared.watches.size() == 3);

  const std::string change = GENERATE("SET a new", "DEL a", "FLUSHDB", "SWAPDB 0 2");
  c(change);
  CHECK(shared.watches.keys_in(0) == Words{"b"});
  CHECK(shared.watches.keys_in(1).empty());
  CHECK_FALSE(bystander.state().dirty);
  bystander("UNWATCH");
  CHECK(watcher("WATCH d") == "OK");
  CHECK(shared.observers == 0);

  watcher("MULTI");
  CHECK(watcher("EXEC") == "nil");
  watcher("WATCH a");
  CHECK(shared.observers == 1);
  watcher("MULTI");
  CHECK(watcher("EXEC") == "[]");
}

TEST_CASE("a key's expiry makes dirty only those who saw it alive") {
  EmbeddedServer server;
  EmbeddedClient early(server);
  EmbeddedClient late(server, 1);
  early("SET k v PX 10");
  early("WATCH k");
  server.advance_clock(11);
  late("WATCH k");
  CHECK(early.state().dirty);
  CHECK_FALSE(late.state().dirty);
}

}  // namespace
}  // namespace dewar::test
