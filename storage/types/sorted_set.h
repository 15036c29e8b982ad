// Members in order of score, and then of their bytes. Ranges are found as ranks, in O(log n).
#pragma once

#include <memory>
#include <optional>

#include "storage/types/object.h"
#include "storage/types/packed.h"

namespace dewar::storage {

struct Scored {
  std::string_view member;
  double score = 0;
};

using ScoredVisitor = Visitor<void(std::string_view member, double score)>;

// Ranks must be in range, and scores not NaN. Views last until the next change, and must not be
// passed to one.
class SortedSet final : public Object {
 public:
  static constexpr Type kType = Type::SortedSet;

  SortedSet();
  ~SortedSet() override;

  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::optional<double> score(std::string_view member) const;
  [[nodiscard]] std::optional<std::size_t> rank(std::string_view member) const;
  [[nodiscard]] Scored at(std::size_t rank) const;
  // The set must not be empty.
  [[nodiscard]] Scored random() const;

  // How many members score less than this, or with `or_equal`, no more.
  [[nodiscard]] std::size_t count_below(double score, bool or_equal) const;
  // The same by the members' bytes. It has a meaning only while all scores are equal.
  [[nodiscard]] std::size_t count_below(std::string_view member, bool or_equal) const;

  void for_each(ScoredVisitor visit) const { walk(0, size(), Order::Forward, visit); }
  // Visits `count` ranks from `first`, or the same ones last to first.
  void walk(std::size_t first, std::size_t count, Order order, ScoredVisitor visit) const;
  // As Hash::scan().
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   ScoredVisitor visit) const;

  // Returns the score that the member had, if it was there.
  std::optional<double> set(std::string_view member, double score);
  bool erase(std::string_view member);
  void erase_ranks(std::size_t first, std::size_t count);

  [[nodiscard]] Type type() const override { return kType; }
  [[nodiscard]] bool empty() const override { return size() == 0; }
  void snapshot(ChangeWriter& out) const override;
  [[nodiscard]] std::size_t snapshot_bytes() const override;
  [[nodiscard]] bool replay(ChangeReader& in) override;

 private:
  // docs/change-format.md
  enum Opcode : std::uint8_t { kSet = 1, kErase = 2, kEraseRanks = 3 };
  static constexpr std::size_t kMaxPacked = 128;

  class Large;

  template <class Before>
  std::size_t count_while(const Before& before) const;
  std::optional<double> set_packed(Scored scored);
  void unpack();
  bool apply(ChangeReader& in);

  Packed packed_;  // in order, with scores as the values; empty once the set is large
  std::unique_ptr<Large> large_;
  std::size_t bytes_ = 0;  // of the members
};

}  // namespace dewar::storage
