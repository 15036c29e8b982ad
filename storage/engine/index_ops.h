// What transactions, shortcuts and eviction all do to an index entry: follow it to its record,
// verify that, add and repoint it, and keep the hot tier and the counts in step. Each session has
// its own.
#pragma once

#include "storage/base/listener.h"
#include "storage/engine/session_state.h"

namespace dewar::storage {

class IndexOps {
 public:
  IndexOps(SessionState& session, Listener* listener)
      : session_(session), engine_(session.engine()), listener_(listener) {}
  ~IndexOps() { publish_keys(); }
  IndexOps(const IndexOps&) = delete;
  IndexOps& operator=(const IndexOps&) = delete;

  // These need the shard's lock.
  [[nodiscard]] Entry* entry_for(const Shard& shard, Tag tag, SlotRef head) const;
  [[nodiscard, gnu::always_inline]] const char* record_of(Entry entry) const {
    return entry.has(Entry::kHot)
               ? engine_.hot().record(entry)
               : engine_.base() + raw(engine_.map().offset(SlotRef{entry.target()}));
  }
  [[nodiscard]] Word expiry_word_of(Entry entry) {
    return entry.has(Entry::kHot)
               ? load_word(engine_.hot().record(entry))
               : session_.commit().load(engine_.map().offset(SlotRef{entry.target()}));
  }
  // Whether all that finding the key reads is in memory: its head, and the rest of a record that
  // has to be verified or loaded.
  [[nodiscard]] bool is_ready(const Shard& shard, Entry entry) {
    return !session_.pages().active() || entry.has(Entry::kHot) || is_in_memory(shard, entry);
  }
  // Whether the key has a deadline, and so is counted in Shard::expiring.
  [[nodiscard]] bool expires(Entry entry);
  // The same, by its commit word, which saves reading the record.
  [[nodiscard]] bool word_expires(Entry entry);
  // Checks a record from an earlier run, and marks it verified if it is sound.
  [[nodiscard]] bool verify(const Shard& shard, Entry& entry);
  // Whether the key is damaged or expired, and so must not be served.
  [[nodiscard]] std::optional<Removal> reason_to_remove(const Shard& shard, Entry& entry) {
    if (entry.has(Entry::kUnverified) && !verify(shard, entry)) return Removal::Damaged;
    const Word expiry = expiry_word_of(entry);
    if (expiry != 0 && expiry_of(expiry) < session_.now() && session_.may_expire())
      return Removal::Expired;
    return std::nullopt;
  }
  // Whether a key that there is no reason to remove has expired all the same.
  [[nodiscard]] bool is_hidden(Entry entry) {
    const Word expiry = expiry_word_of(entry);
    return expiry != 0 && expiry_of(expiry) < session_.expiry_clock();
  }
  // Tells replicas that the key has expired or is evicted.
  void describe_removal(BacklogText& text, Db db, Entry entry) const;
  void report_bad_record(SlotRef head);
  // Throws std::bad_alloc, and then has not added it.
  void add_key(const Place& at, SlotRef head, bool on_probation);
  // Points the entry at the key's new record, which must already be written.
  [[gnu::always_inline]] void repoint(Shard& shard, Entry& entry, SlotRef head) {
    if (!entry.has(Entry::kHot) ||
        !engine_.hot().refresh(entry, head,
                               Record(engine_.base() + raw(engine_.map().offset(head))))) {
      if (entry.has(Entry::kHot) || shard.objects != 0U) drop_from_dram(shard, entry);
      entry.clear(Entry::kUnverified);
      entry.point_at_slot(head);
    }
    entry.touch();
  }
  // Counts a hit, and may give the value a copy.
  [[gnu::always_inline]] void count_read(const Place& at, KeyHash hash, Entry& entry,
                                         const Record& record, Word expiry) {
    if (entry.has(Entry::kHot) ||
        (record.logged() && at.shard.loaded_at(SlotRef{entry.target()}) != nullptr)) {
      session_.read_counters().dram_hits += 1;
      if (entry.has(Entry::kHot)) engine_.hot().note_read(entry);
      return;
    }
    session_.read_counters().pool_hits += 1;
    const bool from_disk = session_.pages().active() && count_if_from_disk(entry);
    if (engine_.hot().takes_copies(session_.id()) && record.compact() &&
        worth_a_copy(hash, entry, record, from_disk))
      engine_.hot().promote(session_.id(), at, hash, entry, record, expiry);
  }
  // Drops the key's copy or object. The entry is left pointing at the slot.
  void drop_from_dram(Shard& shard, Entry& entry);
  // Keeps the object until free_discarded(), so that freeing it does not delay the write.
  void discard(Loaded loaded);
  void free_discarded();
  [[nodiscard]] bool reports_keys() const { return listener_ != nullptr && listener_->listens(); }
  enum class Finality : bool { Durable, InTxn };
  void report(Db db, std::optional<std::string_view> key, Removal why, Finality finality);
  void report_fields(Db db, std::string_view key, std::uint64_t expired, bool last,
                     Finality finality);

  void count_keys(std::int64_t change) {
    uncounted_keys_ += change;
    if (uncounted_keys_ >= kCountSlack || uncounted_keys_ <= -kCountSlack) publish_keys();
  }
  void publish_keys() { engine_.databases().count_keys(std::exchange(uncounted_keys_, 0)); }

 private:
  static constexpr std::int64_t kCountSlack = 32;

  bool is_in_memory(const Shard& shard, Entry entry);
  bool count_if_from_disk(Entry entry);
  bool worth_a_copy(KeyHash hash, Entry entry, const Record& record, bool from_disk);

  SessionState& session_;
  Engine& engine_;
  Listener* listener_;
  std::int64_t uncounted_keys_ = 0;
  std::vector<Loaded> discarded_;
  std::array<std::uint16_t, 4096> recent_reads_{};  // a few bits of each key's hash
};

}  // namespace dewar::storage
