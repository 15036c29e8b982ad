// A sorted set is a chain in order of score. Unless it is small, a hashed chain has the same
// entries again, to find a member's score. The two share a spilled member.
#pragma once

#include "storage/collections/collection.h"
#include "storage/types/sorted_set.h"

namespace dewar::storage {

class PartedSortedSet final : public SortedSet {
 public:
  explicit PartedSortedSet(Collection& entries) : entries_(entries) {}

  [[nodiscard]] std::size_t size() const override { return entries_.size(ChainId::Ordered); }
  [[nodiscard]] std::optional<double> score(std::string_view member) const override;
  [[nodiscard]] std::optional<std::size_t> rank(std::string_view member) const override;
  [[nodiscard]] std::size_t count_below(double score, bool or_equal) const override;
  [[nodiscard]] std::size_t count_below(std::string_view member, bool or_equal) const override;
  void walk(std::size_t first, std::size_t count, Order order, ScoredVisitor visit) const override;
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   ScoredVisitor visit) const override;
  std::optional<double> set(std::string_view member, double score) override;
  bool erase(std::string_view member) override;
  void erase_ranks(std::size_t first, std::size_t count) override;

 private:
  [[nodiscard]] bool is_hashed() const { return entries_.member_chain() == ChainId::Hashed; }
  // The same member in the ordered chain, for one that Collection::find() has found.
  [[nodiscard]] Cursor in_order(Cursor found, std::string_view member) const;
  void insert_in_order(std::string_view member, PartEntry entry);

  Collection& entries_;
};

}  // namespace dewar::storage
