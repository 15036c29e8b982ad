// The real server without its sockets and threads, for tests that must look inside it or choose the
// order of events. It has two workers and a pool file, and its clock moves only when it is told to.
//
//   EmbeddedServer server;
//   EmbeddedClient c(server);
//   CHECK(c("SET k v") == "OK");
#pragma once

#include <array>
#include <deque>
#include <optional>

#include "server/dispatch/dispatcher.h"
#include "storage/store.h"
#include "tests/support/connection.h"
#include "tests/support/files.h"

namespace dewar::test {

class EmbeddedServer {
 public:
  static constexpr std::size_t kWorkers = 2;

  explicit EmbeddedServer(server::Settings settings = {});

  // Opens the pool again, as after kill -9. Every client must be gone.
  void reopen();
  void advance_clock(storage::Millis millis) { clock_.time += millis; }
  // What a worker's loop does in a turn in which no request has come.
  void idle_turn(std::size_t worker = 0);

  [[nodiscard]] server::Server& server() { return running_->server; }
  [[nodiscard]] server::SharedState& shared() { return server().shared(); }
  [[nodiscard]] server::Dispatcher& dispatcher(std::size_t worker) {
    return *running_->dispatchers.at(worker);
  }
  // Whether no table holds anything for a client, as should be so once they have all gone.
  [[nodiscard]] bool has_no_client_state();

 private:
  struct ManualClock final : storage::Clock {
    [[nodiscard]] storage::Millis now() const override { return time; }
    storage::Millis time = 1'700'000'000'000;
  };
  struct Running {
    Running(const server::Settings& initial, const storage::Options& options);

    server::LiveSettings settings;
    storage::Store store;
    server::Server server;
    std::array<std::unique_ptr<server::Dispatcher>, kWorkers> dispatchers;
  };

  TempDir dir_;
  ManualClock clock_;
  server::Settings settings_;
  storage::Options options_;
  std::unique_ptr<Running> running_;
};

// It hands each request to its worker's dispatcher as the network layer would, and at once.
class EmbeddedClient final : public Requester {
 public:
  explicit EmbeddedClient(EmbeddedServer& server, std::size_t worker = 0);
  ~EmbeddedClient() override;

  // Runs a request, and allocates nothing of its own. With `keep_batch`, the worker stays inside
  // the store afterwards, as it does between two requests of a pipeline.
  void run(server::Args args, bool keep_batch = false) noexcept;

  // Throws if there is none.
  Reply read_reply() override;
  // Every reply and message that has come and not been read.
  [[nodiscard]] std::vector<Reply> take_replies();
  [[nodiscard]] Words take_rendered();

  // Whether the server would have closed the connection.
  [[nodiscard]] bool closed();
  [[nodiscard]] bool blocked();
  [[nodiscard]] std::size_t shortcuts_taken() const { return shortcuts_taken_; }
  [[nodiscard]] server::Client& state() { return *client_; }

 private:
  void send_words(const Words& words) override;
  void collect();

  server::Dispatcher& dispatcher_;
  std::shared_ptr<server::Client> client_;
  proto::Buffer output_;
  std::deque<Reply> replies_;
  std::size_t shortcuts_taken_ = 0;
  bool closed_ = false;
};

}  // namespace dewar::test
