// A map from short keys to values of any length, in one chain that is sorted by the keys' bytes.
#pragma once

#include "storage/collections/collection.h"

namespace dewar::storage {

// Once the transaction has failed, it is empty and ignores changes.
class SortedRows {
 public:
  // A key of up to this size is never spilled, whatever the size of a part, and its size takes one
  // byte.
  static constexpr std::size_t kMostKeyBytes = 31;

  // Where a key is, or would go. It lasts until the next change.
  struct Position {
    PartPosition part{};
    unsigned index = 0;
    Cursor match{};  // the row with just that key, if there is one
  };

  explicit SortedRows(Collection& entries) : entries_(entries) {}

  [[nodiscard]] static std::string_view key_of(PartEntry row) {
    if (row.bytes.empty()) return {};
    const std::size_t size = static_cast<std::uint8_t>(row.bytes[0]) >> 2;
    return {row.bytes.data() + 1, std::min(size, row.bytes.size() - 1)};
  }
  [[nodiscard]] std::string_view value_of(PartEntry row) const { return entries_.value_of(row); }
  // It does not read a spilled value.
  [[nodiscard]] static std::uint64_t value_bytes(PartEntry row);

  [[nodiscard]] std::uint64_t size() const { return entries_.size(ChainId::Ordered); }
  [[nodiscard]] Position find(std::string_view key) const;
  [[nodiscard]] std::uint64_t count_below(std::string_view key) const;
  // These return a row with no bytes if there is none.
  [[nodiscard]] PartEntry at(const Position& position) const { return entries_.at(position.match); }
  [[nodiscard]] PartEntry at(std::uint64_t rank) const {
    return entries_.at(entries_.seek(ChainId::Ordered, rank));
  }
  // Visits the rows from the first that is not below the key, or those below it from the last,
  // until told false. The visitor may read other rows.
  void walk(std::string_view key, Order order, Collection::EntryVisitor visit) const;

  // Adds the row, or replaces the one with that key.
  void put(Pair row);
  // The same for a key that find() has placed, and a value of at most kMostKeyBytes.
  void put(const Position& position, Pair row);
  // For a key that is greater than every other.
  void append(Pair row);
  void erase(const Position& position);
  void erase(std::uint64_t first, std::uint64_t count);

 private:
  [[nodiscard]] PartPosition part_for(std::string_view key, std::uint64_t prefix) const;
  [[nodiscard]] bool starts_by(PartPosition part, std::string_view key) const;

  Collection& entries_;
};

}  // namespace dewar::storage
