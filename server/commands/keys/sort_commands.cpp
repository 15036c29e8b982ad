#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

#include "proto/numbers.h"
#include "server/commands/common/string_access.h"
#include "server/config/settings.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"

namespace dewar::server {
namespace sort_family {
namespace {

using storage::Item;
using storage::Key;
using storage::Type;

bool names_keys(std::string_view pattern) { return pattern.find('*') != std::string_view::npos; }

struct SortOptions {
  bool descending = false;
  bool alphabetical = false;
  bool unsorted = false;
  std::int64_t offset = 0;
  std::int64_t count = -1;
  std::optional<std::string_view> by;
  std::vector<std::string_view> gets;
  std::size_t store_at = 0;
};

template <bool kMayStore>
void find_sort_keys(Args args, KeyList& keys) {
  keys.add(1);
  std::size_t store_at = 0;
  for (std::size_t i = 2; i + 1 < args.size(); ++i) {
    if (equals_ignoring_case(args[i], "by") || equals_ignoring_case(args[i], "get")) {
      keys.whole_store |= names_keys(args[++i]);
    } else if (kMayStore && equals_ignoring_case(args[i], "store")) {
      store_at = ++i;
    }
  }
  if (store_at != 0) keys.add(store_at);
}

// The keys that a pattern names are not known in advance, so it takes the right to read any key.
// Returns false if it has replied with an error.
bool may_use_pattern(Context& c, std::string_view option) {
  if (c.permissions().allow(c.client(), c.command, c.args, /*reads_any_key=*/true)) return true;
  c.reply.error(
      fmt::format("ERR {} option of SORT denied due to insufficient ACL permissions.", option));
  return false;
}

std::optional<SortOptions> parse_options(Context& c) {
  SortOptions options;
  for (std::size_t i = 2; i < c.args.size(); ++i) {
    const std::size_t following = c.args.size() - i - 1;
    if (c.is(i, "asc") || c.is(i, "desc")) {
      options.descending = c.is(i, "desc");
    } else if (c.is(i, "alpha")) {
      options.alphabetical = true;
    } else if (c.is(i, "limit") && following >= 2) {
      const auto offset = c.integer(++i);
      const auto count = offset ? c.integer(++i) : std::nullopt;
      if (!count) return std::nullopt;
      options.offset = *offset;
      options.count = *count;
    } else if (c.is(i, "store") && following >= 1 && c.command.has(kWrite)) {
      options.store_at = ++i;
    } else if (c.is(i, "by") && following >= 1) {
      options.by = c.args[++i];
      options.unsorted |= !names_keys(*options.by);
      if (names_keys(*options.by) && !may_use_pattern(c, "BY")) return std::nullopt;
    } else if (c.is(i, "get") && following >= 1) {
      if (options.gets.empty() && !may_use_pattern(c, "GET")) return std::nullopt;
      options.gets.push_back(c.args[++i]);
    } else {
      c.syntax_error();
      return std::nullopt;
    }
  }
  return options;
}

// The values that have been read, by key. Many elements may name one large value, which must be
// copied only once.
using LargeValues = std::unordered_map<std::string, std::string_view>;

// What a pattern gives for an element: "#" is the element, "a*b" a string, "a*b->f" a hash's field.
std::optional<std::string_view> look_up(Context& c, LargeValues& large, std::string_view pattern,
                                        std::string_view element) {
  if (pattern == "#") return element;
  const std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return std::nullopt;
  const std::size_t arrow = pattern.find("->", star);
  const bool in_hash = arrow != std::string_view::npos && arrow + 2 < pattern.size();

  std::string name(in_hash ? pattern.substr(0, arrow) : pattern);
  name.replace(star, 1, element);
  const Item item = c.find(c.key_named(name));
  if (item.type != (in_hash ? Type::Hash : Type::String)) return std::nullopt;
  constexpr std::size_t kLargeBytes = 128;
  if (in_hash) {
    name = std::to_string(name.size()) + ':' + name + std::string(pattern.substr(arrow));
    if (const auto known = large.find(name); known != large.end()) return known->second;
    const auto& hash = c.txn().view<storage::Hash>(item);
    const std::optional<std::string_view> value = hash.get(pattern.substr(arrow + 2));
    c.txn().release(hash);
    if (value && value->size() >= kLargeBytes) large.emplace(name, *value);
    return value;
  }
  name.insert(0, ":");
  if (c.txn().string_size(item) < kLargeBytes) return c.txn().string(item);
  const auto [known, is_new] = large.try_emplace(name);
  if (is_new) known->second = c.txn().string(item);
  return known->second;
}

struct Row {
  std::string_view element;
  double number = 0;
  std::optional<std::string_view> text{};  // breaks ties; a missing one sorts first
  std::size_t position = 0;
};

// Positions [first, first + count) of the result.
struct SortSlice {
  std::size_t first = 0;
  std::size_t count = 0;
};

SortSlice slice_of(const SortOptions& options, std::size_t size) {
  const std::size_t first = std::min<std::size_t>(std::max<std::int64_t>(options.offset, 0), size);
  const std::size_t rest = size - first;
  return {first, options.count < 0 ? rest : std::min<std::size_t>(options.count, rest)};
}

// Reads all of a list or a sorted set. If it is not to be sorted, reads only the slice that is
// wanted.
template <class Sequence, class Visit>
void walk_wanted(const Sequence& sequence, const SortOptions& options, const Visit& visit) {
  const std::size_t size = sequence.size();
  const SortSlice slice = options.unsorted ? slice_of(options, size) : SortSlice{0, size};
  if (slice.count == 0) return;
  if (options.unsorted && options.descending) {
    sequence.walk(size - slice.first - slice.count, slice.count, storage::Order::Backward, visit);
  } else {
    sequence.walk(slice.first, slice.count, storage::Order::Forward, visit);
  }
}

std::vector<Row> read_rows(Context& c, const Item& item, const SortOptions& options) {
  std::vector<Row> rows;
  const auto add = [&](std::string_view element) {
    rows.push_back({element, 0, element, rows.size()});
    return true;
  };
  if (item.type == Type::List) {
    walk_wanted(c.txn().view<storage::List>(item), options, add);
  } else if (item.type == Type::SortedSet) {
    walk_wanted(c.txn().view<storage::SortedSet>(item), options,
                [&](std::string_view member, double /*score*/) { add(member); });
  } else if (item.type == Type::Set) {
    c.txn().view<storage::Set>(item).for_each([&](std::string_view member) { add(member); });
  }
  return rows;
}

// A weight is parsed less strictly than an argument: leading space is skipped, a NUL ends it, and
// an empty string is zero.
std::optional<double> parse_weight(std::string_view text) {
  text = text.substr(0, text.find('\0'));
  if (text.empty()) return 0;
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n\v\f\r"), text.size()));
  return proto::parse_double(text);
}

// Returns false if a weight is not a number.
bool weigh(Context& c, std::vector<Row>& rows, const SortOptions& options) {
  LargeValues large;
  for (Row& row : rows) {
    const auto weight = options.by ? look_up(c, large, *options.by, row.element) : row.element;
    if (options.alphabetical) {
      row.text = weight;
    } else if (weight) {
      const auto number = parse_weight(*weight);
      if (!number) return false;
      row.number = *number;
    }
  }
  return true;
}

// Puts the slice's rows in their places, without ordering those outside it.
void order(std::vector<Row>& rows, SortSlice slice, bool descending) {
  const auto before = [descending](const Row& a, const Row& b) {
    if (a.number != b.number) return (a.number < b.number) != descending;
    if (const auto sign = a.text <=> b.text; std::is_neq(sign))
      return std::is_lt(sign) != descending;
    return a.position < b.position;
  };
  if (slice.count == 0) return;
  const auto first = rows.begin() + slice.first;
  const auto end = first + slice.count;
  std::nth_element(rows.begin(), end, rows.end(), before);
  if (slice.first != 0) std::nth_element(rows.begin(), first, end, before);
  std::sort(first, end, before);
}

void reply_with_rows(Context& c, std::span<const Row> rows, const SortOptions& options) {
  LargeValues large;
  c.reply.array(rows.size() * options.gets.size());
  for (const Row& row : rows) {
    for (const std::string_view pattern : options.gets) {
      const auto value = look_up(c, large, pattern, row.element);
      value ? c.reply.bulk(*value) : c.reply.null();
    }
  }
}

void store_rows(Context& c, std::span<const Row> rows, const SortOptions& options) {
  const Key key = c.key(options.store_at);
  if (rows.empty()) {
    if (c.txn().erase(c.db, key)) c.changed(key, Event::Generic, "del");
    return c.reply.integer(0);
  }
  const bool existed = static_cast<bool>(c.find(key, storage::Touch::Write));
  // GET multiplies its input, so a list that cannot fit is refused before anything is evicted for
  // it.
  LargeValues large;
  std::vector<std::string_view> elements;
  std::uint64_t bytes = 0;
  for (const Row& row : rows) {
    for (const std::string_view pattern : options.gets) {
      elements.push_back(look_up(c, large, pattern, row.element).value_or(""));
      bytes += elements.back().size() + 2;
      if (bytes > c.settings().pool_size)
        return c.fail(errors::describe(storage::Status::TooLarge));
    }
  }
  c.txn().expect(bytes);
  auto& list = c.txn().create<storage::List>(c.db, key);
  for (const std::string_view element : elements) list.push_back(element);
  if (!existed) c.created(key);
  c.changed(key, Event::List, "sortstore");
  c.reply.integer(list.size());
  c.replicate_value(key);  // ties may fall in another order elsewhere
}

void sort(Context& c) {
  auto options = parse_options(c);
  if (!options) return;
  const Item item = c.find(c.key(1));
  if (item.type == Type::String || item.type == Type::Hash || item.type == Type::Stream) {
    return c.reply.error(errors::kWrongType);
  }
  // A set has no order of its own, and what is stored or given to a script must not vary.
  if (options->unsorted && item.type == Type::Set && (options->store_at != 0 || c.in_script())) {
    options->unsorted = false;
    options->alphabetical = true;
    options->by.reset();
  }
  if (options->gets.empty()) options->gets.emplace_back("#");

  std::vector<Row> rows = read_rows(c, item, *options);
  const bool sliced = options->unsorted && item.type != Type::Set;
  const SortSlice slice = sliced ? SortSlice{0, rows.size()} : slice_of(*options, rows.size());
  if (!options->unsorted) {
    if (!weigh(c, rows, *options)) {
      return c.reply.error("ERR One or more scores can't be converted into double");
    }
    order(rows, slice, options->descending);
  }
  const auto wanted = std::span<const Row>(rows).subspan(slice.first, slice.count);
  options->store_at != 0 ? store_rows(c, wanted, *options) : reply_with_rows(c, wanted, *options);
}

constexpr KeyPositions kSortKeys{1, 1, 1, find_sort_keys<true>};
constexpr KeyPositions kReadOnlySortKeys{1, 1, 1, find_sort_keys<false>};

constexpr CommandSpec kCommands[] = {
    {"sort", sort, -2, kWrite | kDenyOom | kDangerous, kSortKeys.with(kReads, kOverwrites),
     Group::Generic, "1.0.0",
     "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA] "
     "[STORE destination]",
     "Puts a list, a set or a sorted set in order, and answers with that or stores it."},
    {"sort_ro", sort, -2, kReadOnly | kDangerous, kReadOnlySortKeys, Group::Generic, "7.0.0",
     "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA]",
     "SORT without STORE."},
};

}  // namespace
}  // namespace sort_family

CommandFamily sort_commands() { return sort_family::kCommands; }

}  // namespace dewar::server
