#include "storage/engine/session_state.h"

namespace dewar::storage {
namespace {

// Bounds what a group holds back, and so how long it keeps other sessions waiting.
constexpr std::size_t kGroupChanges = 8192;
constexpr std::int64_t kChargeSlack = 8192;

}  // namespace

SessionState::SessionState(Engine& engine)
    : engine_(engine),
      id_(engine.sessions().acquire()),
      counters_(engine.sessions().counters(id_)),
      pages_(engine.pool().medium(), engine.pool().paging()),
      persister_(engine.pool().persister()),
      random_(engine.pool().super().hash_seed +
              mix(read_state(engine.base(), State::Starts).value_or(0) << 16 | id_)),
      commit_(engine, persister_, slot_cache_, id_) {
  ScopeExit on_failure([this] { engine_.sessions().release(id_); });
  engine.store_lock().add_session(id_);
  engine.allocator().attach(slot_cache_);
  on_failure.cancel();
}

SessionState::~SessionState() {
  commit_finished();
  lock_shared();
  engine_.allocator().detach(slot_cache_, persister_);
  unlock();
  engine_.hot().charge(uncharged_bytes_);
  engine_.sessions().release(id_);
}

void SessionState::release_counts(bool keep) {
  using C = Counters;
  for (const auto count : {&C::dram_hits, &C::pool_hits, &C::disk_hits, &C::misses, &C::expired}) {
    if (keep) counters_.*count += held_counts_.*count;
    held_counts_.*count = 0;
  }
  read_counters_ = &counters_;
}

void SessionState::relock_shared() {
  unlock();
  engine_.store_lock().lock_shared(id_);
  held_ = Held::Shared;
}

void SessionState::lock_exclusive() {
  if (exclusive()) return;
  unlock();
  engine_.store_lock().lock_exclusive();
  held_ = Held::Exclusive;
}

void SessionState::unlock() {
  if (held_ == Held::Shared) engine_.store_lock().unlock_shared(id_);
  if (held_ == Held::Exclusive) engine_.store_lock().unlock_exclusive();
  held_ = Held::No;
}

void SessionState::end_batch() noexcept {
  if (finished_.changes != 0) {
    start_metering_dram();
    commit_finished();
    charge_dram(false);
  }
  in_batch_ = false;
  unlock();
}

void SessionState::finish_txn() noexcept {
  finished_ = commit_.mark();
  commit_.text().finish();
  if (!in_group() || !exclusive() || finished_.changes > kGroupChanges) commit_finished();
}

bool SessionState::commit_finished() noexcept {
  if (finished_.changes == 0) return false;
  const Commit::Mark end = std::exchange(finished_, {});
  commit_.persist(end);
  commit_.recycle(end);
  if (engine_.commits_in_groups()) counters_.syncs += 1;
  return true;
}

void SessionState::charge_dram(bool exactly) {
  const std::int64_t current = dram::thread_balance();
  uncharged_bytes_ += current - std::exchange(metered_from_, current);
  if (uncharged_bytes_ != 0 && (exactly || std::abs(uncharged_bytes_) >= kChargeSlack)) {
    engine_.hot().charge(std::exchange(uncharged_bytes_, 0));
  }
}

}  // namespace dewar::storage
