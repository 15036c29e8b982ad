#include <cmath>
#include <limits>
#include <string>

#include "proto/numbers.h"
#include "server/commands/common/string_access.h"
#include "server/commands/strings/string_shortcuts.h"
#include "server/commands/strings/value_condition.h"

namespace dewar::server {
namespace string_family {
namespace {

using storage::Item;
using storage::Key;
using storage::kNoExpiry;
using storage::Millis;
using storage::Touch;
using storage::Type;

// No valid number is longer than this, so a large value is refused without being read.
constexpr std::size_t kMaxNumberBytes = 5 * 1024 - 1;

// Replies with the item's value, null or WRONGTYPE. Returns false after WRONGTYPE.
bool reply_with_value(Context& c, const Item& item) {
  if (item.type == Type::String) [[likely]] {
    c.txn().read(item, 0, c.reply.bulk_space(c.txn().string_size(item)));
    return true;
  }
  if (!item) c.reply.null();
  return !c.wrong_type(item, Type::String);
}

// The options of SET, MSETEX and GETEX.
struct SetOptions {
  enum class For : std::uint8_t { Set, MultiSet, Get };

  std::string_view condition;  // the option that states one; only it may be repeated
  bool if_absent = false;
  bool if_present = false;
  std::optional<ValueCondition> if_value;
  bool get = false;
  std::string_view lifetime;  // the option that sets the deadline; only it may be repeated
  std::size_t deadline_at = 0;
  TimeUnit unit;
  std::optional<Millis> deadline;  // GETEX parses it later, if it needs it

