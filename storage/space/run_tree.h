// Finds runs of free chunks: a static segment tree with the longest free run under each node.
// A leaf is a 64-chunk bitmap. Nothing is allocated after construction.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "storage/pool/layout.h"

namespace dewar::storage {

class RunTree {
 public:
  // All taken.
  explicit RunTree(ChunkId chunks)
      : leaves_(std::bit_ceil(chunks / kLeaf + 1)),
        free_(leaves_),
        nodes_(2 * std::size_t{leaves_}) {}

  // A copy for at least as many chunks, in which the added ones are taken.
  [[nodiscard]] RunTree extended(ChunkId chunks) const {
    RunTree tree(std::max(chunks, leaves_ * kLeaf - 1));
    for (ChunkId leaf = 0; leaf < leaves_; ++leaf) {
      tree.free_[leaf] = free_[leaf];
      tree.nodes_[tree.leaves_ + leaf] = nodes_[leaves_ + leaf];
    }
    tree.join_above(0, leaves_ - 1);
    return tree;
  }

  [[nodiscard]] ChunkId longest() const { return nodes_[1].longest; }

  // The lowest run of `count` free chunks.
  [[nodiscard]] std::optional<ChunkId> find(ChunkId count) const {
    if (count == 0 || count > longest()) return std::nullopt;
    std::size_t node = 1;
    ChunkId begin = 0;
    for (ChunkId half = leaves_ * kLeaf / 2; node < leaves_; half /= 2) {
      node *= 2;
      if (nodes_[node].longest >= count) continue;
      if (nodes_[node].suffix + nodes_[node + 1].prefix >= count)
        return begin + half - nodes_[node].suffix;
      ++node;
      begin += half;
    }
    std::uint64_t starts = free_[node - leaves_];
    for (ChunkId i = 1; i < count; ++i) starts &= starts >> 1;
    return begin + std::countr_zero(starts);
  }

  void mark(ChunkId first, ChunkId count, bool free) {
    const ChunkId last = first + count - 1;
    for (ChunkId leaf = first / kLeaf; leaf <= last / kLeaf; ++leaf) {
      std::uint64_t bits = ~std::uint64_t{0};
      if (leaf == first / kLeaf) bits &= bits << first % kLeaf;
      if (leaf == last / kLeaf) bits &= ~std::uint64_t{0} >> (kLeaf - 1 - last % kLeaf);
      free_[leaf] = free ? free_[leaf] | bits : free_[leaf] & ~bits;
      nodes_[leaves_ + leaf] = summarize(free_[leaf]);
    }
    join_above(first / kLeaf, last / kLeaf);
  }

 private:
  static constexpr ChunkId kLeaf = 64;

  void join_above(ChunkId first_leaf, ChunkId last_leaf) {
    ChunkId half = kLeaf;
    for (std::size_t low = (leaves_ + first_leaf) / 2, high = (leaves_ + last_leaf) / 2; low >= 1;
         low /= 2, high /= 2, half *= 2) {
      for (std::size_t node = low; node <= high; ++node)
        nodes_[node] = join(nodes_[2 * node], nodes_[2 * node + 1], half);
    }
  }

  struct Node {
    ChunkId prefix = 0;
    ChunkId suffix = 0;
    ChunkId longest = 0;
  };

  static Node summarize(std::uint64_t bits) {
    Node node{static_cast<ChunkId>(std::countr_one(bits)),
              static_cast<ChunkId>(std::countl_one(bits)), 0};
    while (bits != 0) {
      bits >>= std::countr_zero(bits);
      const auto run = static_cast<ChunkId>(std::countr_one(bits));
      node.longest = std::max(node.longest, run);
      bits = run == kLeaf ? 0 : bits >> run;
    }
    return node;
  }

  static Node join(const Node& left, const Node& right, ChunkId half) {
    return {left.prefix == half ? half + right.prefix : left.prefix,
            right.suffix == half ? half + left.suffix : right.suffix,
            std::max({left.longest, right.longest, left.suffix + right.prefix})};
  }

  ChunkId leaves_;
  std::vector<std::uint64_t> free_;
  std::vector<Node> nodes_;
};

}  // namespace dewar::storage
