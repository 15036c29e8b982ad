// Members in order of score, and then of their bytes. Ranges are found as ranks, in O(log n).
#pragma once

#include <optional>

#include "storage/types/member_hash.h"
#include "storage/types/object.h"

namespace dewar::storage {

struct Scored {
  std::string_view member;
  double score = 0;
};

using ScoredVisitor = Visitor<void(std::string_view member, double score)>;

// Ranks must be in range, and scores not NaN. No change may be given a view of the set's own bytes.
class SortedSet : public Object {
 public:
  static constexpr Type kType = Type::SortedSet;

  [[nodiscard]] virtual std::size_t size() const = 0;
  [[nodiscard]] virtual std::optional<double> score(std::string_view member) const = 0;
  [[nodiscard]] virtual std::optional<std::size_t> rank(std::string_view member) const = 0;
  [[nodiscard]] Scored at(std::size_t rank) const {
    Scored found;
    walk(rank, 1, Order::Forward, [&](std::string_view member, double score) {
      found = {member, score};
    });
    return found;
  }
  [[nodiscard]] Scored random() const { return empty() ? Scored() : at(random_below(size())); }

  // How many members score less than this, or with `or_equal`, no more.
  [[nodiscard]] virtual std::size_t count_below(double score, bool or_equal) const = 0;
  // The same by the members' bytes. It has a meaning only while all scores are equal.
  [[nodiscard]] virtual std::size_t count_below(std::string_view member, bool or_equal) const = 0;

  void for_each(ScoredVisitor visit) const { walk(0, size(), Order::Forward, visit); }
  // Visits `count` ranks from `first`, or the same ones last to first.
  virtual void walk(std::size_t first, std::size_t count, Order order,
                    ScoredVisitor visit) const = 0;
  // As Hash::scan().
  [[nodiscard]] virtual std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                           ScoredVisitor visit) const = 0;

  // Returns the score that the member had, if it was there.
  virtual std::optional<double> set(std::string_view member, double score) = 0;
  virtual bool erase(std::string_view member) = 0;
  virtual void erase_ranks(std::size_t first, std::size_t count) = 0;

  [[nodiscard]] Type type() const override { return kType; }
  [[nodiscard]] bool empty() const override { return size() == 0; }
};

}  // namespace dewar::storage
