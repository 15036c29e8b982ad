// One shard's index: 8-byte entries in a linear-probing table that is kept sorted by tag.
//
// An entry's home cell is its tag scaled to the table's size, and no empty cell lies between an
// entry and its home. Keeping the order has three benefits: a miss is as quick as a hit, growth is
// a sequential copy that never reads the pool, and a tag can serve as a SCAN cursor that survives
// growth. The table holds no keys, so entries with equal tags are told apart by their records.
#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "storage/base/locks.h"
#include "storage/pool/layout.h"

namespace dewar::storage {

using Tag = std::uint32_t;
inline constexpr unsigned kTagBits = 22;

// | tag 22 | flags 4 | frequency 2 | a SlotRef, or a hot copy's handle 36 |
class Entry {
 public:
  static constexpr std::uint64_t kProven = std::uint64_t{1} << 41;  // much used on probation
  static constexpr std::uint64_t kProbation = std::uint64_t{1} << 40;
  static constexpr std::uint64_t kHot = std::uint64_t{1} << 39;
  static constexpr std::uint64_t kUnverified = std::uint64_t{1} << 38;  // never together with kHot
  static constexpr unsigned kMaxFrequency = 3;

  Entry() = default;
  Entry(Tag tag, SlotRef slot, std::uint64_t flags = 0)
      : bits_(std::uint64_t{tag} << kTagShift | flags | raw(slot)) {}

  // An empty cell sorts after every entry.
  [[nodiscard]] bool empty() const { return bits_ == ~std::uint64_t{0}; }
  [[nodiscard]] Tag tag() const { return static_cast<Tag>(bits_ >> kTagShift); }
  [[nodiscard]] bool precedes(Entry other) const { return bits_ < other.bits_; }
  [[nodiscard]] bool matches(Tag wanted) const { return tag() == wanted && !empty(); }

  [[nodiscard]] bool has(std::uint64_t flag) const { return (bits_ & flag) != 0; }
  void set(std::uint64_t flag) { bits_ |= flag; }
  void clear(std::uint64_t flag) { bits_ &= ~flag; }

  [[nodiscard]] std::uint64_t target() const { return bits_ & low_bits(kSlotRefBits); }
  void point_at_slot(SlotRef slot) {
    bits_ = (bits_ & ~(kHot | low_bits(kSlotRefBits))) | raw(slot);
  }
  void point_at_copy(std::uint64_t handle) {
    bits_ = (bits_ & ~low_bits(kSlotRefBits)) | kHot | handle;
  }

  [[nodiscard]] unsigned frequency() const { return bits_ >> kSlotRefBits & kMaxFrequency; }
  void set_frequency(unsigned value) {
    bits_ = (bits_ & ~(std::uint64_t{kMaxFrequency} << kSlotRefBits)) | std::uint64_t{value}
                                                                            << kSlotRefBits;
  }
  void touch() {
    if (frequency() < kMaxFrequency) bits_ += std::uint64_t{1} << kSlotRefBits;
  }

 private:
  static constexpr unsigned kTagShift = 64 - kTagBits;
  std::uint64_t bits_ = ~std::uint64_t{0};
};
static_assert(sizeof(Entry) == 8);

// Address space for tables, on huge pages once there is enough of it to matter.
class IndexArena {
 public:
  IndexArena() = default;
  IndexArena(const IndexArena&) = delete;
  ~IndexArena();

  // `bytes` is a multiple of a cache line. Throws std::bad_alloc.
  void* allocate(std::size_t bytes);
  void release(void* block, std::size_t bytes) noexcept;
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  using Holes = std::map<char*, std::size_t>;
  using HolesBySize = std::set<std::pair<std::size_t, char*>>;
  // A hole that is in neither table. Putting it back allocates nothing.
  struct Detached {
    Holes::node_type by_address;
    HolesBySize::node_type by_size;
  };

