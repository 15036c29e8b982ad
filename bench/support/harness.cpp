#include "bench/support/harness.h"

#include <fcntl.h>
#include <ftw.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "client/file.h"

namespace dewar::bench {
namespace {

std::vector<char*> argv_pointers(const std::vector<std::string>& argv) {
  std::vector<char*> pointers;
  pointers.reserve(argv.size() + 1);
  for (const std::string& word : argv) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

ScratchDir::ScratchDir(const std::string& parent) : path_(parent + "/dewar-bench-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) client::throw_errno("make a folder in", parent);
  path_ = client::canonical_path(path_);
}

ScratchDir::~ScratchDir() {
  const auto remove = [](const char* path, const struct stat*, int, FTW*) {
    return std::remove(path);
  };
  nftw(path_.c_str(), remove, 16, FTW_DEPTH | FTW_PHYS);
}

void Server::start() {
  const std::vector<std::string> argv{"env",
                                      "PMEM_IS_PMEM_FORCE=1",
                                      build_path("dewar-server"),
                                      "--dir",
                                      dir_.file(""),
                                      "--port",
                                      "0",
                                      "--unixsocket",
                                      options().unix_socket,
                                      "--pool-size",
                                      "48mb",
                                      "--maxmemory-policy",
                                      "noeviction"};
  const std::vector<char*> pointers = argv_pointers(argv);
  const client::File log(dir_.file("log"), O_RDWR | O_CREAT | O_TRUNC);
  pid_ = fork();
  if (pid_ < 0) client::throw_errno("start", "dewar-server");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(log.fd(), STDOUT_FILENO);
    dup2(log.fd(), STDERR_FILENO);
    execvp(pointers[0], pointers.data());
    _exit(127);
  }
  while (waitpid(pid_, nullptr, WNOHANG) == 0) {
    try {
      client::Connection(options()).call({"DBSIZE"});
      return;
    } catch (const client::Error&) {
      usleep(1'000);
    }
  }
  pid_ = -1;
  throw std::runtime_error("dewar-server did not start:\n" + log.read(0, log.size()));
}

void Server::kill() {
  if (pid_ <= 0) return;
  ::kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  pid_ = -1;
}

void Server::kill_and_restart() {
  kill();
  start();
}

std::string build_path(const std::string& relative) { return DEWAR_BUILD_DIR "/" + relative; }

std::string output_of(const std::vector<std::string>& argv) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) client::throw_errno("make a pipe for", argv[0]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t pid = 0;
  int status =
      posix_spawnp(&pid, argv[0].c_str(), &actions, nullptr, argv_pointers(argv).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output;
  std::array<char, 1 << 16> buffer;
  for (ssize_t got = 0; (got = read(ends[0], buffer.data(), buffer.size())) > 0;) {
    output.append(buffer.data(), got);
  }
  close(ends[0]);
  if (status == 0) waitpid(pid, &status, 0);
  if (status != 0) throw std::runtime_error(argv[0] + " failed");
  return output;
}

std::size_t count_argument(const char* text) {
  char* end = nullptr;
  const long long count = std::strtoll(text, &end, 10);
  if (*end != '\0' || count <= 0) {
    throw std::invalid_argument(std::string(text) + " is not a positive number");
  }
  return count;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values.at(values.size() / 2);
}

}  // namespace dewar::bench