  [[nodiscard]] bool keeps_ttl() const { return deadline_at == 0 && !lifetime.empty(); }
  [[nodiscard]] bool allows(bool present) const { return present ? !if_absent : !if_present; }
};

std::optional<TimeUnit> deadline_option(const Context& c, std::size_t i) {
  if (c.is(i, "ex")) return kInSeconds;
  if (c.is(i, "px")) return kInMillis;
  if (c.is(i, "exat")) return kAtSecond;
  if (c.is(i, "pxat")) return kAtMilli;
  return std::nullopt;
}

std::optional<SetOptions> parse_options(Context& c, SetOptions::For command, std::size_t first) {
  const bool for_set = command == SetOptions::For::Set;
  const bool stores = command != SetOptions::For::Get;
  SetOptions options;
  for (std::size_t i = first; i < c.args.size(); ++i) {
    const bool lifetime_open = options.lifetime.empty() || c.is(i, options.lifetime);
    const bool condition_open = stores && (options.condition.empty() || c.is(i, options.condition));
    if (const auto unit = deadline_option(c, i); unit && lifetime_open && i + 1 < c.args.size()) {
      options.lifetime = c.args[i];
      options.unit = *unit;
      options.deadline_at = ++i;
    } else if (c.is(i, stores ? "keepttl" : "persist") && lifetime_open) {
      options.lifetime = c.args[i];
    } else if ((c.is(i, "nx") || c.is(i, "xx")) && condition_open) {
      options.condition = c.args[i];
      (c.is(i, "nx") ? options.if_absent : options.if_present) = true;
    } else if (for_set && c.is(i, "get")) {
      options.get = true;
    } else if (const auto test = ValueCondition::at(c, i); test && for_set && condition_open) {
      options.condition = c.args[i++];
      options.if_value = test;
    } else {
      c.syntax_error();
      return std::nullopt;
    }
  }
  if (stores && options.deadline_at != 0) {
    options.deadline = parse_deadline(c, options.deadline_at, options.unit, 1);
    if (!options.deadline) return std::nullopt;
  }
  return options;
}

void assign(Context& c, const Key& key, std::string_view value, Millis expiry = kNoExpiry) {
  put_string(c, key, value, expiry);
  c.changed(key, Event::String, "set");
}

// Conditions and relative deadlines are not for replicas to work out again.
void replicate_set(Context& c, const Key& key, std::string_view value, Millis expiry) {
  if (c.replicate_instead() == nullptr) return;
  if (expiry == kNoExpiry) return c.replicate_instead({"SET", key.name, value});
  c.replicate_instead({"SET", key.name, value, "PXAT", proto::format_integer(expiry)});
}

void assign_until(Context& c, const Key& key, std::string_view value, Millis deadline) {
  const bool lapsed = deadline < c.txn().expiry_clock();
  if (!lapsed) {
    put_string(c, key, value, deadline);
  } else if (!c.txn().erase(c.db, key)) {
    c.created(key);
  }
  lapsed ? c.replicate_instead({"DEL", key.name}) : replicate_set(c, key, value, deadline);
  // Redis announces the deadline first for MSETEX alone.
  const bool deadline_first = c.command.name == "msetex";
  if (deadline_first) c.changed(key, Event::Generic, "expire");
  c.changed(key, Event::String, "set");
  if (!deadline_first) c.changed(key, Event::Generic, "expire");
  if (lapsed) c.changed(key, Event::Expired, "expired");
}

void get(Context& c) { reply_with_value(c, c.find(c.key(1))); }

// `old` is needed only for KEEPTTL.
void assign_with(Context& c, const SetOptions& options, const Key& key, std::string_view value,
                 const Item& old) {
  if (options.deadline) return assign_until(c, key, value, *options.deadline);
  const Millis expiry = options.keeps_ttl() ? old.expiry : kNoExpiry;
  assign(c, key, value, expiry);
  replicate_set(c, key, value, expiry);
}

void set_with_options(Context& c) {
  const auto options = parse_options(c, SetOptions::For::Set, 3);
  if (!options) return;
  const Key key = c.key(1);
  Item old;
  if (options->get || options->keeps_ttl() || !options->condition.empty()) {
    old = c.find(key, options->get ? Touch::Read : Touch::Write);
  }
  std::optional<bool> allowed = options->allows(static_cast<bool>(old));
  if (options->if_value) {
    if (c.wrong_type(old, Type::String)) return;
    allowed = options->if_value->holds_for(c, old);
  }
  if (!allowed || (options->get && !reply_with_value(c, old))) return;

  if (*allowed) assign_with(c, *options, key, c.args[2], old);
  if (!options->get) *allowed ? c.reply.ok() : c.reply.null();
}

void set(Context& c) {
  if (c.args.size() > 3) return set_with_options(c);
  assign(c, c.key(1), c.args[2]);
  c.reply.ok();
}

void setnx(Context& c) {
  const Key key = c.key(1);
  const bool absent = !c.find(key, Touch::Write);
  if (absent) assign(c, key, c.args[2]);
  c.reply.integer(absent ? 1 : 0);
}

template <TimeUnit kUnit>
void setex(Context& c) {
  const auto deadline = parse_deadline(c, 2, kUnit, 1);
  if (!deadline) return;
  assign_until(c, c.key(1), c.args[3], *deadline);
  c.reply.ok();
}

void getset(Context& c) {
  const Key key = c.key(1);
  if (reply_with_value(c, c.find(key))) assign(c, key, c.args[2]);
}

void getdel(Context& c) {
  const Key key = c.key(1);
  const Item item = c.find(key);
  if (!reply_with_value(c, item) || !item) return;
  c.txn().erase(c.db, key);
  c.changed(key, Event::Generic, "del");
}

void getex(Context& c) {
  const auto options = parse_options(c, SetOptions::For::Get, 2);
  if (!options) return;
  const Key key = c.key(1);
  const Item item = c.find(key);
  if (item.type != Type::String || options->deadline_at == 0) {
    if (reply_with_value(c, item) && item.expiry != kNoExpiry && !options->lifetime.empty()) {
      c.txn().set_expiry(c.db, key, kNoExpiry);
      c.replicate_instead({"PERSIST", key.name});
      c.changed(key, Event::Generic, "persist");
    }
    return;
  }

  const auto deadline = parse_deadline(c, options->deadline_at, options->unit, 1);
  if (!deadline) return;
  reply_with_value(c, item);
  expire_key(c, key, *deadline);
}

void mget(Context& c) {
  c.reply.array(c.args.size() - 1);
  for (std::size_t i = 1; i < c.args.size(); ++i) {
    const Item item = c.find(c.key(i));
    reply_with_value(c, item.type == Type::String ? item : Item{});
  }
}

// Pairs that can never fit must fail before the first of them evicts anything.
void expect_pairs(Context& c, Args pairs) {
  std::size_t bytes = 0;
  for (const std::string_view arg : pairs) bytes += arg.size();
  c.txn().expect(bytes);
}

void assign_pairs(Context& c) {
  expect_pairs(c, c.args.subspan(1));
  for (std::size_t i = 1; i < c.args.size(); i += 2) assign(c, c.key(i), c.args[i + 1]);
}

void mset(Context& c) {
  if (c.args.size() % 2 == 0) return c.arity_error();
  assign_pairs(c);
  c.reply.ok();
}

void msetnx(Context& c) {
  if (c.args.size() % 2 == 0) return c.arity_error();
  for (std::size_t i = 1; i < c.args.size(); i += 2) {
    if (c.find(c.key(i), Touch::Write)) return c.reply.integer(0);
  }
  assign_pairs(c);
  c.reply.integer(1);
}

// The position after MSETEX's pairs, or 0 if it does not have as many as it says.
std::size_t end_of_counted_pairs(Args args) {
  const auto pairs = static_cast<std::size_t>(proto::parse_integer(args[1]).value_or(0));
  return pairs >= 1 && pairs <= (args.size() - 2) / 2 ? 2 + 2 * pairs : 0;
}

void find_msetex_keys(Args args, KeyList& keys) {
  const std::size_t end = end_of_counted_pairs(args);
  for (std::size_t i = 2; i < end; i += 2) keys.add(i);
}

void msetex(Context& c) {
  if (!c.integer_in(1, 1, INT32_MAX, "ERR invalid numkeys value")) return;
  const std::size_t end = end_of_counted_pairs(c.args);
  if (end == 0) return c.reply.error("ERR wrong number of key-value pairs");
  const auto options = parse_options(c, SetOptions::For::MultiSet, end);
  if (!options) return;
  for (std::size_t i = 2; i < end && !options->condition.empty(); i += 2) {
    const bool present = static_cast<bool>(c.find(c.key(i), Touch::Write));
    if (!options->allows(present)) return c.reply.integer(0);
  }
  expect_pairs(c, c.args.subspan(2, end - 2));
  for (std::size_t i = 2; i < end; i += 2) {
    const Key key = c.key(i);
    const Item old = options->keeps_ttl() ? c.find(key, Touch::Write) : Item{};
    assign_with(c, *options, key, c.args[i + 1], old);
  }
  c.reply.integer(1);
}

// Writes the last argument into the item at `offset`, and answers with the new length.
void splice(Context& c, const Item& item, std::uint64_t offset, std::string_view event) {
  const Key key = c.key(1);
  const std::string_view bytes = c.args.back();
  const std::uint64_t end = offset + bytes.size();
  if (end > max_string_bytes(c)) {
    return c.reply.error("ERR string exceeds maximum allowed size (proto-max-bulk-len)");
  }
  const std::uint64_t length = std::max<std::uint64_t>(end, string_length(c, item));
  if (!item && offset == 0) {
    c.txn().put(c.db, key, bytes);
  } else if (!bytes.empty()) {
    c.txn().write_at(c.db, key, offset, bytes);
  }
  if (!item) c.created(key);
  c.changed(key, Event::String, event);
  c.reply.integer(length);
}

void append(Context& c) {
  const Item item = c.find(c.key(1), Touch::Write);
  if (!c.wrong_type(item, Type::String)) splice(c, item, string_length(c, item), "append");
}

void setrange(Context& c) {
  const auto offset = c.integer(2);
  if (!offset) return;
  if (*offset < 0) return c.reply.error("ERR offset is out of range");
  const Item item = c.find(c.key(1), Touch::Write);
  if (c.wrong_type(item, Type::String)) return;
  if (c.args[3].empty()) return c.reply.integer(string_length(c, item));
  splice(c, item, *offset, "setrange");
}

void getrange(Context& c) {
  const auto first = c.integer(2);
  if (!first) return;
  const auto last = c.integer(3);
  if (!last) return;
  const Item item = c.find(c.key(1));
  if (c.wrong_type(item, Type::String)) return;
  const Extent asked{*first, *last};
  const Extent range = asked.within(string_length(c, item));
  if (asked.backwards_from_end() || range.empty()) return c.reply.bulk("");
  c.txn().read(item, range.first, c.reply.bulk_space(range.last - range.first + 1));
}

void length(Context& c) {
  const Item item = c.find(c.key(1));
  if (!c.wrong_type(item, Type::String)) c.reply.integer(string_length(c, item));
}

// A missing key counts as zero.
std::string_view number_text(Context& c, const Item& item) {
  if (!item) return "0";
  return c.txn().string_size(item) > kMaxNumberBytes ? "" : c.txn().string(item);
}

void add(Context& c, std::int64_t amount) {
  const Key key = c.key(1);
  const Item item = c.find(key, Touch::Write);
  if (c.wrong_type(item, Type::String)) return;
  const auto old = proto::parse_integer(number_text(c, item));
  if (!old) return c.reply.error(errors::kNotInteger);
  std::int64_t sum = 0;
  if (__builtin_add_overflow(*old, amount, &sum)) {
    return c.reply.error("ERR increment or decrement would overflow");
  }
  put_string(c, key, proto::format_integer(sum), item.expiry);
  c.changed(key, Event::String, "incrby");
  c.reply.integer(sum);
}

void incr(Context& c) { add(c, 1); }
void decr(Context& c) { add(c, -1); }

void incrby(Context& c) {
  if (const auto amount = c.integer(2)) add(c, *amount);
}

void decrby(Context& c) {
  const auto amount = c.integer(2);
  if (!amount) return;
  if (*amount == std::numeric_limits<std::int64_t>::min()) {
    return c.reply.error("ERR decrement would overflow");
  }
  add(c, -*amount);
}

void incrbyfloat(Context& c) {
  const Key key = c.key(1);
  const Item item = c.find(key, Touch::Write);
  if (c.wrong_type(item, Type::String)) return;
  const auto old = proto::parse_long_double(number_text(c, item));
  if (!old) return c.reply.error(errors::kNotFloat);
  const auto amount = c.long_real(2);
  if (!amount) return;
  const long double sum = *old + *amount;
  if (!std::isfinite(sum)) return c.reply.error("ERR increment would produce NaN or Infinity");
  const std::string text = proto::format_long_double(sum);
  put_string(c, key, text, item.expiry);
  c.replicate_instead({"SET", key.name, text, "KEEPTTL"});
  c.changed(key, Event::String, "incrbyfloat");
  c.reply.bulk(text);
}

// SET needs to read only if it returns the old value, or compares with it.
KeyFlags flags_of_set(Args args) {
  const auto reads = [](std::string_view option) {
    return equals_ignoring_case(option, "get") || equals_ignoring_case(option.substr(0, 2), "if");
  };
  return std::any_of(args.begin() + 3, args.end(), reads) ? kReadsAndUpdates : kOverwrites;
}

constexpr std::uint32_t kGrows = kWrite | kDenyOom;
constexpr KeyPositions kEveryOtherKey{1, -1, 2};
constexpr KeyPositions kCountedPairs = KeyPositions{0, 0, 0, find_msetex_keys}.counted_at(1, 2);

constexpr CommandSpec kCommands[] = {
    {"get",
     get,
     2,
     kReadOnly | kFast,
     kOneKey,
     Group::String,
     "1.0.0",
     "key",
     "Reads a string.",
     {},
     get_shortcut},
    {"set",
     set,
     -3,
     kGrows,
     kOneKey.with(flags_of_set),
     Group::String,
     "1.0.0",
     "key value [NX | XX | IFEQ ifeq-value | IFNE ifne-value | IFDEQ ifdeq-digest | "
     "IFDNE ifdne-digest] [GET] [EX seconds | PX milliseconds | EXAT unix-time-seconds | "
     "PXAT unix-time-milliseconds | KEEPTTL]",
     "Stores a string in place of whatever the key held.",
     {},
     set_shortcut},
    {"setnx", setnx, 3, kGrows | kFast, kOneKey.with(kCreates), Group::String, "1.0.0", "key value",
     "Stores a string unless the key is taken."},
    {"setex",
     setex<kInSeconds>,
     4,
     kGrows,
     kOneKey.with(kOverwrites),
     Group::String,
     "2.0.0",
     "key seconds value",
     "Stores a string for so many seconds.",
     {},
     setex_shortcut},
    {"psetex", setex<kInMillis>, 4, kGrows, kOneKey.with(kOverwrites), Group::String, "2.6.0",
     "key milliseconds value", "Stores a string for so many milliseconds."},
    {"getset", getset, 3, kGrows | kFast, kOneKey, Group::String, "1.0.0", "key value",
     "Stores a string and answers with the one that it replaced."},
    {"getdel", getdel, 2, kWrite | kFast, kOneKey.with(kPops), Group::String, "6.2.0", "key",
     "Reads a string and deletes it."},
    {"getex", getex, -2, kWrite | kFast, kOneKey, Group::String, "6.2.0",
     "key [EX seconds | PX milliseconds | EXAT unix-time-seconds | "
     "PXAT unix-time-milliseconds | PERSIST]",
     "Reads a string and changes its deadline."},
    {"mget", mget, -2, kReadOnly | kFast, kAllKeys, Group::String, "1.0.0", "key [key ...]",
     "Reads several strings at one instant."},
    {"mset", mset, -3, kGrows, kEveryOtherKey.with(kOverwrites), Group::String, "1.0.1",
     "key value [key value ...]", "Stores several strings, all or none."},
    {"msetnx", msetnx, -3, kGrows, kEveryOtherKey.with(kCreates), Group::String, "1.0.1",
     "key value [key value ...]", "Stores several strings unless any of the keys is taken."},
    {"msetex", msetex, -4, kGrows, kCountedPairs.with(kOverwrites), Group::String, "8.4.0",
     "numkeys key value [key value ...] [NX | XX] [EX seconds | PX milliseconds | "
     "EXAT unix-time-seconds | PXAT unix-time-milliseconds | KEEPTTL]",
     "Stores several strings with one deadline, all or none."},
    {"append", append, 3, kGrows | kFast, kOneKey.with(kInserts), Group::String, "2.0.0",
     "key value", "Adds bytes to the end of a string."},
    {"setrange", setrange, 4, kGrows, kOneKey.with(kUpdates), Group::String, "2.2.0",
     "key offset value", "Writes bytes into a string, padding it with zeros if it is too short."},
    {"getrange", getrange, 4, kReadOnly, kOneKey, Group::String, "2.4.0", "key start end",
     "Reads part of a string."},
    {"substr", getrange, 4, kReadOnly, kOneKey, Group::String, "1.0.0", "key start end",
     "An older name for GETRANGE."},
    {"strlen", length, 2, kReadOnly | kFast, kOneKey.with(kPeeks), Group::String, "2.2.0", "key",
     "Counts the bytes in a string."},
    {"incr", incr, 2, kGrows | kFast, kOneKey, Group::String, "1.0.0", "key",
     "Adds one to a counter."},
    {"decr", decr, 2, kGrows | kFast, kOneKey, Group::String, "1.0.0", "key",
     "Takes one from a counter."},
    {"incrby", incrby, 3, kGrows | kFast, kOneKey, Group::String, "1.0.0", "key increment",
     "Adds an integer to a counter."},
    {"decrby", decrby, 3, kGrows | kFast, kOneKey, Group::String, "1.0.0", "key decrement",
     "Takes an integer from a counter."},
    {"incrbyfloat", incrbyfloat, 3, kGrows | kFast, kOneKey, Group::String, "2.6.0",
     "key increment", "Adds a decimal number to a counter."},
};

}  // namespace
}  // namespace string_family

CommandFamily string_commands() { return string_family::kCommands; }

}  // namespace dewar::server
