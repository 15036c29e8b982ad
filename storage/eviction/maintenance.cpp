#include "storage/eviction/maintenance.h"

namespace dewar::storage {
namespace {

using namespace std::chrono_literals;

constexpr auto kIdleRest = 100ms;
constexpr auto kBusyRest = 2ms;
constexpr auto kUnhurriedRest = 10ms;
// Scrubbing and prefaulting wait this long after a restart, so as not to slow the first requests.
constexpr auto kQuietStart = 1s;
constexpr Millis kHeartbeatEvery = 250;
constexpr unsigned kGarbageRoundsPerSlice = 8;
constexpr std::size_t kCompactedPerSlice = 256;
constexpr std::uint64_t kKeysPerSlice = 4096;
constexpr std::uint64_t kScrubBytesPerSlice = std::uint64_t{2} << 20;
constexpr std::uint64_t kPrefaultBytesPerSlice = std::uint64_t{8} << 20;

}  // namespace

Maintenance::Maintenance(SessionState& session, IndexOps& keys, Reclaimer& reclaimer)
    : session_(session),
      engine_(session.engine()),
      keys_(keys),
      reclaimer_(reclaimer),
      scrub_chunk_(engine_.databases().keys() == 0 ? engine_.geometry().chunks() : 0) {
  if (engine_.databases().keys() == 0) rested_ = kQuietStart;
}

std::chrono::milliseconds Maintenance::step() {
  session_.forget_time();
  if (std::abs(session_.now() - last_heartbeat_) >= kHeartbeatEvery) {
    last_heartbeat_ = session_.now();
    engine_.pool().heartbeat(last_heartbeat_);
  }
  session_.start_metering_dram();
  // A job that runs out of memory goes on from the same place in a later slice.
  bool busy = false;
  bool unhurried = false;
  best_effort([&] { busy = expire(); });
  best_effort([&] { busy |= free_parts(); });
  best_effort([&] { busy |= keep_to_limits(); });
  best_effort([&] { unhurried = rested_ >= kQuietStart && scrub(); });
  keys_.free_discarded();
  keys_.publish_keys();
  session_.charge_dram(true);
  session_.lock_shared();
  unhurried |= engine_.hot().maintain(session_.holder());
  session_.unlock();
  busy |= rested_ >= kQuietStart && prefault();
  if (RedoLog* log = engine_.pool().log()) busy |= log->checkpoint_some(session_.now());

  const std::chrono::milliseconds rest = busy ? kBusyRest : unhurried ? kUnhurriedRest : kIdleRest;
  rested_ += rest;
  return rest;
}

// Where few keys are due, every chunk gets its turn in about ten seconds. Where many are, or the
// chunks have not been looked at since a restart, it goes on at once.
bool Maintenance::expire() {
  Reclaimer::Sweep total;
  for (ChunkId swept = 0;
       swept < engine_.geometry().chunks() / 100 + 8 && total.removed < kKeysPerSlice; ++swept) {
    session_.lock_shared();
    const std::optional<Reclaimer::Sweep> sweep = reclaimer_.expire_some();
    if (!sweep) return false;
    total.examined += sweep->examined;
    total.removed += sweep->removed;
  }
  return total.removed * 16 >= total.examined || rested_ < kQuietStart;
}

bool Maintenance::free_parts() {
  PartStore& parts = engine_.parts();
  bool more = false;
  for (unsigned round = 0; round < kGarbageRoundsPerSlice; ++round) {
    session_.lock_shared();
    more = parts.free_garbage(session_.slot_cache(), session_.persister());
  }
  more |= reclaimer_.compact_parts(kCompactedPerSlice) && parts.sparse_parts() > 0;
  return more;
}

bool Maintenance::keep_to_limits() {
  const std::uint64_t goal =
      session_.counters().evicted + session_.counters().relocated + kKeysPerSlice;
  Reclaimer::Attempt attempt;
  while (session_.counters().evicted + session_.counters().relocated < goal) {
    session_.lock_shared();
    if (engine_.allocator().over_limit()) {
      if (!reclaimer_.make_room(attempt)) return false;
    } else if (engine_.databases().keys() <= engine_.databases().max_keys() ||
               !reclaimer_.shed_keys()) {
      return false;
    }
  }
  return true;
}

bool Maintenance::scrub() {
  for (std::uint64_t budget = kScrubBytesPerSlice;
       budget > 0 && scrub_chunk_ < engine_.geometry().chunks();) {
    session_.lock_shared();
    if (reclaimer_.scrub(scrub_chunk_, scrub_index_, budget)) ++scrub_chunk_;
  }
  return scrub_chunk_ < engine_.geometry().chunks();
}

bool Maintenance::prefault() {
  const Geometry& geometry = engine_.geometry();
  for (std::uint64_t bytes = 0;
       bytes < kPrefaultBytesPerSlice && prefault_chunk_ < geometry.chunks(); ++prefault_chunk_) {
    if (engine_.pool().quarantined()[prefault_chunk_]) continue;
    engine_.pool().medium().prefault(geometry.chunk(prefault_chunk_), geometry.chunk_bytes(),
                                     engine_.map().class_of(prefault_chunk_) < kRunClass);
    bytes += geometry.chunk_bytes();
  }
  return prefault_chunk_ < geometry.chunks();
}

}  // namespace dewar::storage
