// Which commands stop the other workers.
#include <future>
#include <set>

#include "tests/server/support/embedded_server.h"
#include "tests/support/catch.h"

namespace dewar::test {
namespace {

// Leaves the client's worker inside the store, as it is in the middle of a pipeline. A command that
// takes the whole store cannot start until that worker has left.
void stay_in_store(EmbeddedClient& c) {
  const std::string_view request[] = {"STRLEN", "a"};
  c.run(request, true);
  REQUIRE(c.read() == ":1");
}

TEST_CASE("SCAN, DBSIZE, RANDOMKEY and SCRIPT EXISTS run while another worker is in the store",
          "[threads]") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  EmbeddedClient other(server, 1);
  c("SET a 1");
  const std::string sha = c("SCRIPT LOAD 'return 1'");
  stay_in_store(other);

  auto replies = std::async(std::launch::async, [&] {
    return Words{c("SCAN 0 COUNT 1000"), c("DBSIZE"), c("RANDOMKEY"),
                 c({"SCRIPT", "EXISTS", sha, "0"})};
  });
  // The limit only turns a deadlock into a failure.
  CHECK(replies.wait_for(std::chrono::seconds(60)) == std::future_status::ready);
  server.idle_turn(1);
  CHECK(replies.get() == Words{"[0, [a]]", ":1", "a", "[:1, :0]"});
}

TEST_CASE("KEYS, and DBSIZE inside a transaction, never see half of another's write", "[threads]") {
  EmbeddedServer server;
  EmbeddedClient c(server);
  EmbeddedClient writer(server, 1);
  std::atomic<bool> done{false};
  auto writing = std::async(std::launch::async, [&] {
    for (int i = 0; i < 2000; ++i)
      writer(i % 2 == 0 ? "MSET a 1 b 1 c 1 d 1 e 1" : "DEL a b c d e");
    done = true;
  });
  std::set<std::string> sizes;
  while (!done) {
    sizes.insert("[:" + std::to_string(c.call("KEYS *").items.size()) + "]");
    c("MULTI");
    c("DBSIZE");
    sizes.insert(c("EXEC"));
  }
  writing.get();
  sizes.erase("[:0]");
  sizes.erase("[:5]");
  CHECK(sizes.empty());
}

}  // namespace
}  // namespace dewar::test
