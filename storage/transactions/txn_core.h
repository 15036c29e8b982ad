// The open transaction of a session: its locks, its undo log, and the few ways to change a key.
//
// Changes to DRAM are made at once and can be undone. Changes to the pool's words wait in the
// session's Commit. Making room moves index entries, so no Entry* is kept across an allocation.
//
// Each change first reserves all the memory that it and its undoing need, and only then begins.
#pragma once

#include "storage/base/item.h"
#include "storage/eviction/reclaimer.h"
#include "storage/transactions/collections.h"
#include "storage/transactions/staged_value.h"

namespace dewar::storage {

// Slots that a record has been written to, and that nothing leads to yet.
struct NewRecord {
  SlotRef head = SlotRef::None;
  Extents extents;
  std::shared_ptr<Directory> directory;
};

class TxnCore final : public PartHost {
 public:
  TxnCore(SessionState& session, IndexOps& keys, Reclaimer& reclaimer)
      : PartHost(session), keys_(keys), reclaimer_(reclaimer), collections_(*this) {}

  // Life cycle (txn_core.cpp).
  void begin(Intent intent);
  void declare(Db db, KeyHash hash);
  void declare(Shard& shard);
  void declare_all();
  // Takes the store lock, if it is not held yet, and no shard's.
  void enter() {
    if (!session_.exclusive() && !std::exchange(entered_, true)) session_.lock_shared();
  }
  // For reading a whole database without the exclusive lock. No key may be declared.
  void enter_to_scan();
  void lock() {
    if (!locked_) take_locks();
  }
  void set_intent(Intent intent) {
    reserve_ = intent == Intent::Grow ? Reserve::Keep : Reserve::Use;
  }
  // From now on, what does not fit in the free room fails.
  void forbid_eviction() { may_evict_ = false; }
  void end_command();
  // Does the part of a commit that can throw. The transaction is still open afterwards.
  void prepare();
  Status commit(Visitor<void()> before_unlock) noexcept;
  void abort() noexcept;
  // The records that the last transaction found expired, or with expired fields, if it rolled back.
  struct Expired {
    KeyRef key;
    SlotRef head;
  };
  [[nodiscard]] std::vector<Expired>& expired() { return expired_; }

  void fail_as_damaged(KeyRef key, SlotRef head) override;
  std::string& buffer() override;
  // The transaction is going to read one frozen value from end to end, with no key locked.
  void begin_reading_frozen() { reads_frozen_ = true; }

  // Keys (txn_keys.cpp). place() takes the locks and pins the key.
  [[nodiscard]] Place place(Db db, KeyHash hash) {
    lock();
    session_.pins().add(db, hash);
    const Place found = engine_.databases().place(db, hash);
    if (!session_.exclusive() && !found.shard.lock.held_by(session_.holder())) undeclared();
    if (engine_.snapshot() != nullptr && session_.writing()) [[unlikely]] {
      read_for_snapshot(found);
    }
    return found;
  }
  // The key's entry, if it is sound and has not expired; if not, the key is removed.
  Entry* locate(Db db, const Key& key, const Place& at);
  // For an entry that is not ready. If the disk cannot read it, the key is removed and the result
  // is true. Otherwise the transaction fails.
  bool remove_if_unreadable(const Place& at, Entry& entry);
  // Removes the key if it is damaged or expired. Entries after it may then have moved.
  bool remove_if_dead(const Place& at, Entry& entry);
  void erase(const Place& at, Entry& entry) {
    remove(at, entry);
    session_.commit().count_step();
  }
  void set_expiry(const Place& at, KeyHash hash, Entry& entry, Millis expiry);
  // Makes the new record the key's value. True if that replaced another.
  bool install(Db db, const Key& key, NewRecord record, Millis expiry);
  // Call this before appending to a record's log. A rollback then drops its loaded object and any
  // new extents.
  void before_logging(const Place& at, SlotRef head);
  void flush(Db db);
  void swap(Db a, Db b);

  // Deadlines of hash fields (txn_fields.cpp).
  Entry* locate_and_expire_fields(Db db, const Key& key, const Place& at) {
    Entry* const entry = locate(db, key, at);
    const bool possible = entry != nullptr && engine_.pool().has_used(kFeatureFieldDeadlines);
    return possible ? expire_fields(db, key, at, entry) : entry;
  }
  // Of any verified record.
  [[nodiscard]] FieldDeadlines field_deadlines(const Record& record) {
    if (!record.may_have_field_deadlines()) return {};
    const Offset head{static_cast<std::uint64_t>(record.bytes() - engine_.base())};
    const Word earliest = session_.commit().load(head + FieldDeadlines::kEarliestOffset);
    if (earliest == 0 || !record.parted()) return {expiry_of(earliest)};
    return {expiry_of(earliest),
            expiry_of(session_.commit().load(head + FieldDeadlines::kExpiredBeforeOffset))};
  }
  // It does nothing if the key has gone.
  void set_field_deadlines(Db db, const Key& key, FieldDeadlines wanted);

