#include "storage/engine/session_registry.h"

#include <fmt/core.h>

#include <span>
#include <stdexcept>

namespace dewar::storage {

unsigned SessionRegistry::acquire() {
  const std::lock_guard guard(mutex_);
  unsigned id = 0;
  while (id < kMaxSessions && in_use_[id]) ++id;
  if (id == kMaxSessions)
    throw std::length_error(fmt::format("a store has at most {} sessions", kMaxSessions));
  in_use_[id] = true;
  ever_used_ = std::max(ever_used_, id + 1);
  return id;
}

void SessionRegistry::release(unsigned id) {
  const std::lock_guard guard(mutex_);
  in_use_[id] = false;
}

void SessionRegistry::add_to(Stats& stats) const {
  const std::lock_guard guard(mutex_);
  for (const Counters& counters : std::span(counters_.get(), ever_used_)) {
    stats.dram_hits += counters.dram_hits;
    stats.pool_hits += counters.pool_hits;
    stats.disk_hits += counters.disk_hits;
    stats.misses += counters.misses;
    stats.expired += counters.expired;
    stats.expired_fields += counters.expired_fields;
    stats.evicted += counters.evicted;
    stats.relocated += counters.relocated;
    stats.verified_records += counters.verified;
    stats.syncs += counters.syncs;
  }
}

}  // namespace dewar::storage
