// Unions, intersections and differences of sorted sets. A plain set takes part with scores of 1.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "server/commands/collections/sorted_sets.h"
#include "storage/types/member_hash.h"
#include "storage/types/set.h"

namespace dewar::server {
namespace {

using storage::Scored;
using storage::SortedSet;

constexpr std::size_t kEveryMember = std::numeric_limits<std::size_t>::max();

// One input of an operation. If both pointers are null, its key is missing.
struct ScoredOperand {
  const SortedSet* sorted = nullptr;
  const storage::Set* plain = nullptr;
  double weight = 1;

  [[nodiscard]] std::size_t size() const {
    return sorted != nullptr ? sorted->size() : plain != nullptr ? plain->size() : 0;
  }

  [[nodiscard]] std::optional<double> score(std::string_view member) const {
    if (sorted != nullptr) return sorted->score(member);
    return plain != nullptr && plain->contains(member) ? std::optional(1.0) : std::nullopt;
  }

  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   storage::ScoredVisitor visit) const {
    if (sorted != nullptr) return sorted->scan(cursor, count, visit);
    if (plain == nullptr) return 0;
    return plain->scan(cursor, count, [&](std::string_view member) { visit(member, 1); });
  }

  void for_each(storage::ScoredVisitor visit) const { std::ignore = scan(0, kEveryMember, visit); }
};

enum class Algebra : std::uint8_t { Union, Intersection, Difference };
enum class AlgebraOutput : std::uint8_t { Reply, Store, Count };
enum class Aggregate : std::uint8_t { Sum, Min, Max };

// Infinity times zero, and infinity less infinity, count as zero.
double zero_if_nan(double score) { return std::isnan(score) ? 0 : score; }

class Combination {
 public:
  Combination(Context& c, Algebra algebra, AlgebraOutput output)
      : c_(c), algebra_(algebra), output_(output) {}

  void run() {
    const std::size_t numkeys_position = output_ == AlgebraOutput::Store ? 2 : 1;
    if (!view_operands(numkeys_position)) return;
    for (next_ = numkeys_position + 1 + operands_.size(); next_ < c_.args.size();) {
      if (!parse_option()) return;
    }
    if (algebra_ == Algebra::Difference) {
      subtract();
    } else {
      // The inputs are sorted by size, so that an intersection walks the smallest. Redis adds
      // scores in this order too, so the sums round alike.
      std::stable_sort(operands_.begin(), operands_.end(),
                       [](const auto& a, const auto& b) { return a.size() < b.size(); });
      algebra_ == Algebra::Union ? unite() : intersect();
    }
    deliver();
  }

 private:
  bool refuse(std::string_view error) {
    c_.reply.error(error);
    return false;
  }

  bool view_operands(std::size_t position) {
    const auto numkeys = c_.integer(position);
    if (!numkeys) return false;
    if (*numkeys < 1) {
      return refuse("ERR at least 1 input key is needed for '" + std::string(c_.command.name) +
                    "' command");
    }
    if (static_cast<std::size_t>(*numkeys) >= c_.args.size() - position) {
      return refuse(errors::kSyntax);
    }
    operands_.resize(*numkeys);
    for (ScoredOperand& operand : operands_) {
      const storage::Item item = c_.find(c_.key(++position));
      if (item.type == storage::Type::Set) {
        operand.plain = &c_.txn().view<storage::Set>(item);
      } else if (c_.wrong_type(item, SortedSet::kType)) {
        return false;
      } else if (item) {
        operand.sorted = &c_.txn().view<SortedSet>(item);
      }
    }
    return true;
  }

  bool parse_option() {
    const std::size_t option = next_++;
    const std::size_t values = c_.args.size() - next_;
    const bool weighs = algebra_ != Algebra::Difference && output_ != AlgebraOutput::Count;
    if (weighs && values >= operands_.size() && c_.is(option, "weights")) {
      for (ScoredOperand& operand : operands_) {
        const auto weight = c_.real(next_++, "ERR weight value is not a float");
        if (!weight) return false;
        operand.weight = *weight;
      }
    } else if (weighs && values >= 1 && c_.is(option, "aggregate")) {
      const std::size_t how = next_++;
      counts_ = c_.is(how, "count");
      if (!c_.is(how, "sum") && !c_.is(how, "min") && !c_.is(how, "max") && !counts_)
        return refuse(errors::kSyntax);
      aggregate_ = c_.is(how, "min")   ? Aggregate::Min
                   : c_.is(how, "max") ? Aggregate::Max
                                       : Aggregate::Sum;
    } else if (output_ == AlgebraOutput::Reply && c_.is(option, "withscores")) {
      with_scores_ = true;
    } else if (output_ == AlgebraOutput::Count && values >= 1 && c_.is(option, "limit")) {
      const auto limit = c_.count(next_++, "ERR LIMIT can't be negative");
      if (!limit) return false;
      limit_ = *limit == 0 ? kEveryMember : *limit;
    } else {
      return refuse(errors::kSyntax);
    }
    return true;
  }

  [[nodiscard]] double weighted(double score, const ScoredOperand& operand) const {
    return counts_ ? operand.weight : score * operand.weight;
  }

  [[nodiscard]] double aggregated(double so_far, double score) const {
    if (aggregate_ == Aggregate::Sum) return zero_if_nan(so_far + score);
    return aggregate_ == Aggregate::Min ? std::min(so_far, score) : std::max(so_far, score);
  }

