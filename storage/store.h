// An open pool and the databases in it. Threads work on it through a Session each.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "storage/basics.h"
#include "storage/dram.h"

namespace dewar::storage {

class Engine;
class Medium;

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
};

enum class Severity : std::uint8_t { Notice, Warning };

struct Options {
  std::string path;        // a file or a DAX device; empty for a volatile pool
  std::uint64_t size = 0;  // pool-size; 0 leaves a device or an existing pool at its own
  std::uint64_t size_if_new = kDefaultPoolBytes;  // for a new file or volatile pool, if size is 0
  dram::Kind volatile_kind = dram::Kind::Default;
  bool sync_always = false;
  std::optional<std::uint64_t> log_bytes;  // of sync_always's redo log; by the pool's size if unset
  Millis max_downtime = 0;                 // 0 is no limit
  unsigned recovery_threads = 1;
  Limits limits;
  const Clock* clock = &system_clock();
  std::function<void(Severity, std::string_view)>
      log;  // called from any thread; holds no user text

  // Feature bits to accept besides this release's own. Tests play a later release with it.
  std::uint64_t extra_features = 0;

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

enum class Start : std::uint8_t { Fresh, Clean, Recovered, Discarded };
std::string_view name(Start start);

// How the store came up.
struct StartReport {
  std::string medium;    // "devdax", "fsdax", "file", "tmpfs", "dram" or "kmem"
  std::string survives;  // a phrase for the log: "a restart or kill -9, but not a power cut"
  bool is_pmem = false;
  bool survives_kill = false;
  bool survives_power_loss = false;
  Start start = Start::Fresh;
  std::string discard_reason;
  std::uint64_t recovered_keys = 0;
  double recovery_ms = 0;
};

struct Stats {
  struct Database {
    std::uint64_t keys = 0;
    std::uint64_t expiring = 0;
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
  // Counted since the store opened.
  std::uint64_t dram_hits = 0;
  std::uint64_t pool_hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t expired = 0;
  std::uint64_t evicted = 0;
  std::uint64_t relocated = 0;
  std::uint64_t corrupt_records = 0;
  std::uint64_t verified_records = 0;  // records from an earlier run whose checksum has been read
  std::uint64_t syncs = 0;
};

class Store {
 public:
  // Opens, creates, grows or recovers the pool. Throws OpenError.
  explicit Store(const Options& options);
  // The same on a medium of the caller's.
  Store(const Options& options, std::unique_ptr<Medium> medium);
  // Without close(), the pool is left as kill -9 would leave it. Every Session must be gone.
  ~Store();
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  // Syncs the pool and marks it clean. No Session may be used afterwards. False if the sync failed.
  [[nodiscard]] bool close();

  // Writes the whole pool to its medium. It may take seconds, and holds up no other thread.
  [[nodiscard]] bool sync();

  // From now on a SIGBUS in the pool quarantines its chunk before the process ends. Call it
  // before opening, so that it covers recovery.
  static void quarantine_on_sigbus();

  // These are safe from any thread, inside a transaction or not.
  void set_limits(const Limits& limits);
  [[nodiscard]] const StartReport& report() const;
  [[nodiscard]] Stats stats() const;
  // More than maxmemory is in use and eviction cannot help: a write that adds data will fail.
  [[nodiscard]] bool over_limit() const;
  // Replies must wait for Session::end_batch(), and batches should be as large as possible.
  [[nodiscard]] bool commits_in_groups() const;

 private:
  friend class Session;
  std::unique_ptr<Engine> engine_;
};

}  // namespace dewar::storage
