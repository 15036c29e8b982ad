// The state of one session: how it holds the store lock, its batch, and its pending writes.
#pragma once

#include "storage/engine/commit.h"
#include "storage/engine/engine.h"
#include "storage/engine/pins.h"

namespace dewar::storage {

class SessionState {
 public:
  explicit SessionState(Engine& engine);
  ~SessionState();
  SessionState(const SessionState&) = delete;
  SessionState& operator=(const SessionState&) = delete;

  [[nodiscard]] Engine& engine() const { return engine_; }
  [[nodiscard]] unsigned id() const { return id_; }
  // The value that identifies this session as the holder of a shard's lock.
  [[nodiscard]] std::uint32_t holder() const { return id_ + 1; }
  [[nodiscard]] Counters& counters() const { return counters_; }
  // For hits, misses and keys found expired. A transaction that may be run again counts these
  // apart, from hold_counts() until release_counts().
  [[nodiscard]] Counters& read_counters() const { return *read_counters_; }
  void hold_counts() { read_counters_ = &held_counts_; }
  [[nodiscard]] bool holds_counts() const { return read_counters_ != &counters_; }
  void release_counts(bool keep);
  [[nodiscard]] PageWatch& pages() { return pages_; }
  // Whether the slot is in memory, and with `writes` its word too.
  [[nodiscard]] bool slot_ready(SlotRef slot, bool writes = false) {
    return !pages_.active() || is_ready(pages_, engine_.map().locate(slot), writes);
  }
  [[nodiscard]] bool word_ready(SlotRef slot) {
    return !pages_.active() || pages_.ready(engine_.map().word_offset(slot), sizeof(Word));
  }
  [[nodiscard]] Persister& persister() { return persister_; }
  [[nodiscard]] SlotCache& slot_cache() { return slot_cache_; }
  [[nodiscard]] Commit& commit() { return commit_; }
  [[nodiscard]] Pins& pins() { return pins_; }
  [[nodiscard]] Random& random() { return random_; }

  // The store lock is taken on demand, and kept to the end of a batch. A session that has it shared
  // lets a waiting exclusive session go first here, so it must hold no shard's lock.
  void lock_shared() {
    if (held_ == Held::No || (held_ == Held::Shared && engine_.store_lock().contended()))
      relock_shared();
  }
  void lock_exclusive();
  void unlock();
  void unlock_unless_batching() {
    if (!in_batch_ || (exclusive() && !engine_.commits_in_groups())) unlock();
  }
  [[nodiscard]] bool exclusive() const { return held_ == Held::Exclusive; }
  [[nodiscard]] bool locked() const { return held_ != Held::No; }

  void begin_batch() { in_batch_ = true; }
  void end_batch() noexcept;
  // Whether the transactions that write are to share one commit, at the end of the batch.
  [[nodiscard]] bool in_group() const { return in_batch_ && engine_.commits_in_groups(); }

  // commit() holds the changes of finished transactions that wait for their group, and after them
  // those of the open one. This ends the open one, and commits unless it may wait.
  void finish_txn() noexcept;
  // Makes the finished transactions durable now. False if there were none.
  bool commit_finished() noexcept;
  [[nodiscard]] const Commit::Mark& finished() const { return finished_; }
  // Whether the open transaction has changes to undo. No index may shrink meanwhile.
  [[nodiscard]] bool may_roll_back() const { return commit_.mark().changes != finished_.changes; }

  // The clock is read once, and again only after forget_time().
  [[nodiscard]] Millis now() {
    if (now_ == 0) now_ = engine_.clock().now();
    return now_;
  }
  void forget_time() { now_ = 0; }
  void go_by(Millis time) { now_ = time; }

  // A replica's own session, which applies its primary's commands, sees expired keys as alive.
  void set_applies_primary() { applies_primary_ = true; }
  [[nodiscard]] bool applies_primary() const { return applies_primary_; }
  // A deadline before this time has passed.
  [[nodiscard]] Millis expiry_clock() { return applies_primary_ ? 0 : now(); }
  // Whether the open transaction may write.
  void set_writing(bool writing) { writing_ = writing; }
  [[nodiscard]] bool writing() const { return writing_; }
  [[nodiscard]] bool removals_paused() {
    return !writing_ && now() < engine_.removals_paused_until();
  }
  // If not, what has expired is only hidden.
  [[nodiscard]] bool may_expire() { return !engine_.backlog().follows() && !removals_paused(); }

  // A removal commits before the open transaction does. So replicas know a keyspace by the database
  // that had it before that transaction's swaps.
  void note_swap(Db a, Db b) { swaps_.emplace_back(a, b); }
  void forget_swaps() { swaps_.clear(); }
  [[nodiscard]] Db committed_db(Db db) const {
    for (auto swap = swaps_.rbegin(); swap != swaps_.rend(); ++swap)
      db = db == swap->first ? swap->second : db == swap->second ? swap->first : db;
    return db;
  }

  // What this thread allocates and frees through dram:: is charged to the hot tier. Unless
  // `exactly`, a few kilobytes may be held back, so that the shared counter is seldom written.
  void start_metering_dram() { metered_from_ = dram::thread_balance(); }
  [[nodiscard]] bool has_dram_to_charge() const { return metered_from_ != dram::thread_balance(); }
  void charge_dram(bool exactly);

 private:
  enum class Held : std::uint8_t { No, Shared, Exclusive };

  void relock_shared();

  Engine& engine_;
  const unsigned id_;
  Counters& counters_;
  Counters* read_counters_ = &counters_;
  PageWatch pages_;
  Persister persister_;
  SlotCache slot_cache_{pages_};
  Random random_;
  Commit commit_;
  Commit::Mark finished_;
  Pins pins_;
  Held held_ = Held::No;
  bool in_batch_ = false;
  bool applies_primary_ = false;
  bool writing_ = false;
  std::vector<std::pair<Db, Db>> swaps_;
  Millis now_ = 0;
  std::int64_t metered_from_ = 0;
  std::int64_t uncharged_bytes_ = 0;
  Counters held_counts_;
};

}  // namespace dewar::storage
