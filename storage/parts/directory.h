// The index of one large collection: where its parts are, in order, and how many entries each has.
//
// It is in DRAM only. Recovery builds it from the parts' words, as it builds the index of keys, so
// no part is read until a command needs it. The lock of its key's shard guards it.
#pragma once

#include <cmath>
#include <memory>
#include <vector>

#include "storage/base/search.h"
#include "storage/parts/part_layout.h"

namespace dewar::storage {

struct PartRef {
  SlotRef slot = SlotRef::None;
  // A tag, score or id that is no greater than any in this part, and no less than any in the part
  // before. It is read from the part when a search first needs it. A first part's means nothing.
  double fence = 0;
  std::uint32_t change = 0;  // a hint for PartEditor
  PartState state;
  bool verified : 1 = false;
  bool has_fence : 1 = false;
  bool queued : 1 = false;  // for compaction
  bool frozen : 1 = false;  // in a snapshot's copy of the directory
};
static_assert(sizeof(PartRef) == 24);

class Chain;
struct Directory;

// Neighbouring parts of a chain. Only Chain adds or removes one, or changes a part's count.
struct Block {
  static constexpr std::size_t kMostParts = 64;

  Chain* chain = nullptr;
  std::size_t number = 0;  // in the chain
  std::uint64_t entries = 0;
  std::vector<PartRef> parts;  // its capacity never shrinks, so that an undo needs no memory
};

// One part of a chain, or none. Adding or removing a part moves those after it in its block.
struct PartPosition {
  Block* block = nullptr;
  std::size_t offset = 0;

  explicit operator bool() const { return block != nullptr; }
  PartRef* operator->() const { return &block->parts[offset]; }
  PartRef& operator*() const { return block->parts[offset]; }
  bool operator==(const PartPosition&) const = default;
};

class Chain {
 public:
  Chain(Directory* directory, ChainId id) : directory_(directory), id_(id) {}
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  [[nodiscard]] Directory& directory() const { return *directory_; }
  [[nodiscard]] ChainId id() const { return id_; }
  [[nodiscard]] std::uint64_t entries() const { return entries_; }

  // For a `count` below Block::kMostParts, and a chain that has never been longer than that.
  [[nodiscard]] bool has_more_parts_than(std::size_t count) const {
    return !blocks_.empty() && blocks_[0]->parts.size() > count;
  }

  [[nodiscard]] PartPosition first() const { return first_of(0); }
  [[nodiscard]] PartPosition last() const { return last_before(blocks_.size()); }
  [[nodiscard]] PartPosition next(PartPosition at) const {
    return ++at.offset < at.block->parts.size() ? at : first_of(at.block->number + 1);
  }
  [[nodiscard]] PartPosition previous(PartPosition at) const {
    return at.offset-- > 0 ? at : last_before(at.block->number);
  }
  // The part that has this rank, which becomes an index in it. entries() is the last part's end.
  [[nodiscard]] PartPosition seek(std::uint64_t& rank) const;
  // The rank of the part's first entry.
  [[nodiscard]] std::uint64_t rank_of(PartPosition at) const;
  // The last part that satisfies `before`, which holds for a prefix of them. The first part is
  // never asked, and is the answer if no other is. The chain must not be empty.
  template <class Before>
  [[nodiscard]] PartPosition search(const Before& before) const {
    Block* block = blocks_[count_leading(blocks_.size() - 1, [&](std::size_t i) {
                     return before(first_of(i + 1));
                   })].get();
    return {block, count_leading(block->parts.size() - 1, [&](std::size_t i) {
              return before(PartPosition{block, i + 1});
            })};
  }

  // The same for `before` being "its fence is below `key`, or is `key` and it satisfies `tie`".
  // This reads far fewer lines, because it keeps the blocks' fences together and then interpolates.
  template <class Fence, class Tie>
  [[nodiscard]] PartPosition search(double key, const Fence& fence_of, const Tie& tie) const {
    return find_part(find_block(key, fence_of, tie), key, fence_of, tie);
  }

