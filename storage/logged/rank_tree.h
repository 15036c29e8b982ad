// A B+ tree that counts its elements, under lists and large sorted sets. It finds the leaf for a
// rank, or for a key, in O(log n). Callers edit that leaf themselves and then call repair().
//
// A Leaf has:
//   kCapacity, size()     between repairs it holds 1 to kCapacity - 1 elements
//   Key, front()          its first element, as far as searches need it
//   move_tail(first, to)  appends its elements from `first` on to another leaf
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>

#include "storage/base/dram.h"
#include "storage/base/visitor.h"
#include "storage/logged/packed.h"

namespace dewar::storage {

template <class Leaf>
class RankTree {
  struct Inner;
  // Each level takes many times the insertions of the last, so this is out of reach.
  static constexpr unsigned kMaxHeight = 16;

 public:
  // A position in a leaf, and the way there. It lasts until the next repair().
  struct Cursor {
    struct Step {
      Inner* node;
      std::size_t index;
    };
    Leaf* leaf;
    std::size_t offset;
    std::array<Step, kMaxHeight> path;  // from the leaf's parent up
  };

  RankTree() : root_{{}, 0, new Leaf} {}
  ~RankTree() { destroy(root_.node, height_); }
  RankTree(const RankTree&) = delete;
  RankTree& operator=(const RankTree&) = delete;

  [[nodiscard]] std::size_t size() const { return root_.count; }

  // The rank may be size(), for appending.
  [[nodiscard]] Cursor seek(std::size_t rank) const {
    Cursor cursor;
    const Child* child = &root_;
    for (unsigned level = height_; level-- > 0;) {
      auto* node = static_cast<Inner*>(child->node);
      const std::size_t index = node->locate(rank, child->count);
      cursor.path[level] = {node, index};
      child = &node->children[index];
    }
    cursor.leaf = static_cast<Leaf*>(child->node);
    cursor.offset = rank;
    return cursor;
  }

  // The start of the last leaf whose first element satisfies `before`, or else of the first leaf.
  template <class Before>
  [[nodiscard]] Cursor search(const Before& before) const {
    Cursor cursor;
    void* next = root_.node;
    for (unsigned level = height_; level-- > 0;) {
      auto* node = static_cast<Inner*>(next);
      const std::size_t index = count_leading(
          node->size() - 1, [&](std::size_t at) { return before(node->children[at + 1].front); });
      cursor.path[level] = {node, index};
      next = node->children[index].node;
    }
    // One wait for the whole leaf, not one for each step of the search within it.
    for (std::size_t at = 0; at < sizeof(Leaf); at += 64) {
      __builtin_prefetch(static_cast<char*>(next) + at);
    }
    cursor.leaf = static_cast<Leaf*>(next);
    cursor.offset = 0;
    return cursor;
  }

  [[nodiscard]] std::size_t rank(const Cursor& cursor) const {
    std::size_t before = cursor.offset;
    for (unsigned level = 0; level < height_; ++level) {
      const auto& step = cursor.path[level];
      for (std::size_t at = 0; at < step.index; ++at) before += step.node->children[at].count;
    }
    return before;
  }

  // Calls visit(leaf, offset) for `count` ranks from `first`, until it returns false.
  template <class Visit>
  void walk(std::size_t first, std::size_t count, Order order, const Visit& visit) const {
    const bool forward = order == Order::Forward;
    while (count > 0) {
      const Cursor at = seek(forward ? first : first + count - 1);
      const std::size_t run =
          std::min(count, forward ? at.leaf->size() - at.offset : at.offset + 1);
      for (std::size_t step = 0; step < run; ++step) {
        if (!visit(*at.leaf, forward ? at.offset + step : at.offset - step)) return;
      }
      if (forward) first += run;
      count -= run;
    }
  }

  // Calls remove(leaf, offset, count) on each leaf that holds some of these ranks.
  template <class Remove>
  void erase(std::size_t first, std::size_t count, const Remove& remove) {
    while (count > 0) {
      const Cursor at = seek(first);
      const std::size_t run = std::min(count, at.leaf->size() - at.offset);
      remove(*at.leaf, at.offset, run);
      repair(at);
      count -= run;
    }
  }

  // After one insertion at the cursor, or any removals from its leaf.
  void repair(const Cursor& cursor) {
    const std::size_t growth = cursor.leaf->size() - link(cursor, 0).count;  // modulo 2^64
    for (unsigned level = 0; level <= height_; ++level) link(cursor, level).count += growth;

    const unsigned height = height_;
    mend<Leaf>(cursor, 0, cursor.offset, growth == 1);
    for (unsigned level = 1; level <= height; ++level) {
      mend<Inner>(cursor, level, cursor.path[level - 1].index + 1, growth == 1);
    }
    while (height_ > 0 && static_cast<Inner*>(root_.node)->size() == 1) {
      const std::unique_ptr<Inner> old(static_cast<Inner*>(root_.node));
      root_ = old->children[0];
      --height_;
    }
  }

