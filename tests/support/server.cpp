#include "tests/support/server.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace dewar::test {
namespace {

// Stands in for systemd, so that readiness depends on neither the log nor the listeners.
class ReadinessSocket {
 public:
  ReadinessSocket() : socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    path().copy(address.sun_path, sizeof address.sun_path - 1);
    if (bind(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
      throw std::runtime_error("cannot bind " + path());
    }
  }
  ~ReadinessSocket() { close(socket_); }

  [[nodiscard]] std::string path() const { return dir_.file("notify"); }

  [[nodiscard]] bool heard_ready() const {
    char message[512];
    const ssize_t length = recv(socket_, message, sizeof message, MSG_DONTWAIT);
    return length > 0 && std::string_view(message, length).starts_with("READY=1");
  }

 private:
  TempDir dir_;
  int socket_;
};

}  // namespace

TestServer::TestServer(Words flags) : flags_(std::move(flags)) { start(); }

TestServer::TestServer(NotStarted /*tag*/, Words flags) : flags_(std::move(flags)) {}

TestServer::~TestServer() { abort_on_unseen_failure(); }

void TestServer::abort_on_unseen_failure() {
  if (!process_ || exit_seen_) return;
  const std::string text = log();
  const bool crashed =
      !process_->running() && process_->wait() != 0 && process_->wait() != 128 + SIGKILL;
  if (crashed || text.find("Sanitizer") != std::string::npos) {
    std::fprintf(stderr, "dewar-server failed:\n%s\n", text.c_str());
    std::abort();
  }
}

bool TestServer::try_start(const Words& extra) {
  if (running()) throw std::logic_error("the server is running already");
  Words argv{program_,    "--dir", dir_.path(),   "--port", port_.text(),
             "--threads", "2",     "--pool-size", "32mb"};
  argv.insert(argv.end(), flags_.begin(), flags_.end());
  argv.insert(argv.end(), extra.begin(), extra.end());
  const ReadinessSocket readiness;
  Words environment = environment_;
  environment.push_back("NOTIFY_SOCKET=" + readiness.path());
  process_ = std::make_unique<Process>(argv, environment);
  bool ready = false;
  if (!eventually([&] { return (ready = readiness.heard_ready()) || !running(); })) {
    throw std::runtime_error("dewar-server did not get ready:\n" + log());
  }
  exit_seen_ = !ready;
  return ready;
}

void TestServer::start(const Words& extra) {
  if (!try_start(extra)) {
    throw std::runtime_error("dewar-server exited with " + std::to_string(wait()) + ":\n" + log());
  }
}

int TestServer::stop(int signal) {
  if (signal == SIGKILL) abort_on_unseen_failure();
  process_->signal(signal);
  return wait();
}

int TestServer::wait() {
  exit_seen_ = true;
  return process_->wait();
}

void TestServer::restart(const Words& extra) {
  if (stop() != 0) throw std::runtime_error("dewar-server did not stop cleanly:\n" + log());
  start(extra);
}

void TestServer::kill_and_restart(const Words& extra) {
  kill();
  start(extra);
}

}  // namespace dewar::test
