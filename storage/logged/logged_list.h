// A logged list in DRAM.
#pragma once

#include "storage/logged/logged_object.h"
#include "storage/logged/rank_tree.h"
#include "storage/types/list.h"

namespace dewar::storage {

class LoggedList final : public List, public LoggedObject {
 public:
  LoggedList();
  ~LoggedList() override;

  [[nodiscard]] std::size_t size() const override { return tree_.size(); }
  [[nodiscard]] std::string_view at(std::size_t index) const override;
  void walk(std::size_t first, std::size_t count, Order order,
            Visitor<bool(std::string_view)> visit) const override;

  void insert(std::size_t index, std::string_view element) override;
  void set(std::size_t index, std::string_view element) override;
  void erase(std::size_t first, std::size_t count) override;

  [[nodiscard]] Object& value() override { return *this; }
  void snapshot(ChangeWriter& out) const override;
  [[nodiscard]] std::size_t snapshot_bytes() const override;

 private:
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

  RankTree<Leaf> tree_;
  std::size_t bytes_ = 0;
};

}  // namespace dewar::storage