 private:
  using Key = typename Leaf::Key;

  struct Child {
    [[no_unique_address]] Key front;  // exact, since a key may point at its element
    std::size_t count;                // of the elements below
    void* node;                       // a Leaf at level 0, an Inner above
  };

  struct Inner : dram::Allocated {
    static constexpr std::size_t kCapacity = 31;

    [[nodiscard]] std::size_t size() const { return used; }
    [[nodiscard]] Key front() const { return children[0].front; }

    // The child that holds `rank`, which becomes a rank within it. Counts from the nearer end.
    std::size_t locate(std::size_t& rank, std::size_t total) const {
      std::size_t index = 0;
      if (rank < total / 2) {
        while (rank >= children[index].count) rank -= children[index++].count;
        return index;
      }
      for (index = used - 1; (total -= children[index].count) > rank;) --index;
      rank -= total;
      return index;
    }

    void insert(std::size_t index, const Child& child) {
      std::copy_backward(children.data() + index, children.data() + used,
                         children.data() + used + 1);
      children[index] = child;
      ++used;
    }

    void erase(std::size_t index) {
      std::copy(children.data() + index + 1, children.data() + used, children.data() + index);
      --used;
    }

    void move_tail(std::size_t first, Inner& to) {
      std::copy(children.data() + first, children.data() + used, to.children.data() + to.used);
      to.used += used - first;
      used = first;
    }

    std::size_t used = 0;
    std::array<Child, kCapacity> children;
  };

  static std::size_t elements(const Leaf& leaf) { return leaf.size(); }
  static std::size_t elements(const Inner& node) {
    std::size_t total = 0;
    for (std::size_t at = 0; at < node.size(); ++at) total += node.children[at].count;
    return total;
  }

  static void destroy(void* node, unsigned level) {
    if (level == 0) return delete static_cast<Leaf*>(node);
    const std::unique_ptr<Inner> inner(static_cast<Inner*>(node));
    for (std::size_t at = 0; at < inner->size(); ++at) destroy(inner->children[at].node, level - 1);
  }

  // What points at the cursor's node on that level.
  Child& link(const Cursor& cursor, unsigned level) {
    if (level == height_) return root_;
    return cursor.path[level].node->children[cursor.path[level].index];
  }

  // Splits a full node, or drops or merges a sparse one. Its parent is mended next.
  template <class Node>
  void mend(const Cursor& cursor, unsigned level, std::size_t inserted_at, bool grew) {
    Child& child = link(cursor, level);
    auto* node = static_cast<Node*>(child.node);
    if (node->size() > 0) child.front = node->front();
    if (node->size() == Node::kCapacity) return split<Node>(cursor, level, inserted_at);
    if (grew || level == height_ || node->size() > Node::kCapacity / 4) return;

    Inner& parent = *cursor.path[level].node;
    const std::size_t index = cursor.path[level].index;
    if (node->size() == 0) {
      delete node;
      parent.erase(index);
    } else if (index == 0 || !merge<Node>(parent, index - 1)) {
      if (index + 1 < parent.size()) merge<Node>(parent, index);
    }
  }

  template <class Node>
  void split(const Cursor& cursor, unsigned level, std::size_t inserted_at) {
    // Loading a snapshot only appends, and should leave nodes nearly full.
    const bool appended = inserted_at == Node::kCapacity - 1;
    const std::size_t kept = appended ? Node::kCapacity * 7 / 8 : Node::kCapacity / 2;

    std::unique_ptr<Node> right(new Node);
    Inner* parent = level == height_ ? add_root() : cursor.path[level].node;
    const std::size_t index = parent->size() == 1 ? 0 : cursor.path[level].index;
    Child& left = parent->children[index];
    static_cast<Node*>(left.node)->move_tail(kept, *right);
    const Child added{right->front(), elements(*right), right.release()};
    left.count -= added.count;
    parent->insert(index + 1, added);
  }

  Inner* add_root() {
    if (height_ == kMaxHeight) throw std::bad_alloc();
    auto* root = new Inner;
    root->insert(0, root_);
    root_.node = root;
    ++height_;
    return root;
  }

  // Joins the child at `index` and the next, if that leaves room to grow.
  template <class Node>
  static bool merge(Inner& parent, std::size_t index) {
    auto* left = static_cast<Node*>(parent.children[index].node);
    auto* right = static_cast<Node*>(parent.children[index + 1].node);
    if (left->size() + right->size() > Node::kCapacity * 3 / 4) return false;
    right->move_tail(0, *left);
    delete right;
    parent.children[index].count += parent.children[index + 1].count;
    parent.erase(index + 1);
    return true;
  }

  Child root_;
  unsigned height_ = 0;  // 0 while the root is a leaf, which may then be empty
};

}  // namespace dewar::storage
