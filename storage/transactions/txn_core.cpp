// A transaction's life: locks, commit and rollback.
#include "storage/transactions/txn_core.h"

#include <cstdio>
#include <cstdlib>

#include "storage/eviction/reclaimer.h"
#include "storage/transactions/snapshot_walk.h"

namespace dewar::storage {

void TxnCore::undeclared() {
  std::fputs("dewar: a transaction used a key that it had not declared\n", stderr);
  std::abort();
}

void TxnCore::begin(Intent intent) {
  status_ = Status::Ok;
  may_evict_ = true;
  reads_frozen_ = false;
  session_.set_writing(intent != Intent::Read);
  set_intent(intent);
  session_.forget_time();
  session_.start_metering_dram();
  // A batch whose writes share one commit holds the store lock exclusively, so that no other
  // session sees a write before it is synced.
  if (session_.exclusive() || (session_.in_group() && intent != Intent::Read)) declare_all();
}

void TxnCore::declare(Db db, KeyHash hash) {
  if (session_.exclusive()) return;
  if (!std::exchange(entered_, true)) session_.lock_shared();
  shards_.push_back(&engine_.databases().keyspace(db).shard(hash));
}

void TxnCore::declare(Shard& shard) {
  if (!session_.exclusive()) shards_.push_back(&shard);
}

void TxnCore::read_for_snapshot(const Place& at) noexcept {
  static_cast<SnapshotWalk*>(engine_.snapshot())->read_before_write(*this, at);
}

// A frozen value's texts are used one element at a time, so only the last few are kept.
std::string& TxnCore::buffer() {
  constexpr std::size_t kKeptWhileFrozen = 8;
  if (reads_frozen_ && buffers_.size() >= kKeptWhileFrozen) buffers_.pop_front();
  return buffers_.emplace_back();
}

void TxnCore::enter_to_scan() {
  if (session_.exclusive()) return;
  if (!shards_.empty()) undeclared();
  if (!std::exchange(entered_, true)) session_.lock_shared();
}

void TxnCore::declare_all() {
  if (locked_ && !session_.exclusive()) undeclared();
  session_.lock_exclusive();
  shards_.clear();
  locked_ = true;
}

void TxnCore::take_locks() {
  if (shards_.size() > 1) {
    std::sort(shards_.begin(), shards_.end());
    shards_.erase(std::unique(shards_.begin(), shards_.end()), shards_.end());
  }
  for (Shard* shard : shards_) shard->lock.lock(session_.holder());
  locked_ = true;
}

void TxnCore::end_command() {
  if (!buffers_.empty()) buffers_.clear();
  if (!collections_.in_use()) return;
  collections_.store_edits();
  trim_hot_tier(true);
}

void TxnCore::prepare() {
  if (collections_.in_use()) collections_.store_edits();
  if (ok() && editor_.in_use()) editor_.flush(PartEditor::Effect::ChangesEntries);
  if (ok() && session_.commit().text().has_open()) [[unlikely]] {
    session_.commit().text().enclose();
    session_.commit().include_text();
  }
  if (ok() && !session_.commit().reserve_lane()) secure_lane();
  if (!session_.pages().active()) return;
  if (ok()) session_.commit().want_words(session_.pages(), session_.finished());
  if (session_.pages().missed()) fail(Status::NotInMemory);
}

Status TxnCore::commit(Visitor<void()> before_unlock) noexcept {
  const std::size_t changed_parts = editor_.changed_parts();
  if (ok() && editor_.in_use()) editor_.clear();
  if (!ok()) {
    roll_back();
  } else if (!session_.commit().empty()) {
    for (const Undo& step : undo_) {
      if (step.kind == Undo::Kind::Entry && step.head == SlotRef::None)
        step.shard->index.shrink_if_sparse(engine_.databases().arena());
    }
    publish_key_counts();
    session_.finish_txn();
  }
  if (session_.persister().failed()) status_ = Status::SyncFailed;
  if (ok()) before_unlock();
  end(changed_parts);
  return status_;
}

void TxnCore::abort() noexcept {
  fail(Status::NoRoom);
  if (collections_.in_use()) collections_.store_edits();  // which now only forgets the edits
  const std::size_t changed_parts = editor_.changed_parts();
  roll_back();
  end(changed_parts);
}

void TxnCore::publish_key_counts() {
  for (Db db = 0; db < key_counts_end_; ++db) {
    if (key_counts_[db] != 0)
      engine_.databases().keyspace(db).count_committed(session_.id(), key_counts_[db]);
  }
}

void TxnCore::secure_lane() {
  for (Reclaimer::Attempt attempt; !session_.commit().reserve_lane();) {
    if (!make_room(attempt)) return fail(Status::NoRoom);
  }
}

void TxnCore::roll_back() {
  editor_.roll_back();
  for (auto step = undo_.rbegin(); step != undo_.rend(); ++step) undo(*step);
  session_.forget_swaps();
  session_.commit().abandon(session_.finished(), new_heads_, new_extents_);
  for (auto& keyspace : abandoned_) engine_.destroy(std::move(keyspace), session_.persister());
  abandoned_.clear();
  if (damaged_) best_effort([this] { drop_damaged(); });
  damaged_.reset();
}

void TxnCore::fail_as_damaged(KeyRef key, SlotRef head) {
  if (ok() && !reads_frozen_) damaged_.emplace(key, head);
  fail(Status::Damaged);
}

// Removes the damaged record after the rollback. If the transaction had made that record by copying
// another, the rollback has already removed it.
void TxnCore::drop_damaged() {
  const auto [ref, head] = *damaged_;
  const std::optional<Db> db = engine_.databases().db_of(ref);
  if (!db) return;
  const Place at = engine_.databases().place(*db, ref.hash());
  Entry* entry = keys_.entry_for(at.shard, at.tag, head);
  if (entry == nullptr) return;
  keys_.report_bad_record(head);
  session_.commit_finished();
  reclaimer_.remove(*db, at.shard, *entry, Removal::Damaged);
  reclaimer_.finish();
}

void TxnCore::undo(const Undo& step) {
  if (step.kind == Undo::Kind::Swap) return engine_.databases().swap(step.tag, step.count);
  if (step.kind == Undo::Kind::Flush) {
    abandoned_.push_back(
        engine_.databases().replace(step.tag, session_.commit().unretire_keyspace()));
    return;
  }
  Shard& shard = *step.shard;
  shard.expiring -= step.expiring;
  if (step.head != SlotRef::None) {
    Entry* entry = keys_.entry_for(shard, step.tag, step.head);
    keys_.drop_from_dram(shard, *entry);
    if (Extents* extents = shard.extents_of(step.head);
        extents != nullptr && step.kind != Undo::Kind::Expiry) {
      extents->resize(step.count);
      if (extents->empty()) shard.detach(step.head);
    }
    if (step.kind == Undo::Kind::Entry) {
      shard.detach(step.head);
      shard.index.erase(entry);
      keys_.count_keys(-1);
    }
  }
  if (!step.removed.empty()) {
    shard.index.restore(step.removed);
    keys_.count_keys(1);
  }
}

void TxnCore::end(std::size_t changed_parts) {
  if (locked_) {
    for (Shard* shard : shards_) shard->lock.unlock();
  }
  shards_.clear();
  entered_ = locked_ = false;
  session_.set_writing(false);
  session_.pins().clear();
  if (!expired_.empty()) [[unlikely]] {
    // After a rollback, each key is counted when it is removed again.
    if (!ok()) session_.read_counters().expired -= expired_keys_;
    if (ok()) expired_.clear();
    expired_keys_ = 0;
    shrink_if_idle(expired_);
  }
  if (session_.holds_counts()) session_.release_counts(ok());
  if (!undo_.empty() || !new_heads_.empty() || !ok()) {
    undo_.clear();
    flushes_ = 0;
    session_.forget_swaps();
    std::fill_n(key_counts_.begin(), std::exchange(key_counts_end_, 0), 0);
    new_heads_.clear();
    new_extents_.clear();
    shrink_if_idle(shards_);
    shrink_if_idle(undo_);
    shrink_if_idle(new_heads_);
    shrink_if_idle(new_extents_);
    keys_.free_discarded();
  }
  if (!buffers_.empty()) buffers_.clear();
  if (changed_parts != 0) best_effort([&] { reclaimer_.keep_headroom(changed_parts); });
  if (session_.has_dram_to_charge()) trim_hot_tier(false);
  session_.unlock_unless_batching();
}

void TxnCore::trim_hot_tier(bool objects_only) {
  keys_.free_discarded();
  session_.charge_dram(false);
  if (!session_.locked() || !engine_.hot().over_budget()) return;
  session_.charge_dram(true);
  engine_.hot().trim(session_.holder(), collections_.logged().last_used(), objects_only);
  session_.start_metering_dram();
}

}  // namespace dewar::storage
