// DRAM that makes reads fast and is never the only copy: copies of plain strings, and logged
// values in their native form. Both count against dram-size.
//
// Copies are appended to segments and dropped a segment at a time, oldest first, so they leave no
// holes and a hit maintains at most one bit. A copy is alive while an index entry points at it.
#pragma once

#include <deque>

#include "storage/index/databases.h"

namespace dewar::storage {

class HotTier {
 public:
  HotTier(const Databases& databases, const Clock& clock, bool pool_is_slow, const Paging& paging);
  ~HotTier();

  void set_limits(const Limits& limits) {
    budget_ = static_cast<std::int64_t>(limits.dram_bytes);
    spill_threshold_ = limits.spill_threshold;
  }
  [[nodiscard]] std::uint64_t spill_threshold() const { return spill_threshold_; }
  // Whether reading the pool takes longer than reading DRAM.
  [[nodiscard]] bool pool_is_slow() const { return pool_is_slow_; }
  // Whether a copy may save a read from the disk, which is worth a hundred copies.
  [[nodiscard]] bool saves_disk_reads() const { return paging_.may_miss(); }
  [[nodiscard]] std::uint64_t bytes() const {
    return segment_bytes_ + std::max<std::int64_t>(object_bytes_.load(), 0);
  }
  [[nodiscard]] bool enabled() const { return budget_ != 0; }
  [[nodiscard]] bool is_full() const { return full_; }
  // Whether a copy is worth making for a value that has not proved hot: it pushes out no other, and
  // either the pool is slow or the tier is still small.
  [[nodiscard]] bool copies_are_cheap() const { return !full_ && segment_bytes_ < cheap_bytes_; }
  // False if the tier is off, or while the session is over its rate limit for making copies.
  [[nodiscard]] bool takes_copies(unsigned session_id) const {
    return enabled() && (writers_[session_id].rests_until <= uptime_ || saves_disk_reads());
  }

  // Copies. These need the shard's lock.
  [[nodiscard]] const char* record(Entry hot) const {
    return reinterpret_cast<const char*>(copy_at(hot.target()) + 1);
  }
  [[nodiscard]] SlotRef slot_of(Entry entry) const {
    return SlotRef{entry.has(Entry::kHot) ? load_state(entry) & low_bits(kSlotRefBits)
                                          : entry.target()};
  }
  // Does nothing if there is no room. `expiry` is the record's expiry word.
  void promote(unsigned session_id, const Place& place, KeyHash hash, Entry& entry,
               const Record& record, Word expiry);
  void demote(Shard& shard, Entry& entry);
  // Over a disk, a copy that has been read is made again when its segment is dropped.
  void note_read(Entry hot) {
    if (saves_disk_reads() && (load_state(hot) & kReferenced) == 0) [[unlikely]] {
      set_referenced(hot);
    }
  }
  // Reuses a hot entry's copy for the key's next value. False if that does not suit it.
  bool refresh(Entry hot, SlotRef slot, const Record& record);
  void set_expiry(Entry hot, Word expiry);
  void set_slot(Entry hot, SlotRef slot);

  // Objects. These need the shard's lock too.
  Loaded& keep(Shard& shard, SlotRef head, Loaded loaded);
  [[nodiscard]] Loaded take(Shard& shard, SlotRef head);
  // Marks the object as recently used. One that needs over three quarters of the budget is
  // oversized: it stays loaded, outside the budget, for as long as it keeps being used.
  void used(Loaded& loaded);

  // Takes a change in dram::thread_balance() into account.
  void charge(std::int64_t bytes) { object_bytes_.fetch_add(bytes, std::memory_order_relaxed); }
  // Leaves the freeing of something large to the background.
  void free_later(std::shared_ptr<void> garbage);
  [[nodiscard]] std::size_t pending_frees() const {
    const std::lock_guard guard(lock_);
    return pending_frees_.size();
  }

  // The rest need the store lock, and the caller must not be using any loaded object.
  [[nodiscard]] bool over_budget() const {
    return object_load() + static_cast<std::int64_t>(segment_bytes_) > object_budget();
  }
  // Drops what it must to meet the budget, sparing the object used last. `holder` may hold shard
  // locks only if `objects_only`.
  void trim(std::uint32_t holder, const LoggedObject* spare, bool objects_only);
  // Background work: frees what was passed to free_later(), and makes room for new copies. True if
  // there is more to do.
  bool maintain(std::uint32_t holder);

