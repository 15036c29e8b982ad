// Sorted-set commands that name members or pop them.
#include <algorithm>
#include <cmath>
#include <vector>

#include "server/commands/collections/sorted_sets.h"

namespace dewar::server {
namespace {

using storage::Order;
using storage::SortedSet;

struct ZaddOptions {
  bool nx = false;
  bool xx = false;
  bool gt = false;
  bool lt = false;
  bool ch = false;
  bool incr = false;
  std::size_t first = 2;  // the position of the first score

  [[nodiscard]] bool needs_old_score() const { return nx || xx || gt || lt || incr; }
  [[nodiscard]] bool allows(std::optional<double> old, double score) const {
    if (!old) return !xx;
    return !nx && !(gt && score <= *old) && !(lt && score >= *old);
  }
};

// Returns the error, if there is one.
std::string_view parse_zadd_options(const Context& c, ZaddOptions& options) {
  const std::pair<std::string_view, bool*> flags[] = {
      {"nx", &options.nx}, {"xx", &options.xx}, {"gt", &options.gt},
      {"lt", &options.lt}, {"ch", &options.ch}, {"incr", &options.incr},
  };
  for (; options.first < c.args.size(); ++options.first) {
    const auto* flag = std::find_if(std::begin(flags), std::end(flags), [&](const auto& row) {
      return c.is(options.first, row.first);
    });
    if (flag == std::end(flags)) break;
    *flag->second = true;
  }
  const std::size_t rest = c.args.size() - options.first;
  if (rest == 0 || rest % 2 != 0) return errors::kSyntax;
  if (options.nx && options.xx) return "ERR XX and NX options at the same time are not compatible";
  if (options.nx + options.gt + options.lt > 1) {
    return "ERR GT, LT, and/or NX options at the same time are not compatible";
  }
  if (options.incr && rest > 2) return "ERR INCR option supports a single increment-element pair";
  return {};
}

void add_scored(Context& c, ZaddOptions options) {
  if (const auto error = parse_zadd_options(c, options); !error.empty())
    return c.reply.error(error);
  // Every score is checked before any is stored. The usual single one needs no allocation.
  const std::size_t pairs = (c.args.size() - options.first) / 2;
  double only = 0;
  std::vector<double> several(pairs > 1 ? pairs : 0);
  double* const scores = pairs > 1 ? several.data() : &only;
  for (std::size_t i = 0; i < pairs; ++i) {
    const auto score = c.real(options.first + 2 * i);
    if (!score) return;
    scores[i] = *score;
  }

  const storage::Key key = c.key(1);
  const auto found = options.xx ? c.edit<SortedSet>(key) : Found<SortedSet>{};
  SortedSet* set = options.xx ? found.value : c.edit_or_create<SortedSet>(key);
  if (found.refused || (set == nullptr && !options.xx)) return;

  std::int64_t added = 0;
  std::int64_t moved = 0;
  std::optional<double> last;
  for (std::size_t i = 0; set != nullptr && i < pairs; ++i) {
    const std::string_view member = c.args[options.first + 2 * i + 1];
    double score = scores[i];
    if (options.needs_old_score()) {
      const auto old = set->score(member);
      if (old && options.incr) score += *old;
      if (!options.allows(old, score)) continue;
      if (std::isnan(score)) return c.reply.error("ERR resulting score is not a number (NaN)");
    }
    const auto old = set->set(member, stored_score(score));
    added += !old;
    moved += old && *old != score;
    last = score;
  }
  if (added + moved > 0) c.changed(key, Event::SortedSet, options.incr ? "zincr" : "zadd");
  if (!options.incr) return c.reply.integer(options.ch ? added + moved : added);
  last ? c.reply.real(*last) : c.reply.null();
}

void zadd(Context& c) { add_scored(c, {}); }
void zincrby(Context& c) { add_scored(c, {.incr = true}); }

void reply_with_score(Context& c, Found<const SortedSet> set, std::string_view member) {
  const auto score = set ? set->score(member) : std::nullopt;
  score ? c.reply.real(*score) : c.reply.null();
}

void zscore(Context& c) {
  const auto set = c.view<SortedSet>(c.key(1));
  if (!set.refused) reply_with_score(c, set, c.args[2]);
}

void zmscore(Context& c) {
  const auto set = c.view<SortedSet>(c.key(1));
  if (set.refused) return;
  c.reply.array(c.args.size() - 2);
  for (const std::string_view member : c.args.subspan(2)) reply_with_score(c, set, member);
}

template <Order From>
void zrank(Context& c) {
  if (c.args.size() > 4) return c.arity_error();
  const bool with_score = c.args.size() == 4;
  if (with_score && !c.is(3, "withscore")) return c.syntax_error();
  const auto set = c.view<SortedSet>(c.key(1));
  if (set.refused) return;
  const auto rank = set ? set->rank(c.args[2]) : std::nullopt;
  if (!rank) return with_score ? c.reply.null_array() : c.reply.null();
  if (with_score) c.reply.array(2);
  c.reply.integer(From == Order::Forward ? *rank : set->size() - 1 - *rank);
  if (with_score) reply_with_score(c, set, c.args[2]);
}

// The caller has written the header, and `count` is within the size.
void pop_scored(Context& c, const storage::Key& key, SortedSet& set, Order end, std::size_t count,
                ScoreLayout layout) {
  if (count == 0) return;
  const std::size_t first = end == Order::Forward ? 0 : set.size() - count;
  set.walk(first, count, end,
           [&](std::string_view member, double score) { write_scored(c, layout, member, score); });
  set.erase_ranks(first, count);
  shrunk(c, key, set, end == Order::Forward ? "zpopmin" : "zpopmax");
}

template <Order End>
void zpop(Context& c) {
  if (c.args.size() > 3) return c.syntax_error();
  const bool counted = c.args.size() == 3;
  const auto wanted = counted ? c.count(2) : 1;
  if (!wanted) return;
  const storage::Key key = c.key(1);
  const auto set = c.edit<SortedSet>(key);
  if (set.refused) return;
  if (!set) return c.reply.array(0);
  const std::size_t count = std::min<std::size_t>(*wanted, set->size());
  const ScoreLayout layout = counted ? score_layout(c, true) : ScoreLayout::Flat;
  begin_scored(c, layout, count);
  pop_scored(c, key, *set, End, count, layout);
}

template <Order End>
void bzpop(Context& c) {
  const auto source = find_pop_source(c, blocking_pop(c, End), SortedSet::kType);
  if (!source) return;
  auto& set = c.txn().edit<SortedSet>(source->item);
  c.reply.array(3);
  c.reply.bulk(source->key.name);
  pop_scored(c, source->key, set, End, std::min<std::size_t>(1, set.size()), ScoreLayout::Flat);
}

void zmpop(Context& c) {
  const auto pop = parse_multi_pop(c, SortedSet::kType);
  const auto source = pop ? find_pop_source(c, *pop, SortedSet::kType) : std::nullopt;
  if (!source) return;
  auto& set = c.txn().edit<SortedSet>(source->item);
  const std::size_t count = std::min(pop->count, set.size());
  c.reply.array(2);
  c.reply.bulk(source->key.name);
  c.reply.array(count);
  pop_scored(c, source->key, set, pop->end, count, ScoreLayout::Pairs);
}

constexpr CommandSpec kSortedSetCommands[] = {
    {"bzmpop", zmpop, -5, kWrite | kBlocking, kCountedKeys<2>.with(kPops), Group::SortedSet,
     "7.0.0", "timeout numkeys key [key ...] <MIN | MAX> [COUNT count]",
     "ZMPOP that waits for a member."},
    {"bzpopmax", bzpop<Order::Backward>, -3, kFastWrite | kBlocking, kKeysThenTimeout.with(kPops),
     Group::SortedSet, "5.0.0", "key [key ...] timeout",
     "Takes the top member of the first sorted set that exists, or waits for one."},
    {"bzpopmin", bzpop<Order::Forward>, -3, kFastWrite | kBlocking, kKeysThenTimeout.with(kPops),
     Group::SortedSet, "5.0.0", "key [key ...] timeout",
     "Takes the bottom member of the first sorted set that exists, or waits for one."},
    {"zadd", zadd, -4, kFastGrow, kOneKey.with(kUpdates), Group::SortedSet, "1.2.0",
     "key [NX | XX] [GT | LT] [CH] [INCR] score member [score member ...]",
     "Gives members their scores, adding those that are new."},
    {"zcard", collection_size<SortedSet>, 2, kFastRead, kOneKey.with(kPeeks), Group::SortedSet,
     "1.2.0", "key", "Counts a sorted set's members."},
    {"zincrby", zincrby, 4, kFastGrow, kOneKey, Group::SortedSet, "1.2.0", "key increment member",
     "Adds to a member's score, which starts at 0."},
    {"zmpop", zmpop, -4, kWrite, kCountedKeys<1>.with(kPops), Group::SortedSet, "7.0.0",
     "numkeys key [key ...] <MIN | MAX> [COUNT count]",
     "Takes members from an end of the first sorted set that exists."},
    {"zmscore", zmscore, -3, kFastRead, kOneKey, Group::SortedSet, "6.2.0",
     "key member [member ...]", "Reads several members' scores."},
    {"zpopmax", zpop<Order::Backward>, -2, kFastWrite, kOneKey.with(kPops), Group::SortedSet,
     "5.0.0", "key [count]", "Takes the members that score highest."},
    {"zpopmin", zpop<Order::Forward>, -2, kFastWrite, kOneKey.with(kPops), Group::SortedSet,
     "5.0.0", "key [count]", "Takes the members that score lowest."},
    {"zrandmember", random_members<SortedSet>, -2, kReadOnly, kOneKey, Group::SortedSet, "6.2.0",
     "key [count [WITHSCORES]]", "Picks members at random; a negative count allows repeats."},
    {"zrank", zrank<Order::Forward>, -3, kFastRead, kOneKey, Group::SortedSet, "2.0.0",
     "key member [WITHSCORE]", "Counts the members below one."},
    {"zrem", erase_members<SortedSet>, -3, kFastWrite, kOneKey.with(kDeletesFrom), Group::SortedSet,
     "1.2.0", "key member [member ...]", "Takes members out of a sorted set."},
    {"zrevrank", zrank<Order::Backward>, -3, kFastRead, kOneKey, Group::SortedSet, "2.0.0",
     "key member [WITHSCORE]", "Counts the members above one."},
    {"zscan", scan_members<SortedSet>, -3, kReadOnly, kOneKey, Group::SortedSet, "2.8.0",
     "key cursor [MATCH pattern] [COUNT count]", "Reads a sorted set a part at a time."},
    {"zscore", zscore, 3, kFastRead, kOneKey, Group::SortedSet, "1.2.0", "key member",
     "Reads a member's score."},
};

}  // namespace

CommandFamily sorted_set_commands() { return kSortedSetCommands; }

}  // namespace dewar::server
