#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/files.h"

namespace dewar::test {

using Words = std::vector<std::string>;

// A child process, killed when this goes or when the thread that started it ends.
class Process {
 public:
  // argv[0] is looked up in PATH. `environment` adds NAME=value entries. Exit code 127 means that
  // the program could not be run.
  explicit Process(const Words& argv, const Words& environment = {}, std::string_view input = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool running();
  void signal(int number);
  // The exit code, or 128 plus the signal. Throws if the process does not end.
  int wait();
  // Standard output and error so far.
  [[nodiscard]] std::string output() const;

 private:
  TempDir dir_;
  pid_t pid_ = -1;
  std::optional<int> exit_code_;
};

struct Outcome {
  int exit_code = 0;
  std::string output;
};

// Runs a program to its end.
Outcome run(const Words& argv, const Words& environment = {}, std::string_view input = {});

// A loopback port that the system gives nobody else while this lives. A server that sets
// SO_REUSEADDR can listen on it.
class ReservedPort {
 public:
  ReservedPort();
  ~ReservedPort();
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;

  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] std::string text() const { return std::to_string(number_); }
  [[nodiscard]] bool accepts_connections() const;

 private:
  int socket_ = -1;
  int number_ = 0;
};

}  // namespace dewar::test
