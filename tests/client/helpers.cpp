#include "tests/client/helpers.h"

#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <random>

namespace dewar::client {
namespace {

// The child must never return into the test framework.
pid_t fork_and_run(const std::function<bool()>& work) {
  const pid_t pid = fork();
  if (pid < 0) throw std::runtime_error("cannot fork");
  if (pid > 0) return pid;
  try {
    _exit(work() ? 0 : 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "in the child: %s\n", error.what());
  }
  _exit(1);
}

}  // namespace

Words example_argv(const std::string& name, const TestServer& server, const Words& arguments) {
  Words argv{test::build_path("examples/" + name), "--host", "127.0.0.1", "--port",
             std::to_string(server.port())};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return argv;
}

std::string seeded_bytes(std::size_t size, unsigned seed) {
  std::minstd_rand random(seed + 1);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
  return bytes;
}

bool finishes_within(int calls, const std::function<void()>& work) {
  const pid_t pid = fork_and_run([&] {
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) throw std::runtime_error("no ptrace");
    std::raise(SIGSTOP);
    work();
    return true;
  });
  // A system call stops the child twice: on the way in and on the way out.
  int status = 0;
  for (int stops = 0; waitpid(pid, &status, 0) == pid && WIFSTOPPED(status); ++stops) {
    if (stops > 2 * calls) {
      kill(pid, SIGKILL);
      waitpid(pid, nullptr, 0);
      return false;
    }
    const long signal = stops == 0 || WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
    ptrace(PTRACE_SYSCALL, pid, nullptr, signal);
  }
  if (status != 0) throw std::runtime_error("the child failed");
  return true;
}

bool with_file_size_limit(std::size_t bytes, const std::function<bool()>& work) {
  int status = 0;
  const pid_t pid = fork_and_run([&] {
    const rlimit limit{bytes, bytes};
    std::signal(SIGXFSZ, SIG_IGN);
    return setrlimit(RLIMIT_FSIZE, &limit) == 0 && work();
  });
  return waitpid(pid, &status, 0) == pid && status == 0;
}

void freeze(pid_t pid) {
  kill(pid, SIGSTOP);
  waitpid(pid, nullptr, WUNTRACED);
}

}  // namespace dewar::client
