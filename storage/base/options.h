// How a store is opened, and the limits that it keeps to.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "storage/base/basics.h"
#include "storage/base/dram.h"

namespace dewar::storage {

// One line that names the cause. The pool on disk is as it was.
class OpenError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr std::uint64_t kMinPoolBytes = std::uint64_t{4} << 20;
inline constexpr std::uint64_t kMaxPoolBytes = std::uint64_t{2} << 40;
inline constexpr std::uint64_t kDefaultPoolBytes = std::uint64_t{1} << 30;

// What may change while the store is open.
struct Limits {
  std::uint64_t max_bytes = 0;    // maxmemory; 0 is the whole pool
  std::uint64_t index_bytes = 0;  // bounds the number of keys; 0 is an eighth of the pool or 16 MiB
  std::uint64_t dram_bytes = std::uint64_t{256} << 20;
  std::uint64_t spill_threshold = 4096;
  Policy policy = Policy::AllKeys;
  unsigned headroom_percent = 10;  // of the pool; see Backlog::keep_headroom()
};

enum class Severity : std::uint8_t { Notice, Warning };

struct Options {
  std::string path;        // a file or a DAX device; empty for a volatile pool
  std::uint64_t size = 0;  // pool-size; 0 leaves a device or an existing pool at its own
  std::uint64_t size_if_new = kDefaultPoolBytes;  // for a new file or volatile pool, if size is 0
  dram::Kind volatile_kind = dram::Kind::Default;
  bool may_grow = false;           // reserves the address space that Store::grow() needs
  bool format_if_damaged = false;  // pool-on-damage
  Db databases = kFirstDatabases;  // those after these work too, but are not laid out for speed
  bool sync_always = false;
  bool sync_every_second = false;
  std::optional<std::uint64_t> log_bytes;    // of the redo log; by the pool's size if unset
  Millis max_downtime = 0;                   // 0 is no limit
  std::uint64_t preload_bytes = UINT64_MAX;  // a pool on a disk is read in if it uses less
  unsigned recovery_threads = 1;
  Limits limits;
  const Clock* clock = &system_clock();
  std::function<void(Severity, std::string_view)>
      log;  // called from any thread; holds no user text

  // Feature bits to accept besides this release's own. Tests play a later release with it.
  std::uint64_t extra_features = 0;
  // Stores collections as the first release did, and converts none. Tests play that release with
  // it.
  bool logged_collections = false;

  // Tests shrink these to reach rare paths in a few operations. They apply to a new pool.
  struct Shape {
    std::uint32_t chunk_bytes = 0;  // 0 chooses by the pool's size
    std::uint32_t lane_bytes = 4096;
    std::uint32_t lanes = 32;
    std::uint32_t hash_bits = 64;
    std::uint32_t shard_bits = 10;
    std::optional<std::uint64_t> seed;
  } shape;
};

}  // namespace dewar::storage
