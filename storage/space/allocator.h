// Hands out slots and runs of chunks. Its state is in DRAM only; recovery rebuilds it.
//
// A slot is in one of three places: in use, on a session's free list, or in its chunk's free
// bitmap. It is given back only once its zeroed word is durable. A session takes from and gives to
// its own free lists, and takes the allocator's lock only to move a batch of slots.
//
// Taking may throw std::bad_alloc, and then has taken nothing. Giving back never throws.
#pragma once

#include <mutex>
#include <span>

#include "storage/base/locks.h"
#include "storage/pool/pool.h"
#include "storage/space/run_tree.h"
#include "storage/space/slot_holds.h"
#include "storage/space/slot_map.h"

namespace dewar::storage {

// One keyspace's chunks.
struct Heap {
  struct Bin {
    ChunkId first = 0;  // of the chunks that have a free slot; 0 ends the list
    ChunkId last = 0;
    ChunkId chunks = 0;
    std::uint64_t free_slots = 0;
  };
  [[nodiscard]] bool holds_parts() const { return keyspace == ChunkFormat::kPartsKeyspace; }

  KeyspaceId keyspace = 0;
  std::uint32_t number = 0;  // small, and unique among the heaps that exist
  std::uint32_t first_free_list = 0;
  std::vector<Bin> bins;  // by class; guarded by the allocator's lock
  mutable std::atomic<std::int64_t> hashes_with_deadlines{0};  // for statistics only
};

// Both are asked about, so that both are read at once.
inline bool is_ready(PageWatch& pages, const SlotLocation& slot, bool with_word) {
  const bool has_bytes = pages.ready(slot.offset, slot.capacity);
  return (!with_word || pages.ready(slot.word, sizeof(Word))) && has_bytes;
}

class SlotCache {
 public:
  explicit SlotCache(PageWatch& pages) : pages_(pages) {}

 private:
  friend class Allocator;
  using FreeList = std::vector<SlotRef>;
  PageWatch& pages_;
  SpinLock lock_;                      // contended only while another session drains it
  std::vector<FreeList> free_lists_;   // by Heap::first_free_list, plus class
  std::vector<std::uint32_t> in_use_;  // the few of those that have ever been prepared
  Relaxed<std::uint64_t> bytes_;       // of all its slots
  // Small slots on their way back to their chunks. Together, their cache misses overlap.
  std::array<SlotRef, 32> leaving_{};
  std::uint32_t leaving_count_ = 0;
};

// A chunk's bitmap, in which a set bit is a free slot.
std::vector<std::uint64_t> all_free(std::uint32_t slots);

// The last chunks are kept for work that frees room or that must not fail for want of it.
enum class Reserve : bool { Keep, Use };

class Allocator {
 public:
  Allocator(Pool& pool, SlotMap& map);

  void attach(SlotCache& cache);
  void detach(SlotCache& cache, Persister& out);
  void open_heap(Heap& heap, KeyspaceId keyspace);
  // Frees all the heap's chunks. It needs the store lock exclusively.
  void close_heap(Heap& heap, Persister& out);

  // None if there is no room without eviction, or if the cache's PageWatch has missed a page.
  SlotRef take(SlotCache& cache, Persister& out, Heap& heap, ClassId size_class, Reserve reserve);
  // Takes a slot from the chunks that the class already has, without adding one.
  SlotRef take_spare(Heap& heap, ClassId size_class);
  // Undoes that.
  void give_spare(Persister& out, SlotRef slot) noexcept;
  // As much of `chunks` as lies in one run. The caller writes the run's table entry.
  SlotRef take_run(Heap& heap, ChunkId chunks, Reserve reserve);
  // Naming the slot's heap saves a cache miss.
  void give(SlotCache& cache, Persister& out, SlotRef slot, const Heap* heap = nullptr) noexcept;
  // Gives back slots that are not runs. Where a persist is a sync, they share one.
  void give_all(SlotCache& cache, Persister& out, std::span<const SlotRef> slots,
                const Heap& heap) noexcept;
  // Empties every session's free lists. False if they were already empty.
  bool drain(Persister& out);

