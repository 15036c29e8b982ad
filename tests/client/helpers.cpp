#include "tests/client/helpers.h"

#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>

namespace dewar::client {
namespace {

// How often a process waits, reads or maps memory differs from run to run, so counting those calls
// would step over some of the points that matter.
bool is_about_to_change_something(pid_t pid) {
  __ptrace_syscall_info call{};
  if (ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof call, &call) <= 0 ||
      call.op != PTRACE_SYSCALL_INFO_ENTRY)
    return false;
  constexpr std::array kChanges{
      SYS_write,  SYS_writev,    SYS_pwrite64, SYS_pwritev,   SYS_sendto,    SYS_sendmsg,
      SYS_openat, SYS_ftruncate, SYS_fsync,    SYS_fdatasync, SYS_flock,     SYS_utimensat,
      SYS_unlink, SYS_unlinkat,  SYS_rename,   SYS_renameat2, SYS_exit_group};
  return std::find(kChanges.begin(), kChanges.end(), static_cast<int>(call.entry.nr)) !=
         kChanges.end();
}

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
  constexpr int kCallStop = SIGTRAP | 0x80;
  int status = 0;
  for (bool first = true; waitpid(pid, &status, 0) == pid && WIFSTOPPED(status); first = false) {
    if (first) ptrace(PTRACE_SETOPTIONS, pid, nullptr, long{PTRACE_O_TRACESYSGOOD});
    if (WSTOPSIG(status) == kCallStop && is_about_to_change_something(pid) && calls-- == 0) {
      kill(pid, SIGKILL);
      waitpid(pid, nullptr, 0);
      return false;
    }
    const long signal = first || WSTOPSIG(status) == kCallStop ? 0 : WSTOPSIG(status);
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
