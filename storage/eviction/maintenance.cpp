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
// A record that is still not in memory after this many reads is too large to be, and is passed
// over.
constexpr unsigned kMostScrubReads = 4;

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
    best_effort([this] { watch_the_file(); });
  }
  session_.start_metering_dram();
  // A job that runs out of memory goes on from the same place in a later slice.
  bool busy = false;
  bool unhurried = false;
  busy |= keeper_.survey();
  busy |= run([this] { return expire(); }, &expiry_reader_);
  busy |= run([this] { return free_parts(); });
  busy |= run([this] { return keep_to_limits(); });
  if (rested_ >= kQuietStart) unhurried = run([this] { return scrub(); }, &scrub_reader_);
  keys_.free_discarded();
  keys_.publish_keys();
  session_.charge_dram(true);
  session_.lock_shared();
  unhurried |= engine_.hot().maintain(session_.holder());
  session_.unlock();
  busy |= rested_ >= kQuietStart && keeper_.preload();
  if (RedoLog* log = engine_.pool().log()) busy |= log->checkpoint_some(session_.now());

  const std::chrono::milliseconds rest = busy ? kBusyRest : unhurried ? kUnhurriedRest : kIdleRest;
  rested_ += rest;
  return rest;
}

void Maintenance::watch_the_file() {
  if (engine_.pool().check_for_lost_writes())
    engine_.log(
        Severity::Warning,
        "the disk failed to write a page of the pool, so its keys can no longer be trusted");
  const bool there = engine_.pool().medium().is_at_its_path();
  if (std::exchange(at_its_path_, there) == there) return;
  engine_.log(there ? Severity::Notice : Severity::Warning,
              there ? "the pool file is back at pool-path"
                    : "the pool file has been deleted, replaced or renamed: keys are still served, "
                      "but a restart will not find them");
}

bool Maintenance::run(Visitor<bool()> job, SlowReader* slowly) {
  PageWatch& pages = session_.pages();
  pages.turn(true);
  bool more = false;
  best_effort([&] { more = job(); });
  pages.turn(false);
  if (pages.wanted().empty()) {
    if (slowly != nullptr && !more) slowly->release_all();
    return more;
  }
  session_.unlock();
  if (slowly == nullptr || keeper_.preloads()) {
    read_pages(engine_, pages.wanted());
    pages.wanted().clear();
    more = true;
  } else if (!slowly->read(pages.wanted(), rested_)) {
    return more;
  }
  if (slowly == &scrub_reader_) ++scrub_reads_;
  return more;
}

// Where few keys are due, every chunk gets its turn in about ten seconds. Where many are, or the
// chunks have not been looked at since a restart, it goes on at once.
bool Maintenance::expire() {
  Reclaimer::Sweep total;
  for (ChunkId swept = 0;
       swept < engine_.geometry().chunks() / 100 + 8 && total.removed < kKeysPerSlice; ++swept) {
    session_.lock_shared();
    // One chunk at a time is asked of the disk, and those in memory do not wait for it.
    const std::optional<Reclaimer::Sweep> sweep = reclaimer_.expire_some(session_.pages().missed());
    if (!sweep) return false;
    total.examined += sweep->examined;
    total.removed += sweep->removed;
  }
  if (session_.pages().missed() && total.removed == 0) return false;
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
    const bool paused = session_.removals_paused();
    if (engine_.allocator().approach_goal() || engine_.allocator().over_limit()) {
      if (!paused && reclaimer_.make_room(attempt)) continue;
      if (!session_.pages().missed()) engine_.failures_to_make_room() += 1;
      return false;
    }
    if (paused || engine_.databases().keys() <= engine_.databases().max_keys() ||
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
    const std::uint32_t index = scrub_index_;
    if (reclaimer_.scrub(scrub_chunk_, scrub_index_, budget) || scrub_reads_ > kMostScrubReads) {
      ++scrub_chunk_;
      scrub_index_ = scrub_reads_ = 0;
    }
    if (scrub_index_ != index) scrub_reads_ = 0;
    if (session_.pages().missed()) break;
  }
  return scrub_chunk_ < engine_.geometry().chunks();
}

}  // namespace dewar::storage