  // Runs for values in transit, which no eviction can free. Together they may have half the limit.
  [[nodiscard]] ChunkId staged() const { return staged_; }
  [[nodiscard]] ChunkId lent() const { return lent_; }
  [[nodiscard]] ChunkId room_for_transit() const {
    const ChunkId most = limit() / 2;
    return most - std::min(most, staged() + lent());
  }
  // Like take_run(), for a value that is still arriving. The run is in no heap, so a flush spares
  // it, until assign_run(). Otherwise it goes to give_run(), which needs no store lock for it.
  SlotRef stage_run(ChunkId chunks);
  void assign_run(SlotRef run, Heap& heap) noexcept;
  void give_run(SlotRef run) noexcept;
  // Keeps a run from reuse, even if it is freed or flushed, until end_loan(). The caller has locked
  // its key. Ending needs no lock.
  [[nodiscard]] bool lend_run(SlotRef run) noexcept;
  void end_loan(SlotRef run) noexcept;

  // Lends a free chunk for temporary use, while the table still marks it free. 0 if there is none.
  ChunkId borrow();
  void give_back(ChunkId chunk);

  // Keeps a chunk of slots in its class, so that its words can be read without a lock.
  // Null if it is no such chunk.
  Heap* pin(ChunkId chunk);
  // True if the chunk had emptied, and is now free.
  bool unpin(ChunkId chunk, Persister& out);
  // Pins the sparsest chunk of a class whose other chunks could hold its records, and lets nothing
  // new into it until it is unpinned. 0 if there is none.
  ChunkId pin_to_evacuate(std::span<const ChunkId> except);

  // The chunk must be pinned.
  [[nodiscard]] const Heap& heap_of(ChunkId chunk) const { return *chunks_[chunk].heap; }
  // A pointer for the caller's use beside each slot of parts, at first null. The slot must be in
  // use, or its chunk pinned.
  [[nodiscard]] std::atomic<void*>& owner(SlotRef part) const {
    return chunks_[geometry_.chunk_of(part)].owners[geometry_.index_of(part)];
  }

  [[nodiscard]] SlotHolds& holds() { return holds_; }

  // `bytes` applies at once. Leaving `headroom` chunks unused is a goal, which the limit approaches
  // as chunks are freed, so that no one write has to free them all.
  void set_limit(std::uint64_t bytes, ChunkId headroom = 0);
  // Lowers the limit as far towards its goal as the chunks in use allow. True if it is not there.
  bool approach_goal();
  [[nodiscard]] ChunkId above_goal() const { return limit() - std::min<ChunkId>(limit(), goal_); }
  // The free chunks that are not the reserve, whatever the limit is.
  [[nodiscard]] ChunkId spare() const {
    return room(Reserve::Use) - std::min(room(Reserve::Use), reserved_chunks());
  }
  [[nodiscard]] ChunkId limit() const { return limit_; }
  [[nodiscard]] ChunkId usable() const { return usable_; }
  [[nodiscard]] ChunkId used() const { return used_; }
  [[nodiscard]] ChunkId room(Reserve reserve) const {
    const ChunkId bound = reserve == Reserve::Use ? usable() : limit();
    const ChunkId taken = used();
    return bound > taken ? bound - taken : 0;
  }
  [[nodiscard]] bool over_limit() const { return over_limit_; }
  [[nodiscard]] bool nearly_full() const { return nearly_full_; }
  [[nodiscard]] bool can_compact() const { return roomy_bins_ > 0U; }
  [[nodiscard]] std::uint64_t bytes_in_use() const;
  // The length of the run that starts there, one for a chunk of slots, and otherwise zero.
  [[nodiscard]] ChunkId chunks_in_use_at(ChunkId id);

  // Both need the store lock exclusively. The second takes in the chunks that the map has gained,
  // which the first must have prepared for. They count from the next set_limit().
  void prepare_to_grow(ChunkId chunks);
  void grow() noexcept;

