#pragma once

#include <csignal>
#include <memory>
#include <string>

#include "tests/support/connection.h"
#include "tests/support/process.h"
#include "tests/support/wait.h"

namespace dewar::test {

// The real dewar-server on a loopback port, with two workers and a 32 MiB pool in a folder of its
// own. Port and pool stay the same across restarts. Later flags override earlier ones.
//
//   TestServer server({"--maxmemory-policy", "noeviction"});
//   Connection c(server.port());
//   CHECK(c("SET k v") == "OK");
class TestServer {
 public:
  struct NotStarted {};

  explicit TestServer(Words flags = {});
  TestServer(std::initializer_list<std::string> flags) : TestServer(Words(flags)) {}
  explicit TestServer(NotStarted /*tag*/, Words flags = {});
  // Ends the test program if the server crashed or a sanitizer complained, unless the test saw that
  // through stop() or wait().
  ~TestServer();

  // Returns once the server is ready, or throws with its log. `extra` flags are for this run only.
  void start(const Words& extra = {});
  // False if the server ended instead: see wait() and log().
  [[nodiscard]] bool try_start(const Words& extra = {});
  // These return the exit code, or 128 plus the signal.
  int stop(int signal = SIGTERM);
  int wait();
  void kill() { stop(SIGKILL); }
  // A clean stop, which must succeed, and a start.
  void restart(const Words& extra = {});
  void kill_and_restart(const Words& extra = {});

  // The path that later starts execute.
  void set_program(std::string path) { program_ = std::move(path); }
  // NAME=value entries for later starts.
  void set_environment(Words environment) { environment_ = std::move(environment); }

  [[nodiscard]] int port() const { return port_.number(); }
  [[nodiscard]] pid_t pid() const { return process_->pid(); }
  [[nodiscard]] bool running() { return process_ && process_->running(); }
  [[nodiscard]] const TempDir& dir() const { return dir_; }
  [[nodiscard]] std::string pool_path() const { return dir_.file("dewar.pool"); }
  // Standard output and error of the latest run.
  [[nodiscard]] std::string log() const { return process_->output(); }

 private:
  void abort_on_unseen_failure();

  TempDir dir_;
  ReservedPort port_;
  std::string program_ = build_path("dewar-server");
  Words flags_;
  Words environment_;
  std::unique_ptr<Process> process_;
  bool exit_seen_ = false;
};

}  // namespace dewar::test