 private:
  // A record's bytes follow.
  struct Copy {
    KeyRef key;
    Word state;  // | kReferenced | bytes it has room for, / 8 | its SlotRef, or zero once it is
                 // dead 36 |
  };
  struct Segment {
    char* base;
    std::uint32_t id;
    std::uint32_t size;
    unsigned session_id;
    std::uint32_t used = 0;  // guarded by its session's Writer until it is closed
  };
  struct alignas(kCacheLine) Writer {
    SpinLock lock;
    Segment* open = nullptr;
    // The rate limit on copies, as values of uptime_. Only the session itself uses these.
    Millis paid_until = 0;
    Millis rests_until = 0;
  };
  struct Oversized {
    const LoggedObject* object = nullptr;
    std::int64_t bytes = 0;
    Millis last_used = 0;
  };

  static constexpr Word kReferenced = Word{1} << 63;
  static std::uint64_t room_of(Word state) { return ((state & ~kReferenced) >> kSlotRefBits) * 8; }
  void set_referenced(Entry hot);

  // A handle is a segment's number, then an offset in it in units of 8 bytes.
  static constexpr unsigned kOffsetBits = 18;

  [[nodiscard]] Copy* copy_at(std::uint64_t handle) const {
    return reinterpret_cast<Copy*>(bases_[handle >> kOffsetBits] +
                                   (handle & low_bits(kOffsetBits)) * 8);
  }
  [[nodiscard]] Word load_state(Entry hot) const {
    return load_word(reinterpret_cast<const char*>(&copy_at(hot.target())->state));
  }
  [[nodiscard]] std::uint32_t segment_size() const;
  [[nodiscard]] std::int64_t object_budget() const;
  [[nodiscard]] std::int64_t object_load() const {
    return object_bytes_.load(std::memory_order_relaxed) - oversized_bytes_;
  }
  [[nodiscard]] std::int64_t spare_bytes() const {
    return (enabled() ? object_budget() : 0) - object_load() -
           static_cast<std::int64_t>(segment_bytes_);
  }
  Segment* open_segment(unsigned session_id);
  // With a session, copies that have been read are made again in its segment.
  bool drop_oldest_segment(std::optional<unsigned> session_id = {});
  bool drop_unreferenced(Shard& shard, const LoggedObject* spare);
  bool drop_objects(std::uint32_t holder, const LoggedObject* spare, std::int64_t bytes);
  bool free_pending();
  bool is_oversized(const LoggedObject* object);
  void forget_oversized(const LoggedObject* object, Millis unused_since);

  const Databases& databases_;
  const Clock& clock_;
  const Paging& paging_;
  const bool pool_is_slow_;
  const std::uint64_t cheap_bytes_;
  Relaxed<std::uint64_t> spill_threshold_;
  Relaxed<std::int64_t> budget_;
  Relaxed<bool> full_;
  Relaxed<std::uint64_t> segment_bytes_;
  Relaxed<std::int64_t> oversized_bytes_;
  Relaxed<std::int64_t> fragmented_bytes_;
  Relaxed<Millis> uptime_;                  // as maintain() has seen it pass; it never steps back
  Millis last_maintained_ = 0;              // used only by maintain()
  std::int64_t objects_when_measured_ = 0;  // used only by maintain()
  std::unique_ptr<char*[]> bases_;          // by segment number
  std::unique_ptr<Writer[]> writers_ = std::make_unique<Writer[]>(kMaxSessions);

  alignas(kCacheLine) std::atomic<std::int64_t> object_bytes_{0};
  alignas(kCacheLine) mutable SpinLock lock_;  // guards the rest; taken after a Writer's
  std::deque<std::unique_ptr<Segment>> segments_;
  std::vector<std::uint32_t> free_ids_;
  std::uint32_t next_id_ = 0;
  std::vector<std::shared_ptr<void>> pending_frees_;
  std::array<Oversized, 2> oversized_;
  Relaxed<bool> wants_room_;
  std::atomic<std::uint64_t> hand_{0};
};

}  // namespace dewar::storage
