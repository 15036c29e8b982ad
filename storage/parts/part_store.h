// What all large collections share: the heap of their parts, the way from a part back to its key,
// and the work that is left to the background. Safe from any thread.
#pragma once

#include <deque>

#include "storage/parts/directory.h"
#include "storage/parts/part.h"
#include "storage/space/allocator.h"

namespace dewar::storage {

class PartStore {
 public:
  PartStore(Allocator& allocator, const SlotMap& map);
  ~PartStore();
  PartStore(const PartStore&) = delete;
  PartStore& operator=(const PartStore&) = delete;

  [[nodiscard]] Heap& heap() { return heap_; }
  // The largest part that is written.
  [[nodiscard]] std::uint32_t part_bytes() const { return part_bytes_; }
  // Whether this many entries, which make a part of `bytes`, should share one.
  [[nodiscard]] bool fits(std::size_t entries, std::uint32_t bytes) const {
    return entries <= 1 || (entries <= kMostBaseEntries && bytes <= part_bytes_ - part_bytes_ / 16);
  }
  // The same for a part at the end of a chain, which is filled to the last byte.
  [[nodiscard]] bool fits_at_end(std::size_t entries, std::uint32_t bytes) const {
    return entries <= kMostBaseEntries && bytes <= part_bytes_;
  }
  // Parts use every other size class, so that fewer chunks are partly filled.
  [[nodiscard]] ClassId class_for(std::uint32_t bytes) const;
  // What to allocate for a part of `bytes`, so that a few changes fit in its tail.
  [[nodiscard]] std::uint32_t with_tail(std::uint32_t bytes) const {
    return std::min(bytes + (allocator_.nearly_full() ? 0 : bytes / 16), part_bytes_);
  }
  // Whether rewriting a part would give back enough of its slot to be worth it.
  [[nodiscard]] bool is_sparse(std::uint32_t live_bytes, std::uint32_t room) const {
    return live_bytes <= room - room / 5 && room > least_bytes_;
  }

  // Each part in a directory is linked to its block, under the lock of its key's shard.
  void link(SlotRef part, Block* block) const {
    allocator_.owner(part).store(block, std::memory_order_release);
  }
  [[nodiscard]] PartPosition position_of(SlotRef part) const;
  // For a thread that has pinned the part's chunk, and has yet to lock the key. It is only a hint.
  [[nodiscard]] std::optional<Directory::Owner> owner_of(SlotRef part) const;
  void set_owner(Directory& directory, const Directory::Owner& owner) const;
  // Frees a block that no part is linked to, once owner_of() cannot be reading it.
  void dispose(std::unique_ptr<Block> block) const;

  // Takes over the parts of a collection whose head is durably gone. It frees a few at once.
  void discard(std::shared_ptr<Directory> directory, SlotCache& cache, Persister& out) noexcept;
  // The same, but it frees none.
  void discard_later(std::shared_ptr<Directory> directory) noexcept;
  // Frees some more. False if there were none, or if other threads are freeing all that is left.
  bool free_garbage(SlotCache& cache, Persister& out) noexcept;
  [[nodiscard]] std::uint64_t garbage_bytes() const {
    return garbage_bytes_.load(std::memory_order_relaxed);
  }

  // The parts that wait for compaction. A slot may be stale by the time that it is taken.
  void queue_if_sparse(PartRef& ref, const Part& part) noexcept {
    if (!ref.queued && is_sparse(part.live_bytes(), part.room()))
      ref.queued = push_sparse(ref.slot);
  }
  bool push_sparse(SlotRef part) noexcept;
  [[nodiscard]] SlotRef pop_sparse();
  [[nodiscard]] std::size_t sparse_parts() const { return sparse_count_; }
  // A batch of compactions begins with its first change, and ends once it has freed the old slots.
  void begin_batch() { ++batches_begun_; }
  void end_batch() { ++batches_ended_; }
  [[nodiscard]] std::uint64_t batches_begun() const { return batches_begun_; }
  [[nodiscard]] std::uint64_t batches_ended() const { return batches_ended_; }

  // Statistics.
  void count(PartEvent event) {
    events_[static_cast<std::size_t>(event)].fetch_add(1, std::memory_order_relaxed);
  }
  void count_parts(std::int64_t change) { parts_.fetch_add(change, std::memory_order_relaxed); }
  void add_to(Stats& stats) const;

 private:
  // Takes parts out of a discarded directory until `slots` is full. Returns how many.
  std::size_t take_parts(Directory& directory, std::span<SlotRef> slots) const noexcept;
  void free_parts(std::span<const SlotRef> slots, SlotCache& cache, Persister& out) noexcept;
  [[nodiscard]] std::shared_ptr<Directory> pop_garbage() noexcept;
  void push_garbage(std::shared_ptr<Directory> directory) noexcept;

  Allocator& allocator_;
  const SlotMap& map_;
  Heap heap_;
  ClassId largest_class_;
  std::uint32_t part_bytes_;
  std::uint32_t least_bytes_;

  alignas(kCacheLine) std::atomic<std::int64_t> parts_{0};
  std::atomic<std::uint64_t> garbage_bytes_{0};
  std::atomic<std::uint64_t> batches_begun_{0};
  std::atomic<std::uint64_t> batches_ended_{0};
  std::array<std::atomic<std::uint64_t>, kPartEvents> events_{};
  mutable SpinLock lock_;  // guards the rest, each Directory::owner, and the freeing of blocks
  std::shared_ptr<Directory> garbage_;
  Relaxed<std::uint64_t> garbage_collections_;
  std::deque<SlotRef> sparse_;
  Relaxed<std::size_t> sparse_count_;
};

}  // namespace dewar::storage
