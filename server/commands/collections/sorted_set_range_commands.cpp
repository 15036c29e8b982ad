// Sorted-set commands on a range of ranks, scores or members. Each range becomes a slice of ranks.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>

#include "proto/numbers.h"
#include "server/commands/collections/sorted_sets.h"

namespace dewar::server {
namespace {

using storage::Order;
using storage::SortedSet;

enum class RangeBy : std::uint8_t { Rank, Score, Lex };

struct RangeBound {
  enum class Kind : std::uint8_t { Included, Excluded, BeforeAll, AfterAll };
  Kind kind = Kind::Included;
  std::int64_t rank = 0;
  double score = 0;
  std::string_view member{};
};

std::optional<RangeBound> parse_score_bound(std::string_view text) {
  RangeBound bound;
  if (text.starts_with('(')) {
    bound.kind = RangeBound::Kind::Excluded;
    text.remove_prefix(1);
  }
  if (const auto score = proto::parse_double(text)) {
    bound.score = *score;
    return bound;
  }
  // A bound, unlike a score, may be empty, start with spaces, or overflow.
  const std::string terminated(text);
  char* end = nullptr;
  bound.score = std::strtod(terminated.c_str(), &end);
  if (*end != '\0' || std::isnan(bound.score)) return std::nullopt;
  return bound;
}

std::optional<RangeBound> parse_lex_bound(std::string_view text) {
  using Kind = RangeBound::Kind;
  if (text == "-") return RangeBound{.kind = Kind::BeforeAll};
  if (text == "+") return RangeBound{.kind = Kind::AfterAll};
  if (text.starts_with('[')) return RangeBound{.kind = Kind::Included, .member = text.substr(1)};
  if (text.starts_with('(')) return RangeBound{.kind = Kind::Excluded, .member = text.substr(1)};
  return std::nullopt;
}

std::optional<RangeBound> parse_range_bound(Context& c, std::size_t position, RangeBy by) {
  if (by == RangeBy::Rank) {
    const auto rank = c.integer(position);
    return rank ? std::optional(RangeBound{.rank = *rank}) : std::nullopt;
  }
  const bool scores = by == RangeBy::Score;
  const auto bound = (scores ? parse_score_bound : parse_lex_bound)(c.args[position]);
  if (!bound) {
    c.reply.error(scores ? "ERR min or max is not a float"
                         : "ERR min or max not valid string range item");
  }
  return bound;
}

class MemberRange {
 public:
  // Parses the two bounds at `position`. The first is the one at which a walk in that order starts.
  static std::optional<MemberRange> parse(Context& c, std::size_t position, RangeBy by,
                                          Order order = Order::Forward) {
    const auto start = parse_range_bound(c, position, by);
    const auto stop = start ? parse_range_bound(c, position + 1, by) : std::nullopt;
    if (!stop) return std::nullopt;
    return MemberRange(by, order, *start, *stop);
  }

  [[nodiscard]] Slice in(const SortedSet& set) const {
    const bool forward = order_ == Order::Forward;
    if (by_ == RangeBy::Rank) {
      const Slice slice = slice_between(start_.rank, stop_.rank, set.size());
      return forward ? slice : Slice{set.size() - slice.first - slice.count, slice.count};
    }
    const std::size_t first = edge(set, forward ? start_ : stop_, false);
    const std::size_t end = edge(set, forward ? stop_ : start_, true);
    return first < end ? Slice{first, end - first} : Slice{};
  }

  // A range of members is not defined where scores differ. But a replica should remove what its
  // primary does, and in a small set Redis removes the first run of members that are in the range.
  [[nodiscard]] Slice to_remove_from(const SortedSet& set) const {
    constexpr std::size_t kLargestSmallSet = 128;
    if (by_ != RangeBy::Lex || set.size() > kLargestSmallSet) return in(set);
    Slice run{};
    bool ended = false;
    bool first_is_within = false;
    bool last_is_within = false;
    std::size_t rank = 0;
    set.walk(0, set.size(), Order::Forward, [&](std::string_view member, double /*score*/) {
      const bool below_stop = precedes(member, stop_, true);
      last_is_within = !precedes(member, start_, false);
      if (rank++ == 0) first_is_within = below_stop;
      if (run.count == 0 && !last_is_within) {
        run.first = rank;
      } else if (!(ended |= !below_stop)) {
        ++run.count;
      }
    });
    return first_is_within && last_is_within ? run : Slice{};
  }

