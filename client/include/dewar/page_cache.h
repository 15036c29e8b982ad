// The pages of a local file, cached in Dewar.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "dewar/client.h"

namespace dewar::client {

// A read always returns what the file holds, even after a crash of a writer or of the server, and
// whatever the server evicts. Any number of processes may use one file; each thread needs its own
// object.
class PageCache {
 public:
  static constexpr std::size_t kPageBytes = 4096;
  static constexpr std::size_t kMaxPagesPerWrite = 4096;

  struct Page {
    std::uint64_t number = 0;
    // This must be a whole page, unless it reaches the end of the file.
    std::string_view bytes;
  };

  struct Stats {
    std::uint64_t hits = 0;    // pages that read() took from Dewar
    std::uint64_t misses = 0;  // pages that read() took from the file
  };

  // The file must exist. It needs to be writable only for write().
  PageCache(const Options& server, const std::string& path);

  // The bytes of `count` pages, fetched in batches. Short or empty at the end of the file.
  [[nodiscard]] std::string read(std::uint64_t first_page, std::size_t count = 1);

  // When these return, the file has the pages and is synced. After a crash or an exception it has
  // all of them or none. Writing past the end grows the file.
  void write(std::uint64_t page, std::string_view bytes);
  void write(std::span<const Page> pages);

  // Removes a page from Dewar, not from the file.
  void drop(std::uint64_t page);

  [[nodiscard]] Stats stats() const { return stats_; }

 private:
  class Reader;
  [[nodiscard]] std::string key_of(std::uint64_t page) const;

  std::string path_;
  std::string metadata_key_;
  Connection server_;
  Stats stats_;
};

}  // namespace dewar::client
