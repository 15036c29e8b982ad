// A sequence of strings, with O(log n) access, insertion and removal at any index.
#pragma once

#include "storage/types/object.h"

namespace dewar::storage {

// Indexes must be in range. No change may be given a view of the list's own bytes.
class List : public Object {
 public:
  static constexpr Type kType = Type::List;

  [[nodiscard]] virtual std::size_t size() const = 0;
  [[nodiscard]] virtual std::string_view at(std::size_t index) const = 0;
  // Visits `count` elements from `first`, or the same ones last to first, until told false.
  virtual void walk(std::size_t first, std::size_t count, Order order,
                    Visitor<bool(std::string_view)> visit) const = 0;
  void for_each(TextVisitor visit) const {
    walk(0, size(), Order::Forward, [&](std::string_view element) {
      visit(element);
      return true;
    });
  }

  void push_front(std::string_view element) { insert(0, element); }
  void push_back(std::string_view element) { insert(size(), element); }
  // The index may be size().
  virtual void insert(std::size_t index, std::string_view element) = 0;
  virtual void set(std::size_t index, std::string_view element) = 0;
  virtual void erase(std::size_t first, std::size_t count) = 0;

  [[nodiscard]] Type type() const override { return kType; }
  [[nodiscard]] bool empty() const override { return size() == 0; }
};

}  // namespace dewar::storage
