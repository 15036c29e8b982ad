// A sequence of strings, with O(log n) access, insertion and removal at any index.
#pragma once

#include "storage/types/object.h"
#include "storage/types/rank_tree.h"

namespace dewar::storage {

// Indexes must be in range. Views last until the next change, and must not be passed to one.
class List final : public Object {
 public:
  static constexpr Type kType = Type::List;

  List();
  ~List() override;

  [[nodiscard]] std::size_t size() const { return tree_.size(); }
  [[nodiscard]] std::string_view at(std::size_t index) const;
  void for_each(TextVisitor visit) const;
  // Visits `count` elements from `first`, or the same ones last to first, until told false.
  void walk(std::size_t first, std::size_t count, Order order,
            Visitor<bool(std::string_view)> visit) const;

  void push_front(std::string_view element) { insert(0, element); }
  void push_back(std::string_view element) { insert(size(), element); }
  // The index may be size().
  void insert(std::size_t index, std::string_view element);
  void set(std::size_t index, std::string_view element);
  void erase(std::size_t first, std::size_t count);

  [[nodiscard]] Type type() const override { return kType; }
  [[nodiscard]] bool empty() const override { return size() == 0; }
  void snapshot(ChangeWriter& out) const override;
  [[nodiscard]] std::size_t snapshot_bytes() const override;
  [[nodiscard]] bool replay(ChangeReader& in) override;

 private:
  // docs/change-format.md
  enum Opcode : std::uint8_t { kAppend = 1, kInsert = 2, kSet = 3, kErase = 4 };

  // A short element is a key in the Packed. A long one has an allocation of its own, whose address
  // and length are the value, so that no edit moves more than a few kilobytes.
  class Leaf : public dram::Allocated {
   public:
    static constexpr std::size_t kCapacity = 64;
    struct Key {};

    ~Leaf();
    [[nodiscard]] std::size_t size() const { return elements_.size(); }
    [[nodiscard]] static Key front() { return {}; }
    [[nodiscard]] std::string_view at(std::size_t index) const;
    void insert(std::size_t index, std::string_view element);
    // Returns the bytes that the elements held.
    std::size_t erase(std::size_t first, std::size_t count);
    void move_tail(std::size_t first, Leaf& to) { elements_.move_tail(first, to.elements_); }

   private:
    static constexpr std::size_t kMaxInline = 128;
    std::size_t release(std::size_t first, std::size_t count);

    Packed elements_;
  };

  bool apply(ChangeReader& in);

  RankTree<Leaf> tree_;
  std::size_t bytes_ = 0;
};

}  // namespace dewar::storage
