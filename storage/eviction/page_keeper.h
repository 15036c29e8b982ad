// Background work on the pool's pages: maps them ahead of use, and finds out whether a pool on a
// disk is all in memory.
#pragma once

#include "storage/engine/engine.h"

namespace dewar::storage {

class PageKeeper {
 public:
  explicit PageKeeper(Engine& engine);

  // Whether the whole pool is meant to be in memory.
  [[nodiscard]] bool preloads() const { return preloads_; }
  // Each does a slice, and says whether it has more to do at once.
  bool preload();
  bool survey();

 private:
  // The bytes from the start of a chunk that records may be in.
  [[nodiscard]] std::uint64_t used_bytes(ChunkId chunk) const;

  Engine& engine_;
  const Medium& medium_;
  const bool preloads_;
  ChunkId preload_chunk_ = 0;
  PageWatch watch_;
  ChunkId survey_chunk_ = 0;
  bool survey_stalled_ = false;
  std::uint64_t disk_waits_;
};

// Reads pages for a background job that must not crowd out the clients' pages or their reads.
class SlowReader {
 public:
  explicit SlowReader(Engine& engine) : engine_(engine) {}

  // Takes the ranges and reads them, unless it is too soon after the last. `now` is any steady
  // time. Pages from before the last two reads leave the page cache again.
  bool read(std::vector<PageRange>& ranges, std::chrono::milliseconds now);
  // For when the job needs no more of them.
  void release_all();

 private:
  void release_oldest();

  Engine& engine_;
  std::array<std::vector<PageRange>, 2> borrowed_;
  std::chrono::milliseconds next_read_{0};
};

// Reads the ranges into memory, and waits for that.
void read_pages(Engine& engine, std::span<const PageRange> ranges);

}  // namespace dewar::storage