  // The steps of that, for prefetching between them.
  template <class Fence, class Tie>
  [[nodiscard]] std::size_t find_block(double key, const Fence& fence_of, const Tie& tie) const {
    std::size_t found = 0;
    // Written so that the usual comparison needs no branch, which would be mispredicted.
    for (std::size_t size = blocks_.size(); size > 1; size -= size / 2) {
      const std::size_t middle = found + size / 2;
      double fence = blocks_[middle].fence;
      if (!std::islessgreater(fence, key)) [[unlikely]] {
        if (std::isnan(fence)) fence = fence_of(first_of(middle));
        if (first_of(middle)->has_fence) blocks_[middle].fence = fence;
        if (fence == key && tie(first_of(middle))) found = middle;
      }
      found = fence < key ? middle : found;
    }
    return found;
  }
  [[nodiscard]] Block* block(std::size_t number) const { return blocks_[number].get(); }
  [[nodiscard]] PartPosition guess(std::size_t number, double key) const;
  template <class Fence, class Tie>
  [[nodiscard]] PartPosition find_part(std::size_t number, double key, const Fence& fence_of,
                                       const Tie& tie) const {
    const PartPosition near = guess(number, key);
    const std::size_t others = near.block->parts.size() - 1;
    if (others == 0) return near;
    return {near.block,
            count_leading_near(std::min(near.offset, others - 1), others, [&](std::size_t i) {
              const PartPosition at{near.block, i + 1};
              const double fence = fence_of(at);
              return fence < key || (fence == key && tie(at));
            })};
  }

  // Each change has an inverse here that cannot throw, if changes are undone last to first.
  void assign(PartPosition at, const PartRef& part) noexcept;
  // The block must have the capacity.
  void insert(PartPosition at, const PartRef& part) noexcept;
  void erase(PartPosition at) noexcept;
  // Adds a block that takes over the parts of `from`'s block from that offset on, or with no
  // `from`, a first block. If it throws, nothing has changed.
  Block* split(PartPosition from);
  // Removes a block, whose parts go to the one before.
  std::unique_ptr<Block> merge(Block* block) noexcept;
  // Puts back a block that was empty when merge() removed it.
  void restore(std::unique_ptr<Block> block) noexcept;

  // For recovery.
  void push_back(const PartRef& part);

 private:
  struct OwnedBlock : std::unique_ptr<Block> {
    mutable double fence = NAN;  // its first part's, once a search has needed that
  };

  void forget_fence(PartPosition at) noexcept {
    if (at.offset == 0) blocks_[at.block->number].fence = NAN;
  }
  [[nodiscard]] PartPosition first_of(std::size_t block) const {
    return block < blocks_.size() ? PartPosition{blocks_[block].get(), 0} : PartPosition{};
  }
  [[nodiscard]] PartPosition last_before(std::size_t block) const {
    if (block == 0) return {};
    return {blocks_[block - 1].get(), blocks_[block - 1]->parts.size() - 1};
  }
  void count(Block& block, std::uint64_t change) noexcept;
  void renumber(std::size_t from) noexcept;
  void build_sums() const noexcept;

  Directory* directory_;
  ChainId id_;
  mutable bool sums_stale_ = true;
  std::uint64_t entries_ = 0;
  std::vector<OwnedBlock> blocks_;  // none is empty between two changes
  // A Fenwick tree over the blocks' entries. It is rebuilt when it is next needed after the blocks
  // have changed, and a queue never needs it.
  mutable std::vector<std::uint64_t> sums_;
};

struct Directory {
  // The key that has it. PartStore's lock guards this too, since relocation reads it first.
  struct Owner {
    KeyHash hash{};
    std::uint32_t heap = 0;
    SlotRef head = SlotRef::None;  // none before the head is written, and after it has gone

    bool operator==(const Owner&) const = default;
  };

  [[nodiscard]] Chain& chain(ChainId id) { return chains[static_cast<unsigned>(id)]; }
  template <class Visit>
  void for_each_part(const Visit& visit) {
    for (const Chain& each : chains) {
      for (PartPosition at = each.first(); at; at = each.next(at)) visit(at);
    }
  }

  std::array<Chain, kChains> chains{
      {{this, ChainId::Ordered}, {this, ChainId::Hashed}, {this, ChainId::Spilled}}};
  Owner owner;
  std::uint64_t bytes = 0;   // of its parts' slots
  std::uint32_t change = 0;  // a hint for PartEditor
  std::shared_ptr<Directory> next_garbage;
};

}  // namespace dewar::storage
