// Gives each open session a small number, its id, and sums the sessions' counters.
#pragma once

#include <bitset>
#include <mutex>

#include "storage/base/locks.h"
#include "storage/base/reports.h"

namespace dewar::storage {

// Counters belong to a session id and outlive the session, so the totals never go down.
struct alignas(kCacheLine) Counters {
  Relaxed<std::uint64_t> dram_hits;
  Relaxed<std::uint64_t> pool_hits;
  Relaxed<std::uint64_t> disk_hits;
  Relaxed<std::uint64_t> misses;
  Relaxed<std::uint64_t> expired;
  Relaxed<std::uint64_t> evicted;
  Relaxed<std::uint64_t> relocated;
  Relaxed<std::uint64_t> verified;
  Relaxed<std::uint64_t> syncs;
  Relaxed<std::uint64_t> expired_fields;
};

// Safe from any thread.
class SessionRegistry {
 public:
  // The lowest free id. Throws std::length_error if there is none.
  [[nodiscard]] unsigned acquire();
  void release(unsigned id);
  [[nodiscard]] Counters& counters(unsigned id) const { return counters_[id]; }
  void add_to(Stats& stats) const;
  [[nodiscard]] std::uint64_t evicted() const {
    Stats stats;
    add_to(stats);
    return stats.evicted;
  }

 private:
  std::unique_ptr<Counters[]> counters_ = std::make_unique<Counters[]>(kMaxSessions);
  mutable std::mutex mutex_;  // guards the rest
  std::bitset<kMaxSessions> in_use_;
  unsigned ever_used_ = 0;
};

}  // namespace dewar::storage
