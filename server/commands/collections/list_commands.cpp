#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "server/commands/collections/collections.h"
#include "storage/types/list.h"

namespace dewar::server {
namespace {

using storage::List;
using storage::Order;

constexpr Order kHead = Order::Forward;
constexpr Order kTail = Order::Backward;

void push_element(List& list, Order end, std::string_view element) {
  end == kHead ? list.push_front(element) : list.push_back(element);
}

std::string_view push_event(Order end) { return end == kHead ? "lpush" : "rpush"; }
std::string_view pop_event(Order end) { return end == kHead ? "lpop" : "rpop"; }

void push_arguments(Context& c, const storage::Key& key, List& list, Order end) {
  for (const std::string_view element : c.args.subspan(2)) push_element(list, end, element);
  c.changed(key, Event::List, push_event(end));
  c.reply.integer(list.size());
}

template <Order End>
void list_push(Context& c) {
  const storage::Key key = c.key(1);
  if (List* list = c.edit_or_create<List>(key)) push_arguments(c, key, *list, End);
}

template <Order End>
void list_push_existing(Context& c) {
  const storage::Key key = c.key(1);
  const auto list = c.edit<List>(key);
  if (!list.refused) list ? push_arguments(c, key, *list, End) : c.reply.integer(0);
}

void write_list_elements(Context& c, const List& list, Slice slice, Order order) {
  list.walk(slice.first, slice.count, order, [&](std::string_view element) {
    c.reply.bulk(element);
    return true;
  });
}

// Without a count, the reply is a single element. With a count, it is an array.
void pop_elements(Context& c, const storage::Key& key, List& list, Order end,
                  std::optional<std::size_t> wanted) {
  const std::size_t count = std::min(wanted.value_or(1), list.size());
  if (wanted) c.reply.array(count);
  if (count == 0) return;
  const std::size_t first = end == kHead ? 0 : list.size() - count;
  write_list_elements(c, list, {first, count}, end);
  list.erase(first, count);
  shrunk(c, key, list, pop_event(end));
}

template <Order End>
void list_pop(Context& c) {
  if (c.args.size() > 3) return c.arity_error();
  std::optional<std::size_t> count;
  if (c.args.size() == 3) {
    count = c.count(2);
    if (!count) return;
  }
  const storage::Key key = c.key(1);
  const auto list = c.edit<List>(key);
  if (list.refused) return;
  if (!list) return count ? c.reply.null_array() : c.reply.null();
  pop_elements(c, key, *list, End, count);
}

void pop_first_list(Context& c, const MultiPop& pop, std::optional<std::size_t> count) {
  const auto source = find_pop_source(c, pop, List::kType);
  if (!source) return;
  c.reply.array(2);
  c.reply.bulk(source->key.name);
  pop_elements(c, source->key, c.txn().edit<List>(source->item), pop.end, count);
}

template <Order End>
void list_blocking_pop(Context& c) {
  pop_first_list(c, blocking_pop(c, End), std::nullopt);
}

void lmpop(Context& c) {
  if (const auto pop = parse_multi_pop(c, List::kType)) pop_first_list(c, *pop, pop->count);
}

void move_element(Context& c, Order from_end, Order to_end) {
  std::optional<storage::Millis> timeout;
  if (c.command.has(kBlocking)) {
    timeout = c.timeout(c.args.size() - 1);
    if (!timeout) return;
  }
  const storage::Key from = c.key(1);
  const storage::Key to = c.key(2);
  const auto source = c.edit<List>(from);
  if (source.refused) return;
  if (!source) {
    const bool waits = timeout && c.block(1, 1, List::kType, *timeout) != nullptr;
    return waits ? c.reply.null_array() : c.reply.null();
  }
  if (source->empty() || c.wrong_type(c.find(to, storage::Touch::None), List::kType)) return;

  const std::size_t index = from_end == kHead ? 0 : source->size() - 1;
  const std::string element(source->at(index));
  source->erase(index, 1);
  const bool rotates = from.name == to.name;
  const bool emptied = !rotates && source->empty();
  // The first edit ends before the second begins, so that each logged list is charged for its own
  // DRAM.
  if (!rotates) c.txn().end_command();
  List* target = rotates ? source.value : c.edit_or_create<List>(to);
  if (target == nullptr) return;
  push_element(*target, to_end, element);
  const auto side = [](Order end) { return end == kHead ? "LEFT" : "RIGHT"; };
  c.replicate_instead({"LMOVE", from.name, to.name, side(from_end), side(to_end)});
  c.changed(to, Event::List, push_event(to_end));
  c.changed(from, Event::List, pop_event(from_end));
  if (emptied) c.changed(from, Event::Generic, "del");
  c.reply.bulk(element);
}

void lmove(Context& c) {
  const auto from_end = parse_end(c, 3, List::kType);
  if (!from_end) return;
  if (const auto to_end = parse_end(c, 4, List::kType)) move_element(c, *from_end, *to_end);
}

void rpoplpush(Context& c) { move_element(c, kTail, kHead); }

void lindex(Context& c) {
  const auto list = c.view<List>(c.key(1));
  if (list.refused) return;
  if (!list) return c.reply.null();
  const auto index = c.integer(2);
  if (!index) return;
  const Slice slice = slice_between(*index, *index, list->size());
  slice.count == 0 ? c.reply.null() : c.reply.bulk(list->at(slice.first));
}

void lset(Context& c) {
  const storage::Key key = c.key(1);
  const auto list = c.edit<List>(key);
  if (list.refused) return;
  if (!list) return c.reply.error(errors::kNoSuchKey);
  const auto index = c.integer(2);
  if (!index) return;
  const Slice slice = slice_between(*index, *index, list->size());
  if (slice.count == 0) return c.reply.error("ERR index out of range");
  list->set(slice.first, c.args[3]);
  c.changed(key, Event::List, "lset");
  c.reply.ok();
}

void lrange(Context& c) {
  const auto start = c.integer(2);
  const auto stop = start ? c.integer(3) : std::nullopt;
  if (!stop) return;
  const auto list = c.view<List>(c.key(1));
  if (list.refused) return;
  const Slice slice = slice_between(*start, *stop, list ? list->size() : 0);
  c.reply.array(slice.count);
  if (list) write_list_elements(c, *list, slice, Order::Forward);
}

void ltrim(Context& c) {
  const auto start = c.integer(2);
  const auto stop = start ? c.integer(3) : std::nullopt;
  if (!stop) return;
  const storage::Key key = c.key(1);
  const auto list = c.edit<List>(key);
  if (list.refused) return;
  if (list) {
    const Slice kept = slice_between(*start, *stop, list->size());
    list->erase(0, kept.first);
    list->erase(kept.count, list->size() - kept.count);
    shrunk(c, key, *list, "ltrim");
  }
  c.reply.ok();
}

struct ListSearch {
  Order from = kHead;
  std::size_t skip = 0;    // matches to pass over
  std::size_t wanted = 1;  // 0 is all
  std::size_t reach = 0;   // elements to look at; 0 is all
};

// The indexes of an element, in the order in which the search met them.
std::vector<std::size_t> search_list(const List& list, std::string_view sought, ListSearch search) {
  const std::size_t size = list.size();
  const std::size_t reach = search.reach == 0 ? size : std::min(search.reach, size);
  std::vector<std::size_t> indexes;
  std::size_t seen = 0;
  list.walk(search.from == kHead ? 0 : size - reach, reach, search.from,
            [&](std::string_view element) {
              ++seen;
              if (element != sought) return true;
              if (search.skip > 0) {
                --search.skip;
                return true;
              }
              indexes.push_back(search.from == kHead ? seen - 1 : size - seen);
              return indexes.size() != search.wanted;
            });
  return indexes;
}

void linsert(Context& c) {
  const bool after = c.is(2, "after");
  if (!after && !c.is(2, "before")) return c.syntax_error();
  const storage::Key key = c.key(1);
  const auto list = c.edit<List>(key);
  if (list.refused) return;
  if (!list) return c.reply.integer(0);
  const std::vector<std::size_t> pivot = search_list(*list, c.args[3], {});
  if (pivot.empty()) return c.reply.integer(-1);
  list->insert(pivot[0] + (after ? 1 : 0), c.args[4]);
  c.changed(key, Event::List, "linsert");
  c.reply.integer(list->size());
}

void lrem(Context& c) {
  const auto count = c.integer(2);
  if (!count) return;
  const storage::Key key = c.key(1);
  const auto list = c.edit<List>(key);
  if (list.refused) return;
  if (!list) return c.reply.integer(0);

  const auto wanted = static_cast<std::size_t>(*count);
  const ListSearch search{*count < 0 ? kTail : kHead, 0, *count < 0 ? -wanted : wanted};
  std::vector<std::size_t> indexes = search_list(*list, c.args[3], search);
  // Erasing from the highest index down keeps the lower ones valid. Adjacent elements are erased in
  // one change.
  if (search.from == kHead) std::reverse(indexes.begin(), indexes.end());
  for (std::size_t at = 0, run = 1; at < indexes.size(); ++at, ++run) {
    if (at + 1 < indexes.size() && indexes[at + 1] + 1 == indexes[at]) continue;
    list->erase(indexes[at], std::exchange(run, 0));
  }
  if (!indexes.empty()) shrunk(c, key, *list, "lrem");
  c.reply.integer(indexes.size());
}

void lpos(Context& c) {
  ListSearch search;
  bool counted = false;
  for (std::size_t i = 3; i < c.args.size(); i += 2) {
    if (i + 1 == c.args.size()) return c.syntax_error();
    if (c.is(i, "rank")) {
      const auto rank = signed_count(c, i + 1);
      if (!rank) return;
      if (*rank == 0) {
        return c.reply.error(
            "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... "
            "or use negative to start from the end of the list");
      }
      search.from = *rank < 0 ? kTail : kHead;
      search.skip = std::abs(*rank) - 1;
    } else if (c.is(i, "count")) {
      const auto count = c.count(i + 1, "ERR COUNT can't be negative");
      if (!count) return;
      search.wanted = *count;
      counted = true;
    } else if (c.is(i, "maxlen")) {
      const auto reach = c.count(i + 1, "ERR MAXLEN can't be negative");
      if (!reach) return;
      search.reach = *reach;
    } else {
      return c.syntax_error();
    }
  }
  const auto list = c.view<List>(c.key(1));
  if (list.refused) return;
  std::vector<std::size_t> indexes;
  if (list) indexes = search_list(*list, c.args[2], search);
  if (!counted && indexes.empty()) return c.reply.null();
  if (counted) c.reply.array(indexes.size());
  for (const std::size_t index : indexes) c.reply.integer(index);
}

constexpr CommandSpec kListCommands[] = {
    {"blmove", lmove, 6, kGrow | kBlocking, kTwoKeys.with(kPops, kInserts), Group::List, "6.2.0",
     "source destination <LEFT | RIGHT> <LEFT | RIGHT> timeout",
     "LMOVE that waits for an element."},
    {"blmpop", lmpop, -5, kWrite | kBlocking, kCountedKeys<2>.with(kPops), Group::List, "7.0.0",
     "timeout numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
     "LMPOP that waits for an element."},
    {"blpop", list_blocking_pop<kHead>, -3, kWrite | kBlocking, kKeysThenTimeout.with(kPops),
     Group::List, "2.0.0", "key [key ...] timeout",
     "Takes the head of the first list that exists, or waits for one."},
    {"brpop", list_blocking_pop<kTail>, -3, kWrite | kBlocking, kKeysThenTimeout.with(kPops),
     Group::List, "2.0.0", "key [key ...] timeout",
     "Takes the tail of the first list that exists, or waits for one."},
    {"brpoplpush", rpoplpush, 4, kGrow | kBlocking, kTwoKeys.with(kPops, kInserts), Group::List,
     "2.2.0", "source destination timeout", "RPOPLPUSH that waits for an element."},
    {"lindex", lindex, 3, kReadOnly, kOneKey, Group::List, "1.0.0", "key index",
     "Reads the element at an index."},
    {"linsert", linsert, 5, kGrow, kOneKey.with(kInserts), Group::List, "2.2.0",
     "key <BEFORE | AFTER> pivot element", "Puts an element beside the first match of another."},
    {"llen", collection_size<List>, 2, kFastRead, kOneKey.with(kPeeks), Group::List, "1.0.0", "key",
     "Counts a list's elements."},
    {"lmove", lmove, 5, kGrow, kTwoKeys.with(kPops, kInserts), Group::List, "6.2.0",
     "source destination <LEFT | RIGHT> <LEFT | RIGHT>",
     "Moves an element from an end of one list to an end of another."},
    {"lmpop", lmpop, -4, kWrite, kCountedKeys<1>.with(kPops), Group::List, "7.0.0",
     "numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
     "Takes elements from an end of the first list that exists."},
    {"lpop", list_pop<kHead>, -2, kFastWrite, kOneKey.with(kPops), Group::List, "1.0.0",
     "key [count]", "Takes elements from the head of a list."},
    {"lpos", lpos, -3, kReadOnly, kOneKey, Group::List, "6.0.6",
     "key element [RANK rank] [COUNT num-matches] [MAXLEN len]",
     "Finds where an element is in a list."},
    {"lpush", list_push<kHead>, -3, kFastGrow, kOneKey.with(kInserts), Group::List, "1.0.0",
     "key element [element ...]", "Puts elements at the head of a list."},
    {"lpushx", list_push_existing<kHead>, -3, kFastGrow, kOneKey.with(kInserts), Group::List,
     "2.2.0", "key element [element ...]", "LPUSH that never creates the list."},
    {"lrange", lrange, 4, kReadOnly, kOneKey, Group::List, "1.0.0", "key start stop",
     "Reads the elements between two indexes."},
    {"lrem", lrem, 4, kWrite, kOneKey.with(kDeletesFrom), Group::List, "1.0.0", "key count element",
     "Removes matches of an element, from either end or all of them."},
    {"lset", lset, 4, kGrow, kOneKey.with(kUpdates), Group::List, "1.0.0", "key index element",
     "Replaces the element at an index."},
    {"ltrim", ltrim, 4, kWrite, kOneKey.with(kDeletesFrom), Group::List, "1.0.0", "key start stop",
     "Keeps only the elements between two indexes."},
    {"rpop", list_pop<kTail>, -2, kFastWrite, kOneKey.with(kPops), Group::List, "1.0.0",
     "key [count]", "Takes elements from the tail of a list."},
    {"rpoplpush", rpoplpush, 3, kGrow, kTwoKeys.with(kPops, kInserts), Group::List, "1.2.0",
     "source destination", "Moves the tail of one list to the head of another."},
    {"rpush", list_push<kTail>, -3, kFastGrow, kOneKey.with(kInserts), Group::List, "1.0.0",
     "key element [element ...]", "Puts elements at the tail of a list."},
    {"rpushx", list_push_existing<kTail>, -3, kFastGrow, kOneKey.with(kInserts), Group::List,
     "2.2.0", "key element [element ...]", "RPUSH that never creates the list."},
};

}  // namespace

CommandFamily list_commands() { return kListCommands; }

}  // namespace dewar::server
