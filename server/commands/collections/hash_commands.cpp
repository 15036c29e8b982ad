#include <cmath>
#include <string>

#include "proto/numbers.h"
#include "server/commands/collections/collections.h"
#include "storage/types/hash.h"

namespace dewar::server {
namespace {

using storage::Hash;

// Returns how many fields were new, or nothing after an error.
std::optional<std::int64_t> set_hash_fields(Context& c) {
  if (c.args.size() % 2 != 0) {
    c.arity_error();
    return std::nullopt;
  }
  const storage::Key key = c.key(1);
  Hash* hash = c.edit_or_create<Hash>(key);
  if (hash == nullptr) return std::nullopt;
  std::int64_t added = 0;
  for (std::size_t i = 2; i < c.args.size(); i += 2) added += hash->set(c.args[i], c.args[i + 1]);
  c.changed(key, Event::Hash, "hset");
  return added;
}

void hset(Context& c) {
  if (const auto added = set_hash_fields(c)) c.reply.integer(*added);
}

void hmset(Context& c) {
  if (set_hash_fields(c)) c.reply.ok();
}

void hsetnx(Context& c) {
  const storage::Key key = c.key(1);
  Hash* hash = c.edit_or_create<Hash>(key);
  if (hash == nullptr) return;
  if (hash->get(c.args[2])) return c.reply.integer(0);
  hash->set(c.args[2], c.args[3]);
  c.changed(key, Event::Hash, "hset");
  c.reply.integer(1);
}

void hincrby(Context& c) {
  const auto increment = c.integer(3);
  if (!increment) return;
  const storage::Key key = c.key(1);
  Hash* hash = c.edit_or_create<Hash>(key);
  if (hash == nullptr) return;
  const auto old = proto::parse_integer(hash->get(c.args[2]).value_or("0"));
  if (!old) return c.reply.error("ERR hash value is not an integer");
  std::int64_t sum = 0;
  if (__builtin_add_overflow(*old, *increment, &sum)) {
    return c.reply.error("ERR increment or decrement would overflow");
  }
  hash->set_keeping_deadline(c.args[2], proto::format_integer(sum));
  c.changed(key, Event::Hash, "hincrby");
  c.reply.integer(sum);
}

void hincrbyfloat(Context& c) {
  const auto increment = c.long_real(3);
  if (!increment) return;
  if (!std::isfinite(*increment)) return c.reply.error("ERR value is NaN or Infinity");
  const storage::Key key = c.key(1);
  Hash* hash = c.edit_or_create<Hash>(key);
  if (hash == nullptr) return;
  const auto old = proto::parse_long_double(hash->get(c.args[2]).value_or("0"));
  if (!old) return c.reply.error("ERR hash value is not a float");
  const long double sum = *old + *increment;
  if (!std::isfinite(sum)) return c.reply.error("ERR increment would produce NaN or Infinity");
  const std::string text = proto::format_long_double(sum);
  hash->set_keeping_deadline(c.args[2], text);
  replicate_field(c, key, *hash, c.args[2], FieldChange::Value);
  c.changed(key, Event::Hash, "hincrbyfloat");
  c.reply.bulk(text);
}

std::optional<std::string_view> field_value(Found<const Hash> hash, std::string_view field) {
  return hash ? hash->get(field) : std::nullopt;
}

void reply_with_field(Context& c, Found<const Hash> hash, std::string_view field) {
  const auto value = field_value(hash, field);
  value ? c.reply.bulk(*value) : c.reply.null();
}

void hget(Context& c) {
  const auto hash = c.view<Hash>(c.key(1));
  if (!hash.refused) reply_with_field(c, hash, c.args[2]);
}

void hmget(Context& c) {
  const auto hash = c.view<Hash>(c.key(1));
  if (hash.refused) return;
  c.reply.array(c.args.size() - 2);
  for (const std::string_view field : c.args.subspan(2)) reply_with_field(c, hash, field);
}

void hexists(Context& c) {
  const auto hash = c.view<Hash>(c.key(1));
  if (!hash.refused) c.reply.integer(field_value(hash, c.args[2]).has_value());
}

void hstrlen(Context& c) {
  const auto hash = c.view<Hash>(c.key(1));
  if (!hash.refused) c.reply.integer(field_value(hash, c.args[2]).value_or("").size());
}

template <bool Fields, bool Values>
void reply_with_hash(Context& c) {
  const auto hash = c.view<Hash>(c.key(1));
  if (hash.refused) return;
  const std::size_t size = hash ? hash->size() : 0;
  (Fields && Values) ? c.reply.map(size) : c.reply.array(size);
  if (!hash) return;
  hash->for_each([&](std::string_view field, std::string_view value) {
    if (Fields) c.reply.bulk(field);
    if (Values) c.reply.bulk(value);
  });
}

constexpr CommandSpec kHashCommands[] = {
    {"hdel", erase_members<Hash>, -3, kFastWrite, kOneKey.with(kDeletesFrom), Group::Hash, "2.0.0",
     "key field [field ...]", "Removes fields from a hash."},
    {"hexists", hexists, 3, kFastRead, kOneKey.with(kPeeks), Group::Hash, "2.0.0", "key field",
     "Says whether a hash has a field."},
    {"hget", hget, 3, kFastRead, kOneKey, Group::Hash, "2.0.0", "key field",
     "Reads one field of a hash."},
    {"hgetall", reply_with_hash<true, true>, 2, kReadOnly, kOneKey, Group::Hash, "2.0.0", "key",
     "Reads a whole hash."},
    {"hincrby", hincrby, 4, kFastGrow, kOneKey, Group::Hash, "2.0.0", "key field increment",
     "Adds an integer to a field, which starts at 0."},
    {"hincrbyfloat", hincrbyfloat, 4, kFastGrow, kOneKey, Group::Hash, "2.6.0",
     "key field increment", "Adds a decimal number to a field, which starts at 0."},
    {"hkeys", reply_with_hash<true, false>, 2, kReadOnly, kOneKey, Group::Hash, "2.0.0", "key",
     "Lists a hash's fields."},
    {"hlen", collection_size<Hash>, 2, kFastRead, kOneKey.with(kPeeks), Group::Hash, "2.0.0", "key",
     "Counts a hash's fields."},
    {"hmget", hmget, -3, kFastRead, kOneKey, Group::Hash, "2.0.0", "key field [field ...]",
     "Reads several fields of a hash."},
    {"hmset", hmset, -4, kFastGrow, kOneKey.with(kUpdates), Group::Hash, "2.0.0",
     "key field value [field value ...]", "Writes fields of a hash, and answers OK."},
    {"hrandfield", random_members<Hash>, -2, kReadOnly, kOneKey, Group::Hash, "6.2.0",
     "key [count [WITHVALUES]]", "Picks fields at random; a negative count allows repeats."},
    {"hscan", scan_members<Hash>, -3, kReadOnly, kOneKey, Group::Hash, "2.8.0",
     "key cursor [MATCH pattern] [COUNT count] [NOVALUES]", "Reads a hash a part at a time."},
    {"hset", hset, -4, kFastGrow, kOneKey.with(kUpdates), Group::Hash, "2.0.0",
     "key field value [field value ...]", "Writes fields of a hash, and counts the new ones."},
    {"hsetnx", hsetnx, 4, kFastGrow, kOneKey.with(kInserts), Group::Hash, "2.0.0",
     "key field value", "Writes a field unless the hash has it."},
    {"hstrlen", hstrlen, 3, kFastRead, kOneKey.with(kPeeks), Group::Hash, "3.2.0", "key field",
     "Counts the bytes in a field's value."},
    {"hvals", reply_with_hash<false, true>, 2, kReadOnly, kOneKey, Group::Hash, "2.0.0", "key",
     "Lists a hash's values."},
};

}  // namespace

CommandFamily hash_commands() { return kHashCommands; }

}  // namespace dewar::server
