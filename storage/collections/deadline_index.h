// The deadlines of a large hash's fields, earliest first. It is the ordered chain, which such a
// hash has no other use for. An entry has the field's tag, no key, and the deadline as its score.
// Entries with one deadline are in the order of their tags, and two may be the same.
#pragma once

#include "storage/collections/collection.h"

namespace dewar::storage {

class DeadlineIndex {
 public:
  struct Row {
    Millis deadline;
    std::uint32_t tag;
  };

  explicit DeadlineIndex(Collection& entries) : entries_(entries) {}

  [[nodiscard]] std::uint64_t size() const { return entries_.size(ChainId::Ordered); }
  [[nodiscard]] std::uint64_t count_before(Millis time) const;
  // kNoExpiry if it is empty.
  [[nodiscard]] Millis earliest() const;

  // Replaces whatever the chain holds.
  void assign(std::vector<Row> rows);
  void insert(Row row);
  void erase(Row row);
  [[nodiscard]] std::vector<Row> take_first(std::uint64_t count);

 private:
  Collection& entries_;
};

// An entry's score as a deadline. Any bytes give one that is in range.
[[nodiscard]] Millis score_as_deadline(PartEntry entry);

}  // namespace dewar::storage
