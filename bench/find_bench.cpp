// find_bench [FOLDER [FILES...]]: GNU find against cached-find's first search after the server is
// killed and restarted, on 364 directories of FILES files each. Both are timed as whole processes,
// with the kernel's caches warm.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "bench/support/harness.h"
#include "client/file.h"

namespace {

using namespace dewar;

constexpr int kRounds = 11;
constexpr int kLevels = 6;  // three subdirectories each: 1 + 3 + ... + 243 = 364

// One file in each directory matches.
void make_tree(const std::string& path, int levels, std::size_t files) {
  if (mkdir(path.c_str(), 0777) != 0) client::throw_errno("make", path);
  for (std::size_t i = 0; i < files; ++i) {
    const client::File file(fmt::format("{}/{}-{:04}.txt", path, i == 0 ? "needle" : "file", i),
                            O_WRONLY | O_CREAT);
  }
  for (int i = 0; levels > 1 && i < 3; ++i) {
    make_tree(fmt::format("{}/dir{}", path, i), levels - 1, files);
  }
}

void measure(const std::string& folder, std::size_t files) {
  const bench::ScratchDir dir(folder);
  const std::string root = dir.file("tree");
  make_tree(root, kLevels, files);
  sync();
  bench::Server server;
  const std::vector<std::string> find{"find", root, "-name", "*needle*"};
  const std::vector<std::string> cached{bench::build_path("examples/cached-find"), "--unixsocket",
                                        server.options().unix_socket, root, "needle"};
  const std::string expected = bench::output_of(find);
  const auto milliseconds = [&](const std::vector<std::string>& argv) {
    std::string output;
    const double seconds = bench::seconds_for([&] { output = bench::output_of(argv); });
    if (output != expected) throw std::runtime_error(argv[0] + " printed something else");
    return seconds * 1e3;
  };

  const double cold = milliseconds(cached);
  std::vector<double> by_find;
  std::vector<double> by_cache;
  for (int round = 0; round < kRounds; ++round) {
    server.kill_and_restart();
    by_cache.push_back(milliseconds(cached));
    by_find.push_back(milliseconds(find));
  }
  fmt::print("{:>6}{:>10.2f}{:>14.2f}{:>15.2f}{:>8.1f}x\n", files, bench::median(by_find), cold,
             bench::median(by_cache), bench::median(by_find) / bench::median(by_cache));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    std::vector<std::size_t> sizes{100, 1000};
    if (argc > 2) {
      sizes.resize(argc - 2);
      std::transform(argv + 2, argv + argc, sizes.begin(), bench::count_argument);
    }
    fmt::print("364 directories, milliseconds, median of {} rounds\npool: {}\n", kRounds,
               bench::Server::kMedium);
    fmt::print(" files      find  first search  after restart    ratio\n");
    for (const std::size_t files : sizes) measure(argc > 1 ? argv[1] : ".", files);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\nUsage: find_bench [FOLDER [FILES...]]\n", error.what());
    return 1;
  }
}
