#include "server/commands/collections/collections.h"

#include <algorithm>
#include <limits>
#include <type_traits>
#include <unordered_set>
#include <vector>

#include "proto/numbers.h"
#include "server/commands/common/scan_options.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/member_hash.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"

namespace dewar::server {
namespace {

constexpr std::int64_t kLargestCount = std::numeric_limits<std::int64_t>::max();

// A negative count repeats members, so the collection's size does not bound the reply. These limits
// bound it instead.
constexpr std::size_t kMaxRepeatedPicks = std::size_t{1} << 24;
constexpr std::size_t kMaxRepeatedBytes = std::size_t{1} << 30;
constexpr std::string_view kTooManyPicks =
    "ERR value is out of range, a negative count may return at most 16777216 elements and 1 GiB";

// A set's member, a hash's field and value, or a sorted set's member and score.
template <class T>
using ElementOf = decltype(std::declval<T>().random());

template <class T>
constexpr bool kHasValues = T::kType != storage::Type::Set;

std::string_view element_name(std::string_view member) { return member; }
std::string_view element_name(storage::Pair pair) { return pair.key; }
std::string_view element_name(storage::Scored scored) { return scored.member; }

void write_element_value(proto::Writer& /*out*/, std::string_view /*member*/, bool /*as_text*/) {}
void write_element_value(proto::Writer& out, storage::Pair pair, bool /*as_text*/) {
  out.bulk(pair.value);
}
void write_element_value(proto::Writer& out, storage::Scored scored, bool as_text) {
  as_text ? out.bulk(proto::format_double(scored.score)) : out.real(scored.score);
}

// A collection that failed to load is empty until its transaction is undone.
template <class T>
bool can_pick_from(Found<const T> found) {
  return found && !found->empty();
}

// Calls `take` on `count` different elements. Every such selection is equally likely.
template <class T, class Take>
void pick_distinct(const T& collection, std::size_t count, const Take& take) {
  if (count * 8 > collection.size()) {
    std::size_t unseen = collection.size();
    return collection.for_each([&](auto... parts) {
      if (storage::random_below(unseen--) >= count) return;
      --count;
      take(ElementOf<T>{parts...});
    });
  }
  std::unordered_set<std::string_view, storage::MemberHasher> taken(count);
  while (taken.size() < count && !collection.empty()) {
    const ElementOf<T> element = collection.random();
    if (taken.insert(element_name(element)).second) take(element);
  }
}

template <class T>
void reply_with_picks(Context& c, const T& collection, std::int64_t count, bool with_values) {
  const bool nested = with_values && c.reply.resp3();
  const auto write = [&](const ElementOf<T>& element) {
    if (nested) c.reply.array(2);
    c.reply.bulk(element_name(element));
    if (with_values) write_element_value(c.reply, element, false);
  };
  const std::size_t picks = count < 0 ? -count : std::min<std::size_t>(count, collection.size());
  if (count < 0 && picks > kMaxRepeatedPicks) return c.reply.error(kTooManyPicks);

  const proto::Writer::Mark start = c.reply.mark();
  c.reply.array(with_values && !nested ? picks * 2 : picks);
  if (count >= 0) return pick_distinct(collection, picks, write);
  for (std::size_t pick = 0; pick < picks; ++pick) {
    write(collection.random());
    if (c.reply.since(start).size() > kMaxRepeatedBytes) {
      c.reply.truncate(start);
      return c.reply.error(kTooManyPicks);
    }
  }
}

}  // namespace

void shrunk(Context& c, const storage::Key& key, const storage::Object& collection,
            std::string_view event) {
  c.changed(key, event_class(collection.type()), event);
  if (collection.empty()) c.changed(key, Event::Generic, "del");
}

Slice slice_between(std::int64_t start, std::int64_t stop, std::size_t size) {
  const auto length = static_cast<std::int64_t>(size);
  start = start < 0 ? std::max<std::int64_t>(start + length, 0) : start;
  stop = stop < 0 ? stop + length : std::min(stop, length - 1);
  if (start > stop) return {};
  return {static_cast<std::size_t>(start), static_cast<std::size_t>(stop - start + 1)};
}

std::optional<std::int64_t> signed_count(Context& c, std::size_t position) {
  return c.integer_in(position, -kLargestCount, kLargestCount);
}

template <class T>
void collection_size(Context& c) {
  const auto found = c.view<T>(c.key(1));
  if (!found.refused) c.reply.integer(found ? found->size() : 0);
}

template <class T>
void erase_members(Context& c) {
  const storage::Key key = c.key(1);
  const auto found = c.edit<T>(key);
  if (found.refused) return;
  std::int64_t erased = 0;
  if (found) {
    for (const std::string_view member : c.args.subspan(2)) erased += found->erase(member);
    if (erased > 0) shrunk(c, key, *found, c.command.name);
  }
  c.reply.integer(erased);
}

template <class T>
void scan_members(Context& c) {
  const auto cursor = parse_scan_cursor(c, 2);
  if (!cursor) return;
  const auto found = c.view<T>(c.key(1));
  if (found.refused) return;
  if (!found) return begin_scan_reply(c, 0, 0);
  const auto options = parse_scan_options(
      c, 3, T::kType == storage::Type::Hash ? ScanExtra::NoValues : ScanExtra::None);
  if (!options) return;

  std::vector<ElementOf<T>> elements;
  const std::uint64_t next =
      found->scan(*cursor, options->count, [&](std::string_view name, auto... value) {
        if (options->matches(name)) elements.push_back({name, value...});
      });
  const bool with_values = kHasValues<T> && !options->no_values;
  begin_scan_reply(c, next, elements.size() * (with_values ? 2 : 1));
  for (const ElementOf<T>& element : elements) {
    c.reply.bulk(element_name(element));
    if (with_values) write_element_value(c.reply, element, true);
  }
}

template <class T>
void random_members(Context& c) {
  if (c.args.size() == 2) {
    const auto found = c.view<T>(c.key(1));
    if (found.refused) return;
    return can_pick_from(found) ? c.reply.bulk(element_name(found->random())) : c.reply.null();
  }
  const bool with_values = c.args.size() > 3;
  if (with_values && !kHasValues<T>) return c.syntax_error();
  const auto count = signed_count(c, 2);
  if (!count) return;
  if (with_values) {
    const char* option = T::kType == storage::Type::Hash ? "withvalues" : "withscores";
    if (c.args.size() > 4 || !c.is(3, option)) return c.syntax_error();
    if (std::abs(*count) > kLargestCount / 2) return c.reply.error("ERR value is out of range");
  }
  const auto found = c.view<T>(c.key(1));
  if (found.refused) return;
  can_pick_from(found) ? reply_with_picks(c, *found, *count, with_values) : c.reply.array(0);
}

template void collection_size<storage::Hash>(Context&);
template void collection_size<storage::List>(Context&);
template void collection_size<storage::Set>(Context&);
template void collection_size<storage::SortedSet>(Context&);
template void erase_members<storage::Hash>(Context&);
template void erase_members<storage::Set>(Context&);
template void erase_members<storage::SortedSet>(Context&);
template void scan_members<storage::Hash>(Context&);
template void scan_members<storage::Set>(Context&);
template void scan_members<storage::SortedSet>(Context&);
template void random_members<storage::Hash>(Context&);
template void random_members<storage::Set>(Context&);
template void random_members<storage::SortedSet>(Context&);

std::optional<storage::Order> parse_end(Context& c, std::size_t position, storage::Type type) {
  const bool list = type == storage::Type::List;
  if (position < c.args.size()) {
    if (c.is(position, list ? "left" : "min")) return storage::Order::Forward;
    if (c.is(position, list ? "right" : "max")) return storage::Order::Backward;
  }
  c.syntax_error();
  return std::nullopt;
}

MultiPop blocking_pop(const Context& c, storage::Order end) {
  return {{1, c.args.size() - 2}, end, 1, c.args.size() - 1};
}

std::optional<MultiPop> parse_multi_pop(Context& c, storage::Type type) {
  MultiPop pop;
  if (c.command.has(kBlocking)) pop.timeout_position = 1;
  const std::size_t numkeys_position = pop.timeout_position ? 2 : 1;
  const auto numkeys =
      c.integer_in(numkeys_position, 1, kLargestCount, "ERR numkeys should be greater than 0");
  if (!numkeys) return std::nullopt;
  pop.keys = {numkeys_position + 1, static_cast<std::size_t>(*numkeys)};

  std::size_t next = pop.keys.first + pop.keys.count;
  const auto end = parse_end(c, next++, type);
  if (!end) return std::nullopt;
  pop.end = *end;
  if (next + 1 < c.args.size() && c.is(next, "count")) {
    const auto count =
        c.integer_in(next + 1, 1, kLargestCount, "ERR count should be greater than 0");
    if (!count) return std::nullopt;
    pop.count = *count;
    next += 2;
  }
  if (next == c.args.size()) return pop;
  c.syntax_error();
  return std::nullopt;
}

void replicate_field(Context& c, const storage::Key& key, const storage::Hash& hash,
                     std::string_view field, FieldChange change) {
  if (c.replicate_instead() == nullptr) return;
  const std::optional<storage::Millis> deadline = hash.deadline(field);
  if (!deadline) return c.replicate_instead({"HDEL", key.name, field});
  if (change == FieldChange::Value)
    c.replicate_instead({"HSET", key.name, field, hash.get(field).value_or("")});
  if (*deadline != storage::kNoExpiry) {
    c.replicate_instead({"HPEXPIREAT", key.name, std::to_string(*deadline), "FIELDS", "1", field});
  } else if (change == FieldChange::Deadline) {
    c.replicate_instead({"HPERSIST", key.name, "FIELDS", "1", field});
  }
}

std::optional<PopSource> find_pop_source(Context& c, const MultiPop& pop, storage::Type type) {
  std::optional<storage::Millis> timeout;
  if (pop.timeout_position) {
    timeout = c.timeout(*pop.timeout_position);
    if (!timeout) return std::nullopt;
  }
  for (std::size_t i = 0; i < pop.keys.count; ++i) {
    const storage::Key key = c.key(pop.keys.first + i);
    const storage::Item item = c.find(key, storage::Touch::Write);
    if (c.wrong_type(item, type)) return std::nullopt;
    if (!item) continue;
    if (c.replicate_instead() != nullptr) {
      const bool forward = pop.end == storage::Order::Forward;
      const std::string_view list = forward ? "LPOP" : "RPOP";
      const std::string_view sorted = forward ? "ZPOPMIN" : "ZPOPMAX";
      c.replicate_instead(
          {type == storage::Type::List ? list : sorted, key.name, std::to_string(pop.count)});
    }
    return PopSource{key, item};
  }
  if (timeout) c.block(pop.keys.first, pop.keys.count, type, *timeout);
  c.reply.null_array();
  return std::nullopt;
}

}  // namespace dewar::server