  // Recovery, before any other use.
  void restore_slots(ChunkId chunk, Heap& heap, std::vector<std::uint64_t> free_bits);
  void restore_run(ChunkId chunk, Heap& heap);
  void finish_restoring();

 private:
  using Owners = std::unique_ptr<std::atomic<void*>[]>;
  struct Chunk {
    Heap* heap = nullptr;
    Owners owners{};
    std::vector<std::uint64_t> free_bits{};
    std::uint32_t free_slots = 0;
    std::uint32_t search_from = 0;  // no free bit lies in an earlier element
    ChunkId previous = 0;
    ChunkId next = 0;
    std::uint32_t loans = 0;
    std::uint16_t pins = 0;
    bool awaits_loans = false;  // it has been freed, and stays claimed until they have ended
    bool listed = false;
    bool evacuating = false;
  };
  // Chunks that have become empty and wait for release(), linked through Chunk::next.
  struct Emptied {
    ChunkId first = 0;
  };

  [[nodiscard]] ChunkId reserved_chunks() const;
  bool refill(SlotCache::FreeList& free_list, Heap& heap, ClassId size_class);
  bool next_is_ready(SlotCache& cache, SlotCache::FreeList& free_list);
  bool add_chunk(PageWatch& pages, Persister& out, Heap& heap, ClassId size_class, Reserve reserve);
  void flush(SlotCache& cache, SlotCache::FreeList& free_list, std::size_t keep, Emptied& emptied);
  void flush_leaving(SlotCache& cache, Emptied& emptied);
  bool drain(SlotCache& cache, Emptied& emptied);
  void release(Emptied emptied, Persister& out);
  void before_adding_to(const Heap& heap);
  void prepare_free_list(SlotCache& cache, const Heap& heap, ClassId size_class) const;
  // Whether prepare_free_list() has given the free list all the capacity that it will ever need.
  static bool has_free_list(const SlotCache& cache, const Heap& heap, ClassId size_class) {
    return heap.first_free_list < cache.free_lists_.size() &&
           cache.free_lists_[heap.first_free_list + size_class].capacity() != 0;
  }

  // These need lock_.
  [[nodiscard]] bool scattered(const Heap& heap, ClassId size_class) const;
  SlotRef pop(Heap& heap, ClassId size_class);
  void push(SlotRef slot, Emptied& emptied);
  static Owners make_owners(const Heap& heap, const SizeClass& shape);
  void install(ChunkId id, Heap& heap, std::vector<std::uint64_t> free_bits, Owners owners);
  void retire(ChunkId id, Emptied& emptied);
  void retire_if_empty(ChunkId id, Emptied& emptied);
  void list(ChunkId id);
  void list_first(ChunkId id);
  void unlist(ChunkId id);
  void count_free(ChunkId id, std::int64_t slots);
  SlotRef claim_run(ChunkId chunks, Reserve reserve);
  void free_unless_lent(ChunkId id);
  void claim(ChunkId first, ChunkId count);
  void unclaim(ChunkId first, ChunkId count);
  void publish_levels();

  Pool& pool_;
  SlotMap& map_;
  Geometry geometry_;
  std::vector<std::uint32_t> batch_slots_;  // by class
  bool reuse_at_once_;
  Relaxed<ChunkId> usable_;
  Relaxed<ChunkId> limit_;
  Relaxed<ChunkId> goal_;
  Relaxed<bool> over_limit_;
  Relaxed<bool> nearly_full_;
  SlotHolds holds_{geometry_};

  mutable SpinLock caches_lock_;  // taken before a cache's
  std::vector<SlotCache*> caches_;

  alignas(kCacheLine) SpinLock lock_;  // guards the rest
  std::vector<Chunk> chunks_;
  RunTree free_chunks_;
  std::vector<Heap*> heaps_;
  Relaxed<ChunkId> used_;
  Relaxed<ChunkId> staged_;
  Relaxed<ChunkId> lent_;
  Relaxed<std::uint32_t> roomy_bins_;  // those with a whole chunk's worth of free slots
  Relaxed<std::uint64_t> taken_bytes_;
};

}  // namespace dewar::storage
