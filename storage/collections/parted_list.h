// A list is an ordered chain whose entries have only a key.
#pragma once

#include "storage/collections/collection.h"
#include "storage/types/list.h"

namespace dewar::storage {

class PartedList final : public List {
 public:
  explicit PartedList(Collection& entries) : entries_(entries) {}

  [[nodiscard]] std::size_t size() const override { return entries_.size(ChainId::Ordered); }
  [[nodiscard]] std::string_view at(std::size_t index) const override {
    return entries_.key_of(entries_.at(entries_.seek(ChainId::Ordered, index)));
  }
  void walk(std::size_t first, std::size_t count, Order order,
            Visitor<bool(std::string_view)> visit) const override {
    entries_.walk(ChainId::Ordered, first, count, order,
                  [&](PartEntry entry) { return visit(entries_.key_of(entry)); });
  }

  void insert(std::size_t index, std::string_view element) override {
    entries_.make_way_for({element, {}});
    entries_.insert(ChainId::Ordered, index, entries_.encode({element, {}}, 0));
  }
  void set(std::size_t index, std::string_view element) override {
    entries_.make_way_for({element, {}});
    const Cursor cursor = entries_.seek(ChainId::Ordered, index);
    if (!cursor) return;
    entries_.release(entries_.at(cursor));
    entries_.chains().replace(cursor, entries_.encode({element, {}}, 0));
  }
  void erase(std::size_t first, std::size_t count) override {
    entries_.release(first, count);
    entries_.chains().erase(ChainId::Ordered, first, count);
  }

 private:
  Collection& entries_;
};

}  // namespace dewar::storage
