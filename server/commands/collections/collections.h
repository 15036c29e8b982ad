// What the hash, set, list and sorted-set commands have in common.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "server/dispatch/context.h"
#include "storage/base/visitor.h"
#include "storage/types/hash.h"

namespace dewar::server {

inline constexpr std::uint32_t kFastRead = kReadOnly | kFast;
inline constexpr std::uint32_t kFastWrite = kWrite | kFast;
inline constexpr std::uint32_t kGrow = kWrite | kDenyOom;
inline constexpr std::uint32_t kFastGrow = kGrow | kFast;

// "numkeys key [key ...]" with numkeys at `Position`.
template <std::size_t Position>
inline constexpr KeyPositions kCountedKeys = KeyPositions{
    0, 0, 0, [](Args args, KeyList& keys) {
      keys.add_counted(args, Position);
    }}.counted_at(Position);
inline constexpr KeyPositions kKeysThenTimeout{1, -2, 1};

constexpr Event event_class(storage::Type type) {
  switch (type) {
    case storage::Type::List: return Event::List;
    case storage::Type::Set: return Event::Set;
    case storage::Type::SortedSet: return Event::SortedSet;
    case storage::Type::Hash: return Event::Hash;
    default: return Event::Generic;
  }
}

// Calls Context::changed() for a write, and again with "del" if it emptied the collection.
void shrunk(Context& c, const storage::Key& key, const storage::Object& collection,
            std::string_view event);

// The end of a *STORE command: replaces args[1] with a T that `fill` adds to, or deletes it if the
// result is empty, and replies with the size. Views of the old value stay valid while `fill` runs.
template <class T, class Fill>
void store_result(Context& c, bool empty, const Fill& fill) {
  const storage::Key key = c.key(1);
  if (empty) {
    if (c.txn().erase(c.db, key)) c.changed(key, Event::Generic, "del");
    return c.reply.integer(0);
  }
  if (!c.find(key, storage::Touch::None)) c.created(key);
  T& result = c.txn().create<T>(c.db, key);
  fill(result);
  c.changed(key, event_class(T::kType), c.command.name);
  c.reply.integer(result.size());
}

// Consecutive indexes or ranks.
struct Slice {
  std::size_t first = 0;
  std::size_t count = 0;
};

// Returns the part of a collection from `start` to `stop`, both included. A negative index counts
// from the end.
[[nodiscard]] Slice slice_between(std::int64_t start, std::int64_t stop, std::size_t size);

// Parses an integer, and refuses the lowest one, which cannot be negated.
[[nodiscard]] std::optional<std::int64_t> signed_count(Context& c, std::size_t position);

// Tells replicas what has become of a hash's field, in commands that Redis 7.4 has.
enum class FieldChange : bool { Deadline, Value };
void replicate_field(Context& c, const storage::Key& key, const storage::Hash& hash,
                     std::string_view field, FieldChange change);

// These are complete handlers, shared by Hash, Set and SortedSet.

// HLEN, SCARD, ZCARD and also LLEN.
template <class T>
void collection_size(Context& c);
// HDEL, SREM, ZREM.
template <class T>
void erase_members(Context& c);
// HSCAN, SSCAN, ZSCAN.
template <class T>
void scan_members(Context& c);
// HRANDFIELD, SRANDMEMBER, ZRANDMEMBER.
template <class T>
void random_members(Context& c);

// The rest are for popping from a List or a SortedSet. Order::Forward takes from the head, or the
// lowest scores.

[[nodiscard]] std::optional<storage::Order> parse_end(Context& c, std::size_t position,
                                                      storage::Type type);

// A pop from the first of several keys that exists.
struct MultiPop {
  Slice keys;  // positions in the arguments
  storage::Order end = storage::Order::Forward;
  std::size_t count = 1;
  std::optional<std::size_t> timeout_position;  // if it blocks
};

// BLPOP's form: "key [key ...] timeout".
[[nodiscard]] MultiPop blocking_pop(const Context& c, storage::Order end);
// LMPOP's form: "[timeout] numkeys key [key ...] end [COUNT count]".
[[nodiscard]] std::optional<MultiPop> parse_multi_pop(Context& c, storage::Type type);

struct PopSource {
  storage::Key key;
  storage::Item item;
};
// Returns nothing if it has already replied, or has blocked the client.
[[nodiscard]] std::optional<PopSource> find_pop_source(Context& c, const MultiPop& pop,
                                                       storage::Type type);

}  // namespace dewar::server
