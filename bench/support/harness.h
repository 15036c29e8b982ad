// What a benchmark of the real programs needs: scratch folders, child processes and a server.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "dewar/client.h"

namespace dewar::bench {

// A new folder in `parent`, removed with all that is in it.
class ScratchDir {
 public:
  explicit ScratchDir(const std::string& parent);
  ~ScratchDir();
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;

  [[nodiscard]] std::string file(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

// Runs dewar-server with noeviction, listening only on a Unix socket. Its pool is in /dev/shm with
// PMEM_IS_PMEM_FORCE=1, so it flushes cache lines as on persistent memory, but at DRAM's speed.
class Server {
 public:
  static constexpr const char* kMedium = "forced flush path on DRAM, not persistent memory";

  Server() { start(); }
  ~Server() { kill(); }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  void kill_and_restart();
  [[nodiscard]] client::Options options() const { return {.unix_socket = dir_.file("socket")}; }

 private:
  void start();
  void kill();

  ScratchDir dir_{"/dev/shm"};
  pid_t pid_ = -1;
};

std::string build_path(const std::string& relative);

// Runs a program to its end, which must be a success, and returns its standard output.
std::string output_of(const std::vector<std::string>& argv);

// A positive whole number from the command line.
std::size_t count_argument(const char* text);

double median(std::vector<double> values);

template <class Work>
double seconds_for(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace dewar::bench
