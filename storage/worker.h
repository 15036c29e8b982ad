// What one session owns, and the changes to an index entry that all of its parts make alike.
#pragma once

#include "storage/commit.h"
#include "storage/engine.h"
#include "storage/session.h"

namespace dewar::storage {

class Reclaimer;
class TxnCore;
class Maintenance;

// The hashes of the keys that the open transaction has used. Room is never made at their expense.
class Pins {
 public:
  void add(Db db, KeyHash hash) {
    if (keys_.empty() || keys_.back() != std::pair(CommitWord::kept(hash), db))
      keys_.emplace_back(CommitWord::kept(hash), db);
  }
  [[nodiscard]] bool contains(KeyHash hash);
  // Each once.
  [[nodiscard]] std::span<const std::pair<KeyHash, Db>> all();
  void clear() {
    keys_.clear();
    shrink_if_idle(keys_);
    sorted_ = 0;
  }

 private:
  std::vector<std::pair<KeyHash, Db>> keys_;
  std::size_t sorted_ = 0;
};

class Worker {
 public:
  Worker(Engine& shared, Listener* events);
  ~Worker();

  // The gate is entered on demand, and kept to the end of a batch.
  void enter_shared() {
    if (presence_ == Presence::Outside || (presence_ == Presence::Shared && engine.gate.closing()))
      share_gate();
  }
  void enter_alone();
  void leave_unless_needed() {
    if (!in_batch || (alone() && !engine.groups)) leave();
  }
  void leave();
  [[nodiscard]] bool alone() const { return presence_ == Presence::Alone; }
  [[nodiscard]] bool inside() const { return presence_ != Presence::Outside; }

  // Work that has ended waits in `commit`, up to `settled`, for the end of the batch.
  [[nodiscard]] bool grouping() const { return engine.groups && in_batch && alone(); }
  // False if there was none.
  bool commit_settled();

  // Whether the open transaction has changes to undo. No index may shrink meanwhile.
  [[nodiscard]] bool may_roll_back() const { return commit.mark().changes != settled.changes; }

  [[nodiscard]] Millis now() {
    if (now_ == 0) now_ = engine.clock.now();
    return now_;
  }
  void forget_time() { now_ = 0; }

  // These need the shard's lock.
  [[nodiscard]] Entry* entry_for(const Shard& shard, Tag tag, SlotRef head) const;
  [[nodiscard, gnu::always_inline]] const char* record_of(Entry entry) const {
    return entry.has(Entry::kHot) ? engine.hot.record(entry)
                                  : engine.base + raw(engine.map.offset(SlotRef{entry.target()}));
  }
  [[nodiscard]] Word expiry_word_of(Entry entry) {
    return entry.has(Entry::kHot) ? load_word(engine.hot.record(entry))
                                  : commit.load(engine.map.offset(SlotRef{entry.target()}));
  }
  // Whether the key is among its shard's `expiring`.
  [[nodiscard]] bool expires(Entry entry);
  // Checks a record from an earlier run, and marks it verified if it is sound.
  [[nodiscard]] bool verify(const Shard& shard, Entry& entry);
  // Whether the key is damaged or expired, and so must not be served.
  [[nodiscard]] std::optional<Removal> reason_to_remove(const Shard& shard, Entry& entry) {
    if (entry.has(Entry::kUnverified) && !verify(shard, entry)) return Removal::Damaged;
    const Word expiry = expiry_word_of(entry);
    if (expiry != 0 && expiry_of(expiry) < now()) return Removal::Expired;
    return std::nullopt;
  }
  void report_bad_record(SlotRef head);
  // Throws std::bad_alloc, and then has not added it.
  void add_key(const Place& at, KeyHash hash, SlotRef head);
  // Has the entry lead to the key's next value, which is already written.
  [[gnu::always_inline]] void repoint(Shard& shard, Entry& entry, SlotRef head) {
    if (!entry.has(Entry::kHot) ||
        !engine.hot.refresh(entry, head, Record(engine.base + raw(engine.map.offset(head))))) {
      if (entry.has(Entry::kHot) || shard.objects != 0U) cool(shard, entry);
      entry.clear(Entry::kUnverified);
      entry.point_at_slot(head);
    }
    entry.touch();
  }
  // Counts a hit, and may give the value a copy.
  [[gnu::always_inline]] void count_read(const Place& at, KeyHash hash, Entry& entry,
                                         const Record& record, Word expiry) {
    if (entry.has(Entry::kHot) ||
        (record.logged() && at.shard.live_at(SlotRef{entry.target()}) != nullptr)) {
      counters.dram_hits += 1;
      return;
    }
    counters.pool_hits += 1;
    if (engine.hot.takes_copies(seat) && record.compact() && worth_a_copy(hash, entry, record))
      engine.hot.promote(seat, at, hash, entry, record, expiry);
  }
  // Drops the key's copy or object. The entry is left pointing at the slot.
  void cool(Shard& shard, Entry& entry);
  // Frees it once the locks are released.
  void discard(Live live);
  void free_discarded();
  enum class Finality : bool { Durable, InTxn };
  void report(Db db, std::optional<std::string_view> key, Removal why, Finality finality);

  void count_keys(std::int64_t change) {
    uncounted_keys_ += change;
    if (uncounted_keys_ >= kCountSlack || uncounted_keys_ <= -kCountSlack) publish_keys();
  }
  void publish_keys() { engine.count_keys(std::exchange(uncounted_keys_, 0)); }
  // Tells the hot tier what this thread has allocated and freed since `balance` was set.
  void publish_dram(bool exactly);

  Engine& engine;
  const unsigned seat;
  const std::uint32_t holder;  // its name on a shard's lock
  Counters& counters;
  Persister out;
  SlotCache cache;
  Random random;
  Commit commit;
  Commit::Mark settled;
  Pins pins;
  bool in_batch = false;
  std::int64_t balance = 0;
  std::unique_ptr<Reclaimer> reclaimer;
  std::unique_ptr<TxnCore> txn;
  std::unique_ptr<Maintenance> maintenance;

 private:
  enum class Presence : std::uint8_t { Outside, Shared, Alone };
  static constexpr std::int64_t kCountSlack = 32;

  void share_gate();
  bool worth_a_copy(KeyHash hash, Entry entry, const Record& record);

  Listener* listener_;
  Presence presence_ = Presence::Outside;
  Millis now_ = 0;
  std::int64_t uncounted_keys_ = 0;
  std::int64_t uncharged_bytes_ = 0;
  std::vector<Live> discarded_;
  std::array<std::uint16_t, 4096> recent_reads_{};
};

}  // namespace dewar::storage
