#include "tests/support/process.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <stdexcept>
#include <system_error>

#include "tests/support/wait.h"

namespace dewar::test {
namespace {

std::vector<char*> c_strings(const Words& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size());
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  return pointers;
}

sockaddr_in loopback_address(int port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return address;
}

}  // namespace

Process::Process(const Words& argv, const Words& environment, std::string_view input) {
  const std::string input_path = dir_.write("input", input);
  const std::string output_path = dir_.write("output", "");
  std::vector<char*> arguments = c_strings(argv);
  arguments.push_back(nullptr);
  std::vector<char*> variables = c_strings(environment);
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view entry = *variable;
    const auto replaces = [entry](const std::string& given) {
      return entry.starts_with(given.substr(0, given.find('=') + 1));
    };
    if (std::none_of(environment.begin(), environment.end(), replaces))
      variables.push_back(*variable);
  }
  variables.push_back(nullptr);

  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(open(input_path.c_str(), O_RDONLY), STDIN_FILENO);
  dup2(open(output_path.c_str(), O_WRONLY | O_APPEND), STDOUT_FILENO);
  dup2(STDOUT_FILENO, STDERR_FILENO);
  // A socket of the test's that stayed open in the child would never look closed to its peer.
  closefrom(STDERR_FILENO + 1);
  execvpe(arguments[0], arguments.data(), variables.data());
  _exit(127);
}

Process::~Process() {
  if (!running()) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool Process::running() {
  int status = 0;
  if (!exit_code_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return !exit_code_;
}

void Process::signal(int number) {
  if (running()) kill(pid_, number);
}

int Process::wait() {
  if (!eventually([this] { return !running(); })) {
    throw std::runtime_error("the process did not end:\n" + output());
  }
  return *exit_code_;
}

std::string Process::output() const { return read_file(dir_.file("output")); }

Outcome run(const Words& argv, const Words& environment, std::string_view input) {
  Process process(argv, environment, input);
  const int exit_code = process.wait();
  return {exit_code, process.output()};
}

ReservedPort::ReservedPort() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = loopback_address(0);
  socklen_t length = sizeof address;
  const int on = 1;
  // SO_REUSEADDR comes after bind, or the system could hand out a port that is reserved already.
  if (bind(socket_, reinterpret_cast<sockaddr*>(&address), length) != 0 ||
      setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &length) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot reserve a port");
  }
  number_ = ntohs(address.sin_port);
}

ReservedPort::~ReservedPort() { close(socket_); }

bool ReservedPort::accepts_connections() const {
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address = loopback_address(number_);
  const bool accepted = connect(probe, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
  close(probe);
  return accepted;
}

}  // namespace dewar::test