 private:
  static bool precedes(std::string_view member, const RangeBound& bound, bool upper) {
    if (bound.kind == RangeBound::Kind::BeforeAll) return false;
    const bool or_equal = upper == (bound.kind == RangeBound::Kind::Included);
    return bound.kind == RangeBound::Kind::AfterAll || member < bound.member ||
           (or_equal && member == bound.member);
  }

  MemberRange(RangeBy by, Order order, RangeBound start, RangeBound stop)
      : by_(by), order_(order), start_(start), stop_(stop) {}

  // Returns how many members come before a bound.
  [[nodiscard]] std::size_t edge(const SortedSet& set, const RangeBound& bound, bool upper) const {
    if (bound.kind == RangeBound::Kind::BeforeAll) return 0;
    if (bound.kind == RangeBound::Kind::AfterAll) return set.size();
    const bool or_equal = upper == (bound.kind == RangeBound::Kind::Included);
    return by_ == RangeBy::Score ? set.count_below(bound.score, or_equal)
                                 : set.count_below(bound.member, or_equal);
  }

  RangeBy by_;
  Order order_;
  RangeBound start_;
  RangeBound stop_;
};

template <RangeBy By>
void count_range(Context& c) {
  const auto range = MemberRange::parse(c, 2, By);
  if (!range) return;
  const auto set = c.view<SortedSet>(c.key(1));
  if (!set.refused) c.reply.integer(set ? range->in(*set).count : 0);
}

template <RangeBy By>
void remove_range(Context& c) {
  const auto range = MemberRange::parse(c, 2, By);
  if (!range) return;
  const storage::Key key = c.key(1);
  const auto set = c.edit<SortedSet>(key);
  if (set.refused) return;
  const Slice slice = set ? range->to_remove_from(*set) : Slice{};
  if (slice.count > 0) {
    set->erase_ranks(slice.first, slice.count);
    // Where scores differ, what a range of members holds depends on how the set is stored.
    if (By == RangeBy::Lex && c.replicate_instead() != nullptr) {
      c.replicate_instead({"ZREMRANGEBYRANK", key.name, std::to_string(slice.first),
                           std::to_string(slice.first + slice.count - 1)});
    }
    shrunk(c, key, *set, c.command.name);
  }
  c.reply.integer(slice.count);
}

// ZRANGE and ZRANGESTORE take `by` and `order` as options. The older commands have them built in.
struct RangeQuery {
  RangeBy by = RangeBy::Rank;
  Order order = Order::Forward;
  bool choosable = false;
  bool stores = false;
  bool with_scores = false;
  std::int64_t offset = 0;
  std::int64_t limit = -1;  // negative is none

  [[nodiscard]] std::size_t key_position() const { return stores ? 2 : 1; }

