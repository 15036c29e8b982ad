// Work on a pool that no server has open. Each throws OpenError, and then has changed nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "storage/store.h"

namespace dewar::storage {

struct PoolInfo {
  std::string medium;
  std::string uuid;
  std::uint32_t format_version = 0;
  std::uint64_t size = 0;
  std::uint32_t chunk_bytes = 0;
  std::uint32_t lanes = 0;
  bool clean = false;
  bool in_use = false;
  std::string last_durability;  // "ordered stores", "msync", "cache flush", or a clean stop
  std::string distrust;         // why the next start would discard the keys; empty if it would not
  Millis last_heartbeat = 0;
  std::uint64_t starts = 0;
  std::uint64_t chunks = 0;
  std::uint64_t used_chunks = 0;
  std::uint64_t quarantined_chunks = 0;
  std::array<std::uint64_t, kDatabases> keys{};
};

// Reads the header and the commit words. It works on a pool in use too, as a rough snapshot.
PoolInfo inspect_pool(const std::string& path);

// Reads only the header, and throws unless the pool is in use and this release could open it.
void check_can_take_over(const std::string& path);

struct CheckReport {
  std::uint64_t records = 0;
  std::uint64_t damaged = 0;
  std::vector<std::string> findings;  // the first hundred, a line each
};

// Verifies every checksum without writing. What a crash leaves for recovery is not damage.
CheckReport check_pool(
    const std::string& path,
    const std::function<void(std::uint64_t done, std::uint64_t total)>& progress);

// Destroys whatever is at `path`, ours or not, and leaves an empty pool. A size of 0 keeps the
// size of a device or an existing pool.
void format_pool(const std::string& path, std::uint64_t size);

// Keeps every key. A crash leaves the pool at the old size or the new.
void grow_pool(const std::string& path, std::uint64_t size);

}  // namespace dewar::storage
