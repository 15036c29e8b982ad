// A logged sorted set in DRAM.
#pragma once

#include <memory>
#include <optional>

#include "storage/logged/logged_object.h"
#include "storage/logged/packed.h"
#include "storage/types/sorted_set.h"

namespace dewar::storage {

class LoggedSortedSet final : public SortedSet, public LoggedObject {
 public:
  LoggedSortedSet();
  ~LoggedSortedSet() override;

  [[nodiscard]] std::size_t size() const override;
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

  [[nodiscard]] Object& value() override { return *this; }
  void snapshot(ChangeWriter& out) const override;
  [[nodiscard]] std::size_t snapshot_bytes() const override;

 private:
  static constexpr std::size_t kMaxPacked = 128;

  class Large;

  template <class Before>
  std::size_t count_while(const Before& before) const;
  std::optional<double> set_packed(Scored scored);
  void unpack();

  Packed packed_;  // in order, with scores as the values; empty once the set is large
  std::unique_ptr<Large> large_;
  std::size_t bytes_ = 0;  // of the members
};

}  // namespace dewar::storage
