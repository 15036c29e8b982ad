#include <dewar/page_cache.h>

#include <cinttypes>
#include <cstdio>

#include "example.h"

namespace {

using namespace dewar::client;

int cat(const example::Arguments& arguments) {
  constexpr std::size_t kPagesAtOnce = 256;
  PageCache cache(arguments.server, arguments.operands[0]);
  for (std::uint64_t page = 0;; page += kPagesAtOnce) {
    const std::string bytes = cache.read(page, kPagesAtOnce);
    example::print(bytes);
    if (bytes.size() < kPagesAtOnce * PageCache::kPageBytes) break;
  }
  if (arguments.flag) {
    std::fprintf(stderr, "pages: %" PRIu64 " from Dewar, %" PRIu64 " from the file\n",
                 cache.stats().hits, cache.stats().misses);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return example::main({.name = "cached-cat",
                        .operands = "FILE",
                        .summary = "Prints FILE, reading its pages through Dewar.",
                        .flag = "--stats",
                        .flag_summary = "say on standard error where the pages came from",
                        .run = cat},
                       argc, argv);
}
