// What a store says about itself.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "storage/base/basics.h"

namespace dewar::storage {

enum class Start : std::uint8_t { Fresh, Clean, Recovered, Discarded };
std::string_view name(Start start);

// How the store came up.
struct StartReport {
  std::string medium;    // "devdax", "fsdax", "file", "tmpfs", "dram" or "kmem"
  std::string survives;  // a phrase for the log: "a restart or kill -9, but not a power cut"
  bool is_pmem = false;
  bool on_disk = false;
  bool survives_kill = false;
  bool survives_power_loss = false;
  Start start = Start::Fresh;
  std::string discard_reason;
  std::uint64_t recovered_keys = 0;
  double recovery_ms = 0;
};

// What has happened to the parts of collections.
enum class PartEvent : std::uint8_t {
  Split,
  Merge,
  Compaction,
  Move,
  Conversion,
  StagedConversion,
  BackgroundFree
};
inline constexpr std::size_t kPartEvents = 7;

struct Stats {
  struct Database {
    std::uint64_t keys = 0;
    std::uint64_t expiring = 0;
    std::uint64_t with_expiring_fields = 0;
  };
  std::array<Database, kDatabases> databases{};
  std::uint64_t pool_size = 0;
  std::uint64_t pool_used = 0;  // bytes in slots that hold records
  std::uint64_t quarantined_bytes = 0;
  std::uint64_t dram_used = 0;
  std::uint64_t dram_keys = 0;
  std::uint64_t pending_frees = 0;  // large values and flushed databases, left to the background
  std::uint64_t index_bytes = 0;
  std::uint64_t max_keys = 0;
  bool all_in_memory = true;
  // Counted since the store opened.
  std::uint64_t dram_hits = 0;
  std::uint64_t pool_hits = 0;
  std::uint64_t disk_hits = 0;  // those of pool_hits whose record had to be read
  std::uint64_t disk_reads = 0;
  std::uint64_t disk_read_bytes = 0;
  std::uint64_t disk_read_errors = 0;
  std::uint64_t misses = 0;
  std::uint64_t expired = 0;
  std::uint64_t expired_fields = 0;
  std::uint64_t evicted = 0;
  std::uint64_t relocated = 0;
  std::uint64_t corrupt_records = 0;
  std::uint64_t verified_records = 0;  // records from an earlier run whose checksum has been read
  std::uint64_t syncs = 0;
  std::array<std::uint64_t, kPartEvents> part_events{};

  [[nodiscard]] std::uint64_t count_of(PartEvent event) const {
    return part_events[static_cast<std::size_t>(event)];
  }
};

}  // namespace dewar::storage
