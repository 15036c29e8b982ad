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

Status TxnCore::commit(const std::function<void()>& before_unlock) {
  if (collections.in_use()) collections.settle();
  if (ok() && !worker.commit.reserve_lane()) secure_lane();
  if (!ok()) {
    roll_back();
  } else if (!worker.commit.empty()) {
    worker.settled = worker.commit.mark();
    if (!worker.grouping() || worker.settled.changes > kGroupChanges) worker.commit_settled();
  }
  if (worker.out.failed()) status_ = Status::SyncFailed;
  if (ok() && before_unlock) before_unlock();
  end();
  return status_;
}

void TxnCore::abort() {
  fail(Status::NoRoom);
  if (collections.in_use()) collections.settle();
  roll_back();
  end();
}

void TxnCore::secure_lane() {
  for (Reclaimer::Attempt attempt; !worker.commit.reserve_lane();) {
    if (!worker.reclaimer->make_room(attempt)) return fail(Status::NoRoom);
  }
}

void TxnCore::roll_back() {
  std::vector<std::unique_ptr<Keyspace>> abandoned;
  for (auto step = undo_.rbegin(); step != undo_.rend(); ++step) undo(*step, abandoned);
  worker.commit.abandon(worker.settled, new_heads_, new_extents_);
  for (auto& keyspace : abandoned) engine.destroy(std::move(keyspace), worker.out);
}

void TxnCore::undo(const Undo& step, std::vector<std::unique_ptr<Keyspace>>& abandoned) {
  if (step.kind == Undo::Kind::Swap) return engine.swap(step.tag, step.count);
  if (step.kind == Undo::Kind::Flush) {
    abandoned.push_back(engine.replace(step.tag, worker.commit.unretire_keyspace()));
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
      shard.index.erase(entry, engine.arena);
      worker.count_keys(-1);
    }
  }
  if (!step.removed.empty()) {
    shard.index.insert(step.removed, engine.arena);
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
  if (!undo_.empty() || !new_heads_.empty()) {
    undo_.clear();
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
