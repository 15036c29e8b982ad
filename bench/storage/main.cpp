#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "bench/storage/bench.h"

namespace dewar::bench {

void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(fmt::format("failed: {}", what));
}

Figures isolated(const std::string& folder, Flush flush,
                 const std::function<Figures(const std::string&)>& measure) {
  const std::string path = fmt::format("{}/dewar-bench-{}.pool", folder, getpid());
  std::array<int, 2> ends{};
  require(pipe(ends.data()) == 0, "making a pipe");
  std::fflush(stdout);
  const pid_t child = fork();
  require(child >= 0, "starting a process");
  Figures figures{};
  if (child == 0) {
    try {
      setenv("PMEM_IS_PMEM_FORCE", flush == Flush::Forced ? "1" : "0", 1);
      figures = measure(path);
      _exit(write(ends[1], figures.data(), sizeof figures) == sizeof figures ? 0 : 1);
    } catch (const std::exception& error) {
      fmt::print(stderr, "{}\n", error.what());
      _exit(1);
    }
  }
  close(ends[1]);
  const bool measured = read(ends[0], figures.data(), sizeof figures) == sizeof figures;
  close(ends[0]);
  waitpid(child, nullptr, 0);
  unlink(path.c_str());
  require(measured, "a measurement");
  return figures;
}

storage::Options pool_options(const std::string& path, std::uint64_t size) {
  storage::Options options;
  options.path = path;
  options.size = size;
  options.limits.policy = storage::Policy::NoEviction;
  options.limits.dram_bytes = 0;
  return options;
}

void put_in_batch(storage::Session& session, std::string_view name, std::string_view value) {
  const storage::Key key = session.key(name);
  if (session.try_put(0, key, value, storage::kNoExpiry, [](bool /*created*/) {})) return;
  storage::Txn txn(session, storage::Intent::Grow);
  txn.declare(0, key);
  txn.put(0, key, value);
  require(txn.commit() == storage::Status::Ok, "a write");
}

bool get_in_batch(storage::Session& session, std::string_view name, std::string& value) {
  const storage::Key key = session.key(name);
  bool found = false;
  const auto keep = [&](std::string_view bytes) {
    value = bytes;
    found = true;
  };
  if (session.try_get(0, key, keep)) return found;
  storage::Txn txn(session, storage::Intent::Read);
  txn.declare(0, key);
  const storage::Item item = txn.find(0, key);
  if (item) {
    value.resize(txn.string_size(item));
    txn.read(item, 0, value);
  }
  return txn.commit() == storage::Status::Ok && item;
}

void put(storage::Session& session, std::string_view name, std::string_view value) {
  session.begin_batch();
  put_in_batch(session, name, value);
  require(session.end_batch() == storage::Status::Ok, "a write");
}

bool get(storage::Session& session, std::string_view name, std::string& value) {
  session.begin_batch();
  const bool found = get_in_batch(session, name, value);
  return session.end_batch() == storage::Status::Ok && found;
}

}  // namespace dewar::bench

int main(int argc, char** argv) {
  using namespace dewar::bench;
  const std::map<std::string, void (*)(const Folders&)> parts{{"pages", run_pages},
                                                              {"tair", run_tair},
                                                              {"allocation", run_allocation},
                                                              {"list", run_list},
                                                              {"threads", run_threads}};
  if (argc < 2 || argc > 4 || !parts.contains(argv[1])) {
    fmt::print(
        stderr,
        "usage: storage_bench pages|tair|allocation|list|threads [TMPFS_FOLDER [DISK_FOLDER]]\n");
    return 2;
  }
  try {
    parts.at(argv[1])({argc > 2 ? argv[2] : "/dev/shm", argc > 3 ? argv[3] : "."});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
