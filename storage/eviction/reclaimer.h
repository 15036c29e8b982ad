// Frees room: by expiry, by eviction, and by moving records out of sparse chunks.
//
// It runs in the middle of another key's transaction. So it never blocks on a shard's lock, and
// does not touch that transaction's keys. It commits separately, because a removal must be durable
// before its slot is reused, even if the transaction rolls back. Every call needs the store lock.
//
// A call that runs out of memory first commits what it has done, and unlocks. One that misses a
// page ends early, and goes on from there when it is next made.
#pragma once

#include "storage/engine/index_ops.h"
#include "storage/engine/part_editor.h"

namespace dewar::storage {

class Reclaimer {
 public:
  // What has been tried so far to make room for one allocation.
  struct Attempt {
    std::uint64_t bytes = 0;  // wanted, if it is more than a slot
    unsigned rounds = 0;
    unsigned waits = 0;
    bool drained = false;
    std::optional<std::uint64_t> batches_ended;  // by PartStore, when this pass began
    Backoff backoff;
    std::vector<ChunkId> stuck;
  };

  struct Sweep {
    std::uint64_t examined = 0;
    std::uint64_t removed = 0;
  };

  Reclaimer(SessionState& session, IndexOps& keys);
  ~Reclaimer();
  Reclaimer(const Reclaimer&) = delete;
  Reclaimer& operator=(const Reclaimer&) = delete;

  // Does one round of the cheapest work that may free room. False when nothing is left to try.
  bool make_room(Attempt& attempt);
  // Removes keys until the index may take another. False if it cannot.
  bool shed_keys();
  // Whether the eviction policy allows at least this many bytes to be freed.
  bool could_free(std::uint64_t bytes);

  // Rewrites some of the parts that erasing has left sparse. False if none could be.
  bool compact_parts(std::size_t most);
  // When free chunks are few, frees some without evicting. A transaction that has changed a large
  // collection calls this as it ends, since it can move no part of a key that it is using.
  void keep_headroom(std::size_t changed_parts);

  // Removes the expired keys of the next chunk that may have any. Nothing if none is due.
  // With `only_in_memory`, one that would have to be read is passed over.
  std::optional<Sweep> expire_some(bool only_in_memory = false);
  // Verifies a chunk's records from `index` until about `budget` bytes are read. True at its end.
  bool scrub(ChunkId chunk, std::uint32_t& index, std::uint64_t& budget);

  // Calls visit(heap, slot, word) for the live words of a chunk of records, until it returns false.
  // Returns where to go on from, or 0 at the chunk's end.
  template <class Visit>
  std::uint32_t walk(ChunkId chunk, std::uint32_t from, Visit visit);

  // Removes a key whose shard the caller has locked, and to which no change is pending. The lock
  // must be kept until finish() has made the removal durable.
  void remove(Db db, Shard& shard, Entry& entry, Removal why);
  void finish() noexcept;

  // Decides whether a new key starts on probation (eviction.cpp).
  bool admit(const Place& at, KeyHash hash) {
    return under_pressure() && at.db != kSystemDb && admit_under_pressure(at.keyspace, hash);
  }

 private:
  // Finds a key and tries to lock its shard. The lock lasts as long as this object or, after
  // keep(), until finish().
  class LockedKey {
   public:
    // `head` is None to look for the key's entry on probation.
    LockedKey(Reclaimer& reclaimer, KeyRef ref, SlotRef head);
    LockedKey(const LockedKey&) = delete;
    ~LockedKey();
    explicit operator bool() const { return entry != nullptr; }
    void keep() noexcept;

    Db db = 0;
    Shard* shard = nullptr;
    Entry* entry = nullptr;
    bool busy = false;  // it may well be there, but is locked or pinned

   private:
    Reclaimer& reclaimer_;
    bool locked_ = false;
  };

  struct Removed {
    Db db;
    SlotRef head;
    Removal why;
  };
  struct Candidate {
    KeyRef ref;
    SlotRef head;
  };
  // All that could_free() found when it last fell short, and the state of the store at that time.
  struct Shortfall {
    std::uint64_t found = 0;
    std::uint64_t expiring_keys = 0;
    std::uint64_t bytes_in_use = 0;
    Millis time = 0;
  };
  struct Quota {
    std::uint64_t keys;
    std::uint64_t bytes;
  };

