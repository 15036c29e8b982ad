#include <array>
#include <atomic>
#include <future>

#include "tests/server/support/tools.h"
#include "tests/support/server.h"

namespace dewar::test {
namespace {

constexpr int kProxiedKeys = 300;

// Overwrites every key in turn with a rising number, and retries a write until it is acknowledged.
class ProxyLoad {
 public:
  explicit ProxyLoad(int port)
      : done_(std::async(std::launch::async, [this, port] { write(port); })) {}
  ~ProxyLoad() { stopping_ = true; }

  void stop() {
    stopping_ = true;
    done_.get();
  }

  std::atomic<int> acknowledged{0};
  std::atomic<int> refused{0};
  // After stop(), or by the thread alone.
  std::array<int, kProxiedKeys> latest{};
  int wrong_reads = 0;

 private:
  void write(int port) {
    Connection proxy(port);
    const auto retried = [&](const Words& request) {
      Reply reply;
      if (!eventually(
              [&] { return (reply = proxy.call(request)).type != '-' || (++refused, false); })) {
        throw std::runtime_error(reply.text);
      }
      return reply.render();
    };
    for (int n = 0; !stopping_; acknowledged = ++n) {
      const std::string key = "key:" + std::to_string(n % kProxiedKeys);
      int& value = latest.at(n % kProxiedKeys);
      wrong_reads += retried({"GET", key}) != (n < kProxiedKeys ? "nil" : std::to_string(value));
      retried({"SET", key, std::to_string(value = n)});
    }
  }

  std::atomic<bool> stopping_{false};
  std::future<void> done_;
};

TEST_CASE(
    "behind twemproxy, a node that is killed under load comes back with no key missing or stale") {
  if (!have_tool("nutcracker")) return;
  std::array<TestServer, 3> nodes;
  const ReservedPort port;
  const ReservedPort stats_port;
  std::string recipe = read_file(source_path("docker/nutcracker.yml"));
  const auto to_loopback = [&recipe](const std::string& address, int local_port) {
    recipe.replace(recipe.find(address), address.size(), "127.0.0.1:" + std::to_string(local_port));
  };
  to_loopback("0.0.0.0:22121", port.number());
  for (int i = 0; i < 3; ++i)
    to_loopback("172.28.0.1" + std::to_string(i + 1) + ":6379", nodes.at(i).port());
  const TempDir dir;
  // Debian's build otherwise logs to a folder that only an installed package has.
  const std::string log = dir.write("nutcracker.log", "");
  Process proxy({"nutcracker", "--conf-file", dir.write("nutcracker.yml", recipe), "--output", log,
                 "--stats-addr", "127.0.0.1", "--stats-port", stats_port.text()});
  REQUIRE(eventually([&] { return port.accepts_connections() || !proxy.running(); }));
  INFO(read_file(log));
  REQUIRE(proxy.running());

  ProxyLoad load(port.number());
  REQUIRE(eventually([&] { return load.acknowledged > 2 * kProxiedKeys; }));
  nodes[1].kill();
  REQUIRE(eventually([&] { return load.refused > 10; }));
  nodes[1].start();
  const int at_restart = load.acknowledged;
  REQUIRE(eventually([&] { return load.acknowledged > at_restart + kProxiedKeys; }));
  load.stop();
  CHECK(load.wrong_reads == 0);

  Connection client(port.number());
  for (int i = 0; i < kProxiedKeys; ++i) {
    REQUIRE(client({"GET", "key:" + std::to_string(i)}) == std::to_string(load.latest.at(i)));
  }
  long long total = 0;
  for (const TestServer& node : nodes) {
    const long long keys = Connection(node.port()).call("DBSIZE").integer();
    CHECK(keys > 0);
    total += keys;
  }
  CHECK(total == kProxiedKeys);  // no key was ever written to a second node
}

}  // namespace
}  // namespace dewar::test