  [[nodiscard]] Slice limited(Slice slice) const {
    if (by == RangeBy::Rank) return slice;
    // As unsigned numbers, a negative offset skips everything and a negative limit keeps it all.
    const std::size_t skipped = std::min<std::size_t>(offset, slice.count);
    const std::size_t count = std::min<std::size_t>(limit, slice.count - skipped);
    return {slice.first + (order == Order::Forward ? skipped : slice.count - skipped - count),
            count};
  }
};

bool parse_range_options(Context& c, RangeQuery& query) {
  std::string_view error;
  for (std::size_t i = query.key_position() + 3; i < c.args.size() && error.empty(); ++i) {
    const bool may_choose_by = query.choosable && query.by == RangeBy::Rank;
    if (!query.stores && c.is(i, "withscores")) {
      query.with_scores = true;
    } else if (i + 2 < c.args.size() && c.is(i, "limit")) {
      const auto offset = c.integer(++i);
      const auto limit = offset ? c.integer(++i) : std::nullopt;
      if (!limit) return false;
      query.offset = *offset;
      query.limit = *limit;
    } else if (query.choosable && query.order == Order::Forward && c.is(i, "rev")) {
      query.order = Order::Backward;
    } else if (may_choose_by && c.is(i, "byscore")) {
      query.by = RangeBy::Score;
    } else if (may_choose_by && c.is(i, "bylex")) {
      query.by = RangeBy::Lex;
    } else {
      error = errors::kSyntax;
    }
  }
  if (error.empty() && query.by == RangeBy::Rank && query.limit != -1) {
    error = "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX";
  }
  if (error.empty() && query.by == RangeBy::Lex && query.with_scores) {
    error = "ERR syntax error, WITHSCORES not supported in combination with BYLEX";
  }
  if (!error.empty()) c.reply.error(error);
  return error.empty();
}

void run_range_query(Context& c, RangeQuery query) {
  if (!parse_range_options(c, query)) return;
  const auto range = MemberRange::parse(c, query.key_position() + 1, query.by, query.order);
  if (!range) return;
  const auto set = c.view<SortedSet>(c.key(query.key_position()));
  if (set.refused) return;
  const Slice slice = set ? query.limited(range->in(*set)) : Slice{};

  if (query.stores) {
    store_result<SortedSet>(c, slice.count == 0, [&](SortedSet& result) {
      set->walk(slice.first, slice.count, Order::Forward,
                [&](std::string_view member, double score) { result.set(member, score); });
    });
    if (query.by == RangeBy::Lex && c.changed_any()) c.replicate_value(c.key(1));
    return;
  }
  const ScoreLayout layout = score_layout(c, query.with_scores);
  begin_scored(c, layout, slice.count);
  if (!set) return;
  set->walk(slice.first, slice.count, query.order,
            [&](std::string_view member, double score) { write_scored(c, layout, member, score); });
}

void zrange(Context& c) { run_range_query(c, {.choosable = true}); }
void zrangestore(Context& c) { run_range_query(c, {.choosable = true, .stores = true}); }

template <RangeBy By, Order In>
void read_range(Context& c) {
  run_range_query(c, {.by = By, .order = In});
}

constexpr CommandSpec kSortedSetRangeCommands[] = {
    {"zcount", count_range<RangeBy::Score>, 4, kFastRead, kOneKey, Group::SortedSet, "2.0.0",
     "key min max", "Counts the members between two scores."},
    {"zlexcount", count_range<RangeBy::Lex>, 4, kFastRead, kOneKey, Group::SortedSet, "2.8.9",
     "key min max", "Counts the members between two strings."},
    {"zrange", zrange, -4, kReadOnly, kOneKey, Group::SortedSet, "1.2.0",
     "key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
     "Lists the members between two ranks, scores or strings."},
    {"zrangebylex", read_range<RangeBy::Lex, Order::Forward>, -4, kReadOnly, kOneKey,
     Group::SortedSet, "2.8.9", "key min max [LIMIT offset count]",
     "Lists the members between two strings."},
    {"zrangebyscore", read_range<RangeBy::Score, Order::Forward>, -4, kReadOnly, kOneKey,
     Group::SortedSet, "1.0.5", "key min max [WITHSCORES] [LIMIT offset count]",
     "Lists the members between two scores."},
    {"zrangestore", zrangestore, -5, kGrow, kTwoKeys.with(kOverwrites, kReads), Group::SortedSet,
     "6.2.0", "dst src min max [BYSCORE | BYLEX] [REV] [LIMIT offset count]",
     "Saves what ZRANGE would list."},
    {"zremrangebylex", remove_range<RangeBy::Lex>, 4, kWrite, kOneKey.with(kDeletesFrom),
     Group::SortedSet, "2.8.9", "key min max", "Takes out the members between two strings."},
    {"zremrangebyrank", remove_range<RangeBy::Rank>, 4, kWrite, kOneKey.with(kDeletesFrom),
     Group::SortedSet, "2.0.0", "key start stop", "Takes out the members between two ranks."},
    {"zremrangebyscore", remove_range<RangeBy::Score>, 4, kWrite, kOneKey.with(kDeletesFrom),
     Group::SortedSet, "1.2.0", "key min max", "Takes out the members between two scores."},
    {"zrevrange", read_range<RangeBy::Rank, Order::Backward>, -4, kReadOnly, kOneKey,
     Group::SortedSet, "1.2.0", "key start stop [WITHSCORES]",
     "Lists the members between two ranks, counted from the top."},
    {"zrevrangebylex", read_range<RangeBy::Lex, Order::Backward>, -4, kReadOnly, kOneKey,
     Group::SortedSet, "2.8.9", "key max min [LIMIT offset count]",
     "Lists the members between two strings, highest first."},
    {"zrevrangebyscore", read_range<RangeBy::Score, Order::Backward>, -4, kReadOnly, kOneKey,
     Group::SortedSet, "2.2.0", "key max min [WITHSCORES] [LIMIT offset count]",
     "Lists the members between two scores, highest first."},
};

}  // namespace

CommandFamily sorted_set_range_commands() { return kSortedSetRangeCommands; }

}  // namespace dewar::server