  // Records (txn_records.cpp). Those that return a Status leave the transaction's as it is.
  Status write_string(Db db, const Key& key, std::string_view value, Millis expiry,
                      NewRecord& record);
  // For a string that is still arriving. Null if it is to be written only when it has.
  [[nodiscard]] std::unique_ptr<StagedValue> begin_staging(const Key& key, std::size_t size);
  void stage(StagedValue& staged, std::string_view arrived);
  // The next write_string() of exactly those bytes takes over its runs.
  void offer(StagedValue& staged) { offered_ = &staged; }
  void withdraw(const StagedValue& staged) {
    if (offered_ == &staged) offered_ = nullptr;
  }
  Status write_logged(Db db, const Key& key, Type type, std::string_view changes,
                      std::uint64_t headroom, Millis expiry, NewRecord& record);
  // Adds at least `bytes` to the body of a record that is in the index.
  Status extend(const Place& at, SlotRef head, std::uint64_t bytes);
  // Gives a string that this transaction has put that many whole chunks as extents, which its value
  // does not reach. They stay where they are for as long as it lives.
  void add_runs(Db db, const Key& key, ChunkId chunks);
  [[nodiscard]] const Extents* extents_of(Db db, const Key& key);
  Status could_fit(std::uint64_t bytes) override;
  SlotRef allocate_slot(Heap& heap, ClassId size_class) override;
  // These write a collection's head, and make it the key's value. If it is `optional`, nothing is
  // evicted for it, and lack of room only makes the result false.
  bool install_packed(Db db, const Key& key, Chains& chains, Millis expiry, bool optional);
  void install_parted(Db db, const Key& key, Type type, std::shared_ptr<Directory> directory,
                      Millis expiry);

  [[nodiscard]] IndexOps& keys() const { return keys_; }
  [[nodiscard]] Reclaimer& reclaimer() const { return reclaimer_; }
  [[nodiscard]] Collections& collections() { return collections_; }

 private:
  struct Undo {
    enum class Kind : std::uint8_t { Entry, Expiry, Log, Flush, Swap };
    Kind kind = Kind::Entry;
    std::int8_t expiring = 0;  // what it added to the shard's count
    Tag tag = 0;               // or a database
    std::uint32_t count = 0;   // extents before; or the other database
    Shard* shard = nullptr;
    SlotRef head = SlotRef::None;  // added or changed
    Entry removed{};
  };

  [[noreturn]] static void undeclared();
  void take_locks();
  void read_for_snapshot(const Place& at) noexcept;
  void secure_lane();
  bool make_room(Reclaimer::Attempt& attempt) {
    if (session_.pages().missed()) return false;
    return may_evict_ ? reclaimer_.make_room(attempt)
                      : engine_.allocator().drain(session_.persister());
  }
  void roll_back();
  void undo(const Undo& step);
  void drop_damaged();
  [[nodiscard]] std::int64_t& key_count(Db db) {
    key_counts_end_ = std::max(key_counts_end_, db + 1);
    return key_counts_[db];
  }
  void publish_key_counts();
  void reserve_change(std::size_t words) {
    reserve_more(undo_);
    session_.commit().reserve(words);
  }
  void end(std::size_t changed_parts);
  void trim_hot_tier(bool objects_only);

  void note_expired(const Place& at, Entry entry);
  void remove(const Place& at, Entry& entry);
  Entry* locate_to_replace(Db db, const Key& key, const Place& at);
  Entry* expire_fields(Db db, const Key& key, const Place& at, Entry* entry);
  void publish_database(Db db);

  [[nodiscard]] std::uint64_t head_bytes_for(std::uint64_t prefix, std::uint64_t body) const;
  Status allocate_record(Db db, const Key& key, std::uint32_t fixed, std::uint64_t body,
                         NewRecord& record, StagedValue* staged = nullptr);
  RecordHeader spread(const Key& key, std::string_view value, const NewRecord& record,
                      StagedValue* staged);
  // Adds to `extents` until they have that many bytes. If it fails, it gives them all back.
  Status allocate_extents(Heap& heap, std::uint64_t bytes, Extents& extents);
  Status admit_key(Db db, const Key& key);
  void write_collection_head(const Key& key, SlotRef head, Type type, std::uint8_t flags,
                             std::string_view part, Millis expiry);
  Status make_way_for_key(Db db, const Key& key);
  void give_back(std::span<const Extent> extents);
  void own_extents(const Heap& heap, SlotRef head, std::span<const Extent> extents,
                   std::size_t first);
  std::uint64_t pinned_bytes();

  IndexOps& keys_;
  Reclaimer& reclaimer_;
  Collections collections_;
  StagedValue* offered_ = nullptr;
  Reserve reserve_ = Reserve::Keep;
  bool may_evict_ = true;
  bool reads_frozen_ = false;
  bool entered_ = false;
  bool locked_ = false;
  std::vector<Shard*> shards_;
  std::vector<Undo> undo_;
  std::vector<std::unique_ptr<Keyspace>> abandoned_;  // has room for one for each flush
  std::size_t flushes_ = 0;
  std::array<std::int64_t, kSystemDb + 1> key_counts_{};  // keys added, less keys removed
  Db key_counts_end_ = 0;                                 // those from here on are zero
  std::optional<std::pair<KeyRef, SlotRef>> damaged_;
  std::vector<Expired> expired_;
  std::uint64_t expired_keys_ = 0;  // those of them that have been counted
  std::vector<SlotRef> new_heads_;
  std::vector<SlotRef> new_extents_;
  std::deque<std::string> buffers_;
};

}  // namespace dewar::storage
