#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "tests/support/catch.h"
#include "tests/support/dataset.h"
#include "tests/support/server.h"

namespace dewar::test {

// A server, and a connection that lasts across its restarts.
class Node : public TestServer {
 public:
  explicit Node(Words flags = {}) : TestServer(std::move(flags)) {}
  Node(std::initializer_list<std::string> flags) : TestServer(Words(flags)) {}

  Requester& client() {
    if (!client_ || client_pid_ != pid()) client_.emplace(port());
    client_pid_ = pid();
    return *client_;
  }
  operator Requester&() { return client(); }  // NOLINT(google-explicit-constructor)
  std::string operator()(std::string_view line) { return client()(line); }
  std::string operator()(std::initializer_list<std::string> words) { return client()(words); }
  std::string info(std::string_view field) { return client().info(field); }
  long long number(std::string_view field) { return client().info_number(field); }

 private:
  std::optional<Connection> client_;
  pid_t client_pid_ = 0;
};

inline Words following(int port, Words flags = {}) {
  flags.insert(flags.end(), {"--replicaof", "127.0.0.1", std::to_string(port)});
  return flags;
}

inline std::string follow(Requester& replica, int port) {
  return replica({"REPLICAOF", "127.0.0.1", std::to_string(port)});
}

[[nodiscard]] inline bool comes_to(Requester& server, std::string_view field,
                                   std::string_view value) {
  return eventually([&] { return server.info(field) == value; });
}

[[nodiscard]] inline bool logs(TestServer& server, std::string_view text) {
  return eventually([&] { return server.log().find(text) != std::string::npos; });
}

[[nodiscard]] inline bool catches_up(Requester& primary, Requester& replica) {
  return eventually([&] {
    return replica.info("master_link_status") == "up" &&
           replica.info("master_replid") == primary.info("master_replid") &&
           replica.info("slave_repl_offset") == primary.info("master_repl_offset");
  });
}

// Waits out the workload's short lives, and compares. A primary that is making its headroom evicts
// with no writer, and is then compared again.
inline std::string settled_differences(Requester& primary, Requester& replica) {
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  while (true) {
    const std::string evicted = primary.info("evicted_keys");
    const Contents expected = contents_of(primary);
    if (!catches_up(primary, replica))
      return "the replica is behind: " + replica("INFO replication");
    const Contents actual = contents_of(replica);
    if (primary.info("evicted_keys") == evicted) return differences(expected, actual);
  }
}

inline void fill(Requester& server, const std::string& prefix, int count, std::size_t size,
                 const Words& options = {}) {
  for (int i = 0, unread = 1; i < count; ++i, ++unread) {
    Words set{"SET", prefix + std::to_string(i),
              std::string(size, static_cast<char>('a' + i % 26))};
    set.insert(set.end(), options.begin(), options.end());
    server.send(set);
    for (; unread != 0 && (i % 100 == 99 || i + 1 == count); --unread) server.read_reply();
  }
}

// Runs `step` over and over on a connection of its own, which it replaces when it breaks.
class Background {
 public:
  Background(std::function<int()> port, std::function<void(Requester&)> step)
      : thread_([port = std::move(port), step = std::move(step)](const std::stop_token& stop) {
          while (!stop.stop_requested()) {
            try {
              for (RawConnection c(port()); !stop.stop_requested();) step(c);
            } catch (const std::runtime_error&) {
              std::this_thread::sleep_for(std::chrono::milliseconds(2));
            }
          }
        }) {}
  Background(int port, unsigned seed, Workload::Shape shape)
      : Background([port] { return port; }, [workload = Workload(seed, shape)](
                                                Requester& c) mutable { workload.run(c, 20); }) {}

 private:
  std::jthread thread_;
};

}  // namespace dewar::test