  void add_region(std::size_t bytes);
  [[nodiscard]] static Detached make_nodes();
  Detached detach(Holes::iterator hole) noexcept;
  void attach(Detached nodes, char* begin, std::size_t bytes) noexcept;

  SpinLock lock_;  // guards all
  std::vector<std::span<char>> regions_;
  Holes holes_;
  HolesBySize holes_by_size_;
  Relaxed<std::uint64_t> bytes_;
};

// Guarded by its shard's lock, except for size() and lines_of(). An insert or an erase moves
// entries, so a pointer to one does not outlast either.
class Index {
 public:
  [[nodiscard]] std::uint32_t size() const { return size_; }

  // What seek() will read first. Without the lock it may be wrong, so it is only for prefetching.
  struct Lines {
    std::uintptr_t address;
    template <Into kCache = Into::SecondLevel>
    void prefetch() const {
      prefetch_line<kCache>(reinterpret_cast<const void*>(address));
      prefetch_line<kCache>(reinterpret_cast<const void*>(address + kCacheLine - sizeof(Entry)));
    }
  };
  [[nodiscard]] Lines lines_of(Tag tag) const {
    return {reinterpret_cast<std::uintptr_t>(static_cast<Entry*>(cells_)) +
            home(tag) * sizeof(Entry)};
  }

  // Where the entries with this tag begin; go on while matches(tag).
  [[nodiscard, gnu::always_inline]] Entry* seek(Tag tag) const {
    static constinit Entry nothing;
    Entry* cell = cells_;
    if (cell == nullptr) return &nothing;
    // The distance from the home cell is unpredictable, so the smaller entries are counted a cache
    // line at a time instead of branching on each.
    const Entry least(tag, SlotRef::None);
    cell += home(tag);
    for (std::size_t before = kSeekCells; before == kSeekCells; cell += before) {
      before = 0;
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kSeekCells; ++i) before += cell[i].precedes(least) ? 1 : 0;
    }
    return cell;
  }

  // Every cell, empty or not; or those from seek(tag) on.
  [[nodiscard]] std::span<Entry> cells() const { return {static_cast<Entry*>(cells_), length_}; }
  [[nodiscard]] std::span<Entry> cells_from(Tag tag) const {
    Entry* first = cells_;
    return first == nullptr ? std::span<Entry>() : std::span<Entry>(seek(tag), first + length_);
  }

  // Throws std::bad_alloc, and then has changed nothing.
  void insert(Entry entry, IndexArena& arena);
  void erase(Entry* entry) noexcept;
  // Undoes an erase, once later inserts have been undone. There is always room for that, provided
  // that shrink_if_sparse() has not been called in between.
  void restore(Entry entry) noexcept;
  void shrink_if_sparse(IndexArena& arena) noexcept {
    if (size_ < homes_ / 3) shrink(arena);
  }
  // Replaces the contents. `sorted` is in order of tags, and may have empty cells.
  void assign(std::span<const Entry> sorted, std::uint32_t count, double load, IndexArena& arena);
  void clear(IndexArena& arena) noexcept;

  static constexpr double kMaxLoad = 0.86;
  static constexpr double kLoadAfterGrowth = kMaxLoad / 1.25;

 private:
  // seek() looks at this many cells at a time, so as many empty ones follow the table.
  static constexpr std::size_t kSeekCells = kCacheLine / sizeof(Entry);

  [[nodiscard]] std::uint64_t home(Tag tag) const {
    return std::uint64_t{tag} * homes_ >> kTagBits;
  }

  void shrink(IndexArena& arena) noexcept;
  void rebuild(std::span<const Entry> sorted, std::uint32_t count, std::uint32_t homes,
               std::uint32_t least_overflow, IndexArena& arena);

  Relaxed<Entry*> cells_;
  Relaxed<std::uint32_t> homes_;  // cells past these take the overflow; the last stays empty
  std::uint32_t length_ = 0;
  Relaxed<std::uint32_t> size_;
};

}  // namespace dewar::storage
