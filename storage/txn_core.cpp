// A transaction's life: locks, commit and rollback.
#include "storage/txn_core.h"

#include <cstdio>
#include <cstdlib>

#include "storage/reclaimer.h"

namespace dewar::storage {
namespace {

// Bounds what a batch holds back, and so how long it keeps others waiting.
constexpr std::size_t kGroupChanges = 8192;

}  // namespace

void TxnCore::undeclared() {
  std::fputs("dewar: a transaction used a key that it had not declared\n", stderr);
  std::abort();
}

void TxnCore::begin(Intent intent) {
  status_ = Status::Ok;
  set_intent(intent);
  worker.forget_time();
  worker.balance = dram::thread_balance();
  // One lock for all the writes of a batch, which readers respect: nobody sees what is not synced.
  if (worker.alone() || (engine.groups && worker.in_batch && intent != Intent::Read)) declare_all();
}

void TxnCore::declare(Db db, KeyHash hash) {
  if (worker.alone()) return;
  if (!std::exchange(entered_, true)) worker.enter_shared();
  shards_.push_back(&engine.keyspace(db).shard(hash));
}

void TxnCore::enter_to_scan() {
  if (worker.alone()) return;
  if (!shards_.empty()) undeclared();
  if (!std::exchange(entered_, true)) worker.enter_shared();
}

void TxnCore::declare_all() {
  if (locked_ && !worker.alone()) undeclared();
  worker.enter_alone();
  shards_.clear();
  locked_ = true;
}

void TxnCore::take_locks() {
  if (shards_.size() > 1) {
    std::sort(shards_.begin(), shards_.end());
    shards_.erase(std::unique(shards_.begin(), shards_.end()), shards_.end());
  }
  for (Shard* shard : shards_) shard->lock.lock(worker.holder);
  locked_ = true;
}

void TxnCore::settle() {
  if (!buffers_.empty()) buffers_.clear();
  if (!collections.in_use()) return;
  collections.settle();
  trim_hot_tier(true);
}

void TxnCore::prepare() {
  if (collections.in_use()) collections.settle();
  if (ok() && !worker.commit.reserve_lane()) secure_lane();
}

Status TxnCore::commit(const std::function<void()>& before_unlock) noexcept {
  if (!ok()) {
    roll_back();
  } else if (!worker.commit.empty()) {
    for (const Undo& step : undo_) {
      if (step.kind == Undo::Kind::Entry && step.head == SlotRef::None)
        step.shard->index.shrink_if_sparse(engine.arena);
    }
    publish_key_counts();
    worker.settled = worker.commit.mark();
    if (!worker.grouping() || worker.settled.changes > kGroupChanges) worker.commit_settled();
  }
  if (worker.out.failed()) status_ = Status::SyncFailed;
  if (ok() && before_unlock) before_unlock();
  end();
  return status_;
}

void TxnCore::abort() noexcept {
  fail(Status::NoRoom);
  if (collections.in_use()) collections.settle();  // which now only forgets the edits
  roll_back();
  end();
}

void TxnCore::publish_key_counts() {
  for (Db db = 0; db < key_counts_end_; ++db) {
    if (key_counts_[db] != 0) engine.keyspace(db).count_committed(worker.seat, key_counts_[db]);
  }
}

void TxnCore::secure_lane() {
  for (Reclaimer::Attempt attempt; !worker.commit.reserve_lane();) {
    if (!worker.reclaimer->make_room(attempt)) return fail(Status::NoRoom);
  }
}

void TxnCore::roll_back() {
  for (auto step = undo_.rbegin(); step != undo_.rend(); ++step) undo(*step);
  worker.commit.abandon(worker.settled, new_heads_, new_extents_);
  for (auto& keyspace : abandoned_) engine.destroy(std::move(keyspace), worker.out);
  abandoned_.clear();
  if (damaged_) best_effort([this] { drop_damaged(); });
  damaged_.reset();
}

void TxnCore::fail_as_damaged(const Place& at, KeyHash hash, SlotRef head) {
  if (ok()) damaged_.emplace(Ticket(hash, at.keyspace.heap.number), head);
  fail(Status::Damaged);
}

// The rollback has taken the record with it if it was the transaction's own copy of another.
void TxnCore::drop_damaged() {
  const auto [ticket, head] = *damaged_;
  const std::optional<Db> db = engine.db_of(ticket);
  if (!db) return;
  const Place at = engine.place(*db, ticket.hash());
  Entry* entry = worker.entry_for(at.shard, at.tag, head);
  if (entry == nullptr) return;
  worker.report_bad_record(head);
  worker.commit_settled();
  worker.reclaimer->remove(*db, at.shard, *entry, Removal::Damaged);
  worker.reclaimer->finish();
}

void TxnCore::undo(const Undo& step) {
  if (step.kind == Undo::Kind::Swap) return engine.swap(step.tag, step.count);
  if (step.kind == Undo::Kind::Flush) {
    abandoned_.push_back(engine.replace(step.tag, worker.commit.unretire_keyspace()));
    return;
  }
  Shard& shard = *step.shard;
  shard.expiring -= step.expiring;
  if (step.head != SlotRef::None) {
    Entry* entry = worker.entry_for(shard, step.tag, step.head);
    worker.cool(shard, *entry);
    if (Extents* extents = shard.extents_of(step.head);
        extents != nullptr && step.kind != Undo::Kind::Expiry) {
      extents->resize(step.count);
      if (extents->empty()) shard.spread->erase(step.head);
    }
    if (step.kind == Undo::Kind::Entry) {
      shard.index.erase(entry);
      worker.count_keys(-1);
    }
  }
  if (!step.removed.empty()) {
    shard.index.restore(step.removed);
    worker.count_keys(1);
  }
}

void TxnCore::end() {
  if (locked_) {
    for (Shard* shard : shards_) shard->lock.unlock();
  }
  shards_.clear();
  entered_ = locked_ = false;
  worker.pins.clear();
  if (!undo_.empty() || !new_heads_.empty() || !ok()) {
    undo_.clear();
    flushes_ = 0;
    std::fill_n(key_counts_.begin(), std::exchange(key_counts_end_, 0), 0);
    new_heads_.clear();
    new_extents_.clear();
    shrink_if_idle(shards_);
    shrink_if_idle(undo_);
    shrink_if_idle(new_heads_);
    shrink_if_idle(new_extents_);
    worker.free_discarded();
  }
  if (!buffers_.empty()) buffers_.clear();
  if (worker.balance != dram::thread_balance()) trim_hot_tier(false);
  worker.leave_unless_needed();
}

void TxnCore::trim_hot_tier(bool objects_only) {
  worker.free_discarded();
  worker.publish_dram(false);
  if (!worker.inside() || !engine.hot.over_budget()) return;
  worker.publish_dram(true);
  engine.hot.trim(worker.holder, collections.last_used(), objects_only);
  worker.balance = dram::thread_balance();
}

}  // namespace dewar::storage
