#include "storage/transactions/field_expirer.h"

namespace dewar::storage {
namespace {

// Work is counted in fields erased, and one more for each hash.
constexpr std::uint64_t kWorkPerSlice = 2048;
constexpr std::uint64_t kFieldsPerTxn = 128;
constexpr std::size_t kHashesPerTxn = 32;
// After this many transactions, a hash waits for its chunk's next turn.
constexpr unsigned kMostTurns = 64;

}  // namespace

void FieldExpirer::repeat_after_rollback() noexcept {
  const std::vector<TxnCore::Expired> expired = std::exchange(txn_.expired(), {});
  // One that missed a page has told nobody anything, and is run again.
  if (expired.empty() || session_.pages().missed() || session_.persister().failed()) return;
  rolled_back_at_ = session_.now();
  best_effort([&] {
    for (const auto& [key, head] : expired) due_.push_back({key, head, kMostTurns});
    session_.commit_finished();
    while (!due_.empty()) expire_batch();
  });
  txn_.expired().clear();
}

// The pace is that of keys: where little is due, every chunk gets its turn in about ten seconds.
bool FieldExpirer::step() {
  if (!engine_.pool().has_used(kFeatureFieldDeadlines)) return false;
  session_.forget_time();
  if (!session_.may_expire()) return false;
  PageWatch& pages = session_.pages();
  const bool may_search = is_searching() || !pages.active();
  std::uint64_t examined = 0;
  std::uint64_t done = 0;
  for (ChunkId swept = 0; done < kWorkPerSlice && !pages.missed();) {
    if (!due_.empty()) {
      done += expire_batch();
      continue;
    }
    if (!may_search) break;
    if (++swept > engine_.geometry().chunks() / 100 + 8) return done != 0 && done * 16 >= examined;
    session_.forget_time();
    const ChunkId chunk = awaited_ != 0 ? std::exchange(awaited_, 0)
                                        : engine_.field_deadlines().next_due(session_.now() - 1);
    if (chunk == 0) return false;
    session_.lock_shared();
    if (pages.ready(engine_.geometry().chunk(chunk), engine_.geometry().chunk_bytes())) {
      examined += collect(chunk);
    } else if (pages.missed()) {
      awaited_ = chunk;
      return false;
    }
  }
  return true;
}

// A chunk with a hash that is due stays due, so nothing is lost if the work on that hash fails.
// Returns how many hashes it looked at.
std::uint64_t FieldExpirer::collect(ChunkId chunk) {
  Deadlines& deadlines = engine_.field_deadlines();
  std::uint64_t examined = 0;
  Millis next = Deadlines::kNone;
  deadlines.forget(chunk);
  ScopeExit unfinished([&] { deadlines.note(chunk, Deadlines::kUnknown); });
  txn_.reclaimer().walk(chunk, 0, [&](const Heap& heap, SlotRef slot, CommitWord word) {
    if (!word.has_field_deadlines()) return true;
    ++examined;
    const Word bound = peek_word(engine_.base() + raw(engine_.map().offset(slot)) +
                                 FieldDeadlines::kEarliestOffset);
    const Millis earliest = is_sealed(bound, 0) ? expiry_of(bound) : Deadlines::kUnknown;
    if (earliest < session_.now()) due_.push_back({KeyRef(word.hash(), heap.number), slot});
    next = std::min(next, earliest);
    return true;
  });
  unfinished.cancel();
  if (next != Deadlines::kNone) deadlines.note(chunk, next);
  return examined;
}

// Takes a few hashes off the list, in one transaction.
std::uint64_t FieldExpirer::expire_batch() {
  std::vector<Visited> batch;
  batch.reserve(kHashesPerTxn);
  const std::function<void()> report = [&] {
    session_.commit_finished();  // in case it would wait for the end of a batch
    for (const Visited& hash : batch) {
      txn_.keys().report_fields(hash.db, hash.name, hash.done.expired, hash.done.last,
                                IndexOps::Finality::Durable);
    }
  };
  txn_.begin(Intent::Shrink);
  ScopeExit on_failure([this] { txn_.abort(); });
  if (rolled_back_at_ != 0) session_.go_by(rolled_back_at_);
  txn_.forbid_eviction();
  txn_.enter_to_scan();  // so that no database is flushed or swapped from here on
  session_.set_writing(false);
  if (!session_.may_expire()) due_.clear();  // their chunks stay due
  session_.set_writing(true);
  for (; !due_.empty() && batch.size() < kHashesPerTxn; due_.pop_back()) {
    const std::optional<Db> db = engine_.databases().db_of(due_.back().key);
    if (!db) continue;
    batch.push_back({due_.back(), *db});
    txn_.declare(*db, due_.back().key.hash());
  }
  std::uint64_t done = 0;
  for (Visited& hash : batch) done += expire(hash, kFieldsPerTxn / batch.size());
  txn_.prepare();
  on_failure.cancel();
  const Status status = txn_.commit(report);
  const bool missed = session_.pages().missed();
  if (status != Status::Ok && !missed) return 0;
  for (Visited& hash : batch) {
    if ((missed || hash.done.backlog) && ++hash.due.turns < kMostTurns) due_.push_back(hash.due);
  }
  return done;
}

std::uint64_t FieldExpirer::expire(Visited& visited, std::uint64_t most) {
  const Place at = txn_.place(visited.db, visited.due.key.hash());
  Entry* const entry = txn_.keys().entry_for(at.shard, at.tag, visited.due.head);
  if (entry == nullptr || !txn_.ok() || !txn_.keys().is_ready(at.shard, *entry)) return 0;
  if (const std::optional<Removal> why = txn_.keys().reason_to_remove(at.shard, *entry)) {
    txn_.reclaimer().remove(visited.db, at.shard, *entry, *why);
    txn_.reclaimer().finish();
    return 1;
  }
  const Record record(txn_.keys().record_of(*entry));
  const Millis earliest = txn_.field_deadlines(record).earliest;
  if (earliest == kNoExpiry || earliest >= session_.now()) return 0;
  visited.name = record.key();
  visited.done = txn_.collections().expire_fields(
      visited.db, {visited.name, engine_.hasher()(visited.name)}, visited.due.head, most);
  return visited.done.erased + 1;
}

}  // namespace dewar::storage
