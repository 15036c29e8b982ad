#include "server/upgrade/program.h"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "server/base/clock.h"

namespace dewar::server {
namespace {

constexpr std::int64_t kTrialSeconds = 30;

[[noreturn]] void fail_with(int error, const std::string& what) {
  throw std::system_error(error, std::generic_category(), what);
}

pid_t spawn(const std::string& program, const char* argument, int input, int output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO})
    error = error != 0 ? error : posix_spawn_file_actions_adddup2(&actions, output, fd);
  const char* const argv[] = {program.c_str(), argument, nullptr};
  pid_t child = 0;
  if (error == 0) {
    error = posix_spawn(&child, program.c_str(), &actions, nullptr, const_cast<char* const*>(argv),
                        environ);
  }
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_with(error, "it cannot be run");
  return child;
}

}  // namespace

std::string program_path() {
  std::error_code error;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel gives it
  const auto* given = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  if (given != nullptr && std::filesystem::equivalent(given, "/proc/self/exe", error) &&
      !std::string_view(given).starts_with("/proc/") &&
      !std::string_view(given).starts_with("/dev/fd/")) {
    return std::filesystem::absolute(given, error);
  }
  return std::filesystem::read_symlink("/proc/self/exe", error);
}

std::string file_identity(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return {};
  return fmt::format("{} {} {} {}.{}", status.st_dev, status.st_ino, status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

Descriptor memory_file(std::string_view content) {
  Descriptor file(::memfd_create("dewar-upgrade", MFD_CLOEXEC));
  if (!file) fail_with(errno, "cannot create a file in memory");
  for (std::size_t done = 0; done < content.size();) {
    const ssize_t written =
        ::pwrite(file.get(), &content[done], content.size() - done, static_cast<off_t>(done));
    if (written <= 0) fail_with(errno, "cannot write a file in memory");
    done += written;
  }
  return file;
}

std::string read_whole(int fd, std::size_t most) {
  const off_t size = ::lseek(fd, 0, SEEK_END);
  if (size < 0) fail_with(errno, "cannot read the previous program's state");
  std::string content(std::min<std::size_t>(size, most), '\0');
  for (std::size_t done = 0; done < content.size();) {
    const ssize_t got =
        ::pread(fd, &content[done], content.size() - done, static_cast<off_t>(done));
    if (got <= 0) fail_with(got == 0 ? EIO : errno, "cannot read a file in memory");
    done += got;
  }
  return content;
}

std::string last_line_from(const std::string& program, const char* argument, std::string_view input,
                           const std::function<bool()>& cancelled) {
  const Descriptor in = memory_file(input);
  const Descriptor out = memory_file({});
  const pid_t child = spawn(program, argument, in.get(), out.get());
  const std::int64_t deadline = steady_millis() + kTrialSeconds * 1000;
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    if (const bool late = steady_millis() > deadline; late || cancelled()) {
      ::kill(child, SIGKILL);
      ::waitpid(child, nullptr, 0);
      throw std::runtime_error(late ? fmt::format("it did not answer in {} seconds", kTrialSeconds)
                                    : "the server is stopping");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (WIFSIGNALED(status))
    throw std::runtime_error(fmt::format("it died of signal {}", WTERMSIG(status)));
  constexpr std::size_t kMostOutput = 64 * 1024;
  constexpr std::size_t kLongestLine = 400;
  std::string output = read_whole(out.get(), kMostOutput);
  output.erase(output.find_last_not_of('\n') + 1);
  return output.substr(output.rfind('\n') + 1, kLongestLine);
}

}  // namespace dewar::server