  // reclaimer.cpp
  std::uint64_t remove(LockedKey& locked, Removal why);
  [[nodiscard]] bool chunk_ready(ChunkId chunk) {
    return session_.pages().ready(engine_.geometry().chunk(chunk),
                                  engine_.geometry().chunk_bytes());
  }
  [[nodiscard]] bool may_remove(const LockedKey& locked);
  [[nodiscard]] bool missed() const { return session_.pages().missed(); }
  [[nodiscard]] bool prepare_to_tell(Entry entry);
  void tell_replicas(Db db, Entry entry);
  void commit_removals() noexcept;
  [[nodiscard]] auto finish_on_exit() {
    return ScopeExit([this] { finish(); });
  }
  void finish_if_large();
  Sweep sweep(ChunkId chunk, Millis horizon, std::uint64_t most);
  bool expire_before_evicting(bool insist);
  bool expire_or_evict(unsigned round, std::uint64_t bytes);

  // relocation.cpp
  bool evacuate(Attempt& attempt);
  bool move_head(Heap& heap, SlotRef from, CommitWord word);
  bool move_extent(Heap& heap, SlotRef from, CommitWord word);
  SlotRef take_spare(Heap& heap, ClassId size_class);
  SlotRef copy_slot(Heap& heap, SlotRef from);

  // part_upkeep.cpp
  enum class Outcome : std::uint8_t { Done, Gone, Busy };
  Outcome with_part(SlotRef slot, Visitor<bool(PartPosition at, LockedKey& key)> work);
  bool open_part(PartPosition at, LockedKey& key, Part& part);
  bool compact_part(PartPosition at, LockedKey& key);
  SlotRef take_smaller_slot(ClassId size_class, std::uint32_t bytes_before);
  void move_parts(ChunkId chunk);
  bool scrub_parts(ChunkId chunk, std::uint32_t& index, std::uint64_t& budget);
  void flush_parts() noexcept;

  // eviction.cpp
  [[nodiscard]] bool under_pressure() const {
    return engine_.allocator().nearly_full() || engine_.databases().nearly_full();
  }
  bool admit_under_pressure(const Keyspace& keyspace, KeyHash hash);
  [[nodiscard]] std::uint64_t batch_size() const;
  bool evict(unsigned round, std::uint64_t bytes);
  bool evict_soonest(Quota quota);
  bool evict_by_clock(Quota quota, Policy policy);
  std::uint64_t judge_probationer(bool may_evict);
  std::uint64_t judge_under_hand(Policy policy, bool forced, std::uint64_t passed_over);
  bool words_ready(ChunkId chunk);
  void forget_if_barren(ChunkId chunk);
  bool advance_hand(bool volatile_only, std::uint64_t& chunks_left);
  void prefetch(KeyRef ref) const;
  void note_outcome(bool was_wanted);

  SessionState& session_;
  Engine& engine_;
  IndexOps& keys_;
  Commit commit_;
  PartEditor editor_;
  std::vector<PartEntry> entries_;
  std::vector<Shard*> locks_;
  std::vector<Removed> removed_;
  bool contended_ = false;
  bool found_no_victim_ = false;  // the last time
  Shortfall shortfall_;
  std::uint64_t evictions_before_sweep_ = 0;
  std::size_t changes_since_upkeep_ = 0;
  ChunkId awaited_sweep_ = 0;  // it is being read

  std::vector<KeyRef> joining_;
  std::vector<KeyRef> leaving_;
  std::vector<Candidate> under_hand_;  // the next is at the back
  ChunkId hand_chunk_ = 0;
  std::uint32_t hand_index_ = 0;
  bool hand_waits_ = false;  // for its chunk's words to be read
  std::uint64_t hand_turn_ = 0;
  std::int64_t hand_debt_ = 0;  // bytes
  double wanted_share_ = 0.25;  // of recent probationers
};

// Reads a word that another thread may be overwriting. The value is only a hint until a LockedKey
// has confirmed it.
__attribute__((no_sanitize("thread"))) inline Word peek_word(const char* address) {
  return *reinterpret_cast<const volatile Word*>(address);
}

template <class Visit>
std::uint32_t Reclaimer::walk(ChunkId chunk, std::uint32_t from, Visit visit) {
  Heap* heap = engine_.allocator().pin(chunk);
  if (heap == nullptr) return 0;
  const ScopeExit unpin([&] { engine_.allocator().unpin(chunk, session_.persister()); });
  const SizeClass& shape = engine_.map().size_class(engine_.map().class_of(chunk));
  const std::uint32_t slots = heap->holds_parts() ? 0 : shape.slots;
  const char* words = engine_.base() + raw(engine_.geometry().chunk(chunk));
  std::uint32_t index = from;
  for (bool more = true; more && index < slots; ++index) {
    const Word word = load_word(words + (index << shape.word_shift));
    if (word != 0) more = visit(*heap, engine_.geometry().slot(chunk, index), CommitWord(word));
  }
  return index < slots ? index : 0;
}

}  // namespace dewar::storage