  void unite() {
    std::unordered_map<std::string_view, std::size_t, storage::MemberHasher> places(
        operands_.back().size());
    for (const ScoredOperand& operand : operands_) {
      operand.for_each([&](std::string_view member, double score) {
        score = zero_if_nan(weighted(score, operand));
        const std::size_t place = places.try_emplace(member, result_.size()).first->second;
        if (place == result_.size()) return result_.push_back({member, score});
        result_[place].score = aggregated(result_[place].score, score);
      });
    }
  }

  void intersect() {
    constexpr std::size_t kBatch = 256;
    const auto keep_if_common = [&](std::string_view member, double score) {
      score = zero_if_nan(weighted(score, operands_[0]));
      for (std::size_t i = 1; i < operands_.size(); ++i) {
        const auto other = operands_[i].score(member);
        if (!other) return;
        score = aggregated(score, weighted(*other, operands_[i]));
      }
      result_.push_back({member, score});
    };
    std::uint64_t cursor = 0;
    do {
      cursor = operands_[0].scan(cursor, std::max(limit_, kBatch), keep_if_common);
    } while (cursor != 0 && result_.size() < limit_);
  }

  void subtract() {
    operands_[0].for_each([&](std::string_view member, double score) {
      const auto has = [&](const ScoredOperand& other) { return other.score(member).has_value(); };
      if (std::none_of(operands_.begin() + 1, operands_.end(), has)) {
        result_.push_back({member, score});
      }
    });
  }

  void deliver() {
    if (output_ == AlgebraOutput::Count) return c_.reply.integer(std::min(result_.size(), limit_));
    std::sort(result_.begin(), result_.end(), [](const Scored& a, const Scored& b) {
      return a.score != b.score ? a.score < b.score : a.member < b.member;
    });
    if (output_ == AlgebraOutput::Store) {
      return store_result<SortedSet>(c_, result_.empty(), [&](SortedSet& stored) {
        for (const Scored& scored : result_) stored.set(scored.member, stored_score(scored.score));
      });
    }
    const ScoreLayout layout = score_layout(c_, with_scores_);
    begin_scored(c_, layout, result_.size());
    for (const Scored& scored : result_) write_scored(c_, layout, scored.member, scored.score);
  }

  Context& c_;
  const Algebra algebra_;
  const AlgebraOutput output_;
  std::size_t next_ = 0;  // the argument to parse
  std::vector<ScoredOperand> operands_;
  Aggregate aggregate_ = Aggregate::Sum;
  bool counts_ = false;  // AGGREGATE COUNT: every score is taken for 1
  bool with_scores_ = false;
  std::size_t limit_ = kEveryMember;
  std::vector<Scored> result_;
};

template <Algebra Operation, AlgebraOutput Output = AlgebraOutput::Reply>
void zcombine(Context& c) {
  Combination(c, Operation, Output).run();
}

void find_target_and_counted(Args args, KeyList& keys) {
  keys.add(1);
  keys.add_counted(args, 2);
}
constexpr KeyPositions kTargetAndCountedKeys =
    KeyPositions{1, 1, 1, find_target_and_counted}.counted_at(2);

constexpr CommandSpec kSortedSetAlgebraCommands[] = {
    {"zdiff", zcombine<Algebra::Difference>, -3, kReadOnly, kCountedKeys<1>, Group::SortedSet,
     "6.2.0", "numkeys key [key ...] [WITHSCORES]",
     "Lists the members that only the first sorted set has."},
    {"zdiffstore", zcombine<Algebra::Difference, AlgebraOutput::Store>, -4, kGrow,
     kTargetAndCountedKeys.with(kOverwrites, kReads), Group::SortedSet, "6.2.0",
     "destination numkeys key [key ...]", "Saves what ZDIFF would list."},
    {"zinter", zcombine<Algebra::Intersection>, -3, kReadOnly, kCountedKeys<1>, Group::SortedSet,
     "6.2.0",
     "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>] "
     "[WITHSCORES]",
     "Lists the members that every sorted set has, combining their scores."},
    {"zintercard", zcombine<Algebra::Intersection, AlgebraOutput::Count>, -3, kReadOnly,
     kCountedKeys<1>, Group::SortedSet, "7.0.0", "numkeys key [key ...] [LIMIT limit]",
     "Counts the members that every sorted set has."},
    {"zinterstore", zcombine<Algebra::Intersection, AlgebraOutput::Store>, -4, kGrow,
     kTargetAndCountedKeys.with(kOverwrites, kReads), Group::SortedSet, "2.0.0",
     "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | "
     "MAX | COUNT>]",
     "Saves what ZINTER would list."},
    {"zunion", zcombine<Algebra::Union>, -3, kReadOnly, kCountedKeys<1>, Group::SortedSet, "6.2.0",
     "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>] "
     "[WITHSCORES]",
     "Lists the members that any of the sorted sets has, combining their scores."},
    {"zunionstore", zcombine<Algebra::Union, AlgebraOutput::Store>, -4, kGrow,
     kTargetAndCountedKeys.with(kOverwrites, kReads), Group::SortedSet, "2.0.0",
     "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | "
     "MAX | COUNT>]",
     "Saves what ZUNION would list."},
};

}  // namespace

CommandFamily sorted_set_algebra_commands() { return kSortedSetAlgebraCommands; }

}  // namespace dewar::server
