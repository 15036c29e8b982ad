// Commands on keys of any type, and on whole databases.
#include <limits>
#include <string>
#include <vector>

#include "proto/numbers.h"
#include "server/commands/common/scan_options.h"
#include "server/dispatch/context.h"

namespace dewar::server {
namespace key_family {
namespace {

using storage::Db;
using storage::Key;
using storage::Touch;
using storage::Type;

constexpr std::string_view kSameObject = "ERR source and destination objects are the same";

std::string_view type_name(Type type) {
  switch (type) {
    case Type::None: break;
    case Type::String: return "string";
    case Type::List: return "list";
    case Type::Set: return "set";
    case Type::SortedSet: return "zset";
    case Type::Hash: return "hash";
    case Type::Stream: return "stream";
  }
  return "none";
}

bool is_database(std::int64_t number, Db count = storage::kDatabases) {
  return number >= 0 && number < count;
}

void del(Context& c) {
  std::int64_t deleted = 0;
  for (std::size_t i = 1; i < c.args.size(); ++i) {
    const Key key = c.key(i);
    if (!c.txn().erase(c.db, key)) continue;
    c.changed(key, Event::Generic, "del");
    ++deleted;
  }
  c.reply.integer(deleted);
}

template <Touch kTouch>
void count_present(Context& c) {
  std::int64_t present = 0;
  for (std::size_t i = 1; i < c.args.size(); ++i) {
    if (c.find(c.key(i), kTouch)) ++present;
  }
  c.reply.integer(present);
}

void type(Context& c) { c.reply.simple(type_name(c.find(c.key(1), Touch::None).type)); }

template <bool kReplace>
void rename(Context& c) {
  const Key from = c.key(1);
  const Key to = c.key(2);
  if (!c.find(from, Touch::Write)) return c.reply.error(errors::kNoSuchKey);
  const bool moves = from.name != to.name && (kReplace || !c.find(to, Touch::Write));
  if (moves) {
    c.txn().move(c.db, from, c.db, to);
    c.created(to);
    c.changed(from, Event::Generic, "rename_from");
    c.changed(to, Event::Generic, "rename_to");
  }
  kReplace ? c.reply.ok() : c.reply.integer(moves ? 1 : 0);
}

// Adds args[key] in the database that args[number] names, or else in the selected one.
void add_key_in(Args args, std::size_t number, std::size_t key, KeyList& keys) {
  const std::int64_t db = proto::parse_integer(args[number]).value_or(-1);
  is_database(db) ? keys.add_in(static_cast<Db>(db), key) : keys.add(key);
}

void find_move_keys(Args args, KeyList& keys) {
  keys.add(1);
  add_key_in(args, 2, 1, keys);
}

void move(Context& c) {
  const auto target = c.database(2);
  if (!target) return;
  if (*target == c.db) return c.reply.error(kSameObject);
  const Key key = c.key(1);
  if (c.txn().find(*target, key, Touch::None) || !c.txn().move(c.db, key, *target, key)) {
    return c.reply.integer(0);
  }
  c.created(*target, key);
  c.changed(key, Event::Generic, "move_from");
  c.changed(*target, key, Event::Generic, "move_to");
  c.reply.integer(1);
}

void find_copy_keys(Args args, KeyList& keys) {
  keys.add(1);
  for (std::size_t i = args.size() - 2; i >= 3; --i) {
    if (equals_ignoring_case(args[i], "db")) return add_key_in(args, i + 1, 2, keys);
  }
  keys.add(2);
}

void copy(Context& c) {
  Db target = c.db;
  bool replace = false;
  for (std::size_t i = 3; i < c.args.size(); ++i) {
    if (c.is(i, "replace")) {
      replace = true;
    } else if (c.is(i, "db") && i + 1 < c.args.size()) {
      const auto db = c.database(++i);
      if (!db) return;
      target = *db;
    } else {
      return c.syntax_error();
    }
  }
  const Key from = c.key(1);
  const Key to = c.key(2);
  if (target == c.db && from.name == to.name) return c.reply.error(kSameObject);
  if (!c.find(from) || (!replace && c.txn().find(target, to, Touch::None))) {
    return c.reply.integer(0);
  }
  c.txn().copy(c.db, from, target, to);
  c.created(target, to);
  c.changed(target, to, Event::Generic, "copy_to");
  c.reply.integer(1);
}

void randomkey(Context& c) {
  const auto key = c.txn().random_key(c.db);
  key ? c.reply.bulk(*key) : c.reply.null();
}

void keys(Context& c) {
  constexpr std::size_t kKeysPerStep = 4096;
  const std::string_view pattern = c.args[1];
  const auto start = c.reply.mark();
  std::size_t matched = 0;
  std::uint64_t cursor = 0;
  do {
    cursor = c.txn().scan(c.db, cursor, kKeysPerStep, [&](std::string_view key, Type /*type*/) {
      if (pattern != "*" && !glob_match(pattern, key)) return;
      c.reply.bulk(key);
      ++matched;
    });
  } while (cursor != 0);
  c.reply.array_at(start, matched);
}

void scan(Context& c) {
  const auto cursor = parse_scan_cursor(c, 1);
  if (!cursor) return;
  const auto options = parse_scan_options(c, 2, ScanExtra::Type);
  if (!options) return;
  std::vector<std::string> found;
  const std::uint64_t next =
      c.txn().scan(c.db, *cursor, options->count, [&](std::string_view key, Type type) {
        if (options->type && !equals_ignoring_case(*options->type, type_name(type))) return;
        if (options->matches(key)) found.emplace_back(key);
      });
  begin_scan_reply(c, next, found.size());
  for (const std::string& key : found) c.reply.bulk(key);
}

void dbsize(Context& c) { c.reply.integer(c.txn().size(c.db)); }

void swapdb(Context& c) {
  using Limits = std::numeric_limits<std::int32_t>;
  const auto a = c.integer_in(1, Limits::min(), Limits::max(), "ERR invalid first DB index");
  if (!a) return;
  const auto b = c.integer_in(2, Limits::min(), Limits::max(), "ERR invalid second DB index");
  if (!b) return;
  const Db count = c.settings().databases;
  if (!is_database(*a, count) || !is_database(*b, count)) return c.reply.error(errors::kBadDb);
  if (*a != *b) c.swap(static_cast<Db>(*a), static_cast<Db>(*b));
  c.reply.ok();
}

// A flush never walks the keys, so SYNC and ASYNC are the same.
template <bool kEveryDatabase>
void flush(Context& c) {
  if (c.args.size() > 2 || (c.args.size() == 2 && !c.is(1, "sync") && !c.is(1, "async"))) {
    return c.syntax_error();
  }
  kEveryDatabase ? c.flush_all() : c.flush(c.db);
  c.reply.ok();
}

constexpr KeyPositions kMoveKeys{1, 1, 1, find_move_keys};
constexpr KeyPositions kCopyKeys{1, 2, 1, find_copy_keys};

constexpr CommandSpec kCommands[] = {
    {"del", del, -2, kWrite, kAllKeys.with(kRemoves), Group::Generic, "1.0.0", "key [key ...]",
     "Deletes keys."},
    {"unlink", del, -2, kWrite | kFast, kAllKeys.with(kRemoves), Group::Generic, "4.0.0",
     "key [key ...]", "The same as DEL."},
    {"exists", count_present<Touch::None>, -2, kReadOnly | kFast, kAllKeys.with(kPeeks),
     Group::Generic, "1.0.0", "key [key ...]", "Counts how many of the keys are there."},
    {"touch", count_present<Touch::Read>, -2, kReadOnly | kFast, kAllKeys.with(kPeeks),
     Group::Generic, "3.2.1", "key [key ...]",
     "Marks keys as used, which puts off their eviction."},
    {"type", type, 2, kReadOnly | kFast, kOneKey.with(kPeeks), Group::Generic, "1.0.0", "key",
     "Names the type of a key's value."},
    {"rename", rename<true>, 3, kWrite, kTwoKeys.with(kPops, kOverwrites), Group::Generic, "1.0.0",
     "key newkey", "Moves a value to another key, in place of whatever that held."},
    {"renamenx", rename<false>, 3, kWrite | kFast, kTwoKeys.with(kPops, kCreates), Group::Generic,
     "1.0.0", "key newkey", "Moves a value to another key unless that is taken."},
    {"move", move, 3, kWrite | kFast, kMoveKeys, Group::Generic, "1.0.0", "key db",
     "Moves a key to another database unless it is taken there."},
    {"copy", copy, -3, kWrite | kDenyOom, kCopyKeys.with(kReads, kOverwrites), Group::Generic,
     "6.2.0", "source destination [DB destination-db] [REPLACE]",
     "Gives another key the same value and deadline."},
    {"randomkey", randomkey, 1, kReadOnly | kScansShards, kNoKeys, Group::Generic, "1.0.0", "",
     "Picks any key of the database."},
    {"keys", keys, 2, kReadOnly | kWholeStore | kDangerous, kNoKeys, Group::Generic, "1.0.0",
     "pattern", "Lists every key that matches, while all other commands wait."},
    {"scan", scan, -2, kReadOnly | kScansShards, kNoKeys, Group::Generic, "2.8.0",
     "cursor [MATCH pattern] [COUNT count] [TYPE type]", "Lists the keys, a few at a time."},
    {"dbsize", dbsize, 1, kReadOnly | kFast | kScansShards, kNoKeys, Group::Server, "1.0.0", "",
     "Counts the keys of the database."},
    {"swapdb", swapdb, 3, kWrite | kFast | kWholeStore | kDangerous, kNoKeys, Group::Server,
     "4.0.0", "index1 index2", "Exchanges the contents of two databases."},
    {"flushdb", flush<false>, -1, kWrite | kWholeStore | kDangerous, kNoKeys, Group::Server,
     "1.0.0", "[ASYNC | SYNC]", "Empties the database."},
    {"flushall", flush<true>, -1, kWrite | kWholeStore | kDangerous, kNoKeys, Group::Server,
     "1.0.0", "[ASYNC | SYNC]", "Empties every database."},
};

}  // namespace
}  // namespace key_family

CommandFamily key_commands() { return key_family::kCommands; }

}  // namespace dewar::server
