// TTLs on hash fields. The HEXPIRE family is Redis 7.4's, and HGETEX, HSETEX and HGETDEL are Redis
// 8's. Options may also follow the fields, as they may in Redis 8.
#include <fmt/core.h>

#include "server/commands/collections/collections.h"
#include "server/commands/common/string_access.h"
#include "storage/types/hash.h"

namespace dewar::server {
namespace hash_expiry_family {
namespace {

using storage::ExpiringHash;
using storage::Hash;
using storage::Key;
using storage::kNoExpiry;
using storage::Millis;

// What the HEXPIRE family answers for each field.
enum FieldReply : std::int8_t {
  kNoField = -2,
  kNoTtl = -1,
  kConditionFailed = 0,
  kDone = 1,
  kDeleted = 2
};

// The deadline may be in the past.
std::optional<Millis> parse_field_deadline(Context& c, std::size_t i, TimeUnit unit) {
  const auto amount = c.integer(i);
  if (!amount) return std::nullopt;
  const Millis base = unit.relative ? c.txn().now() : 0;
  if (*amount < 0) {
    c.reply.error("ERR invalid expire time, must be >= 0");
  } else if (*amount > (storage::kLatestFieldDeadline - base) / unit.scale) {
    c.reply.error(fmt::format("ERR invalid expire time in '{}' command", c.command.name));
  } else {
    return base + *amount * unit.scale;
  }
  return std::nullopt;
}

// "FIELDS numfields field [field ...]" at `position`. After the fields there may be only arguments
// that `take_option` accepts.
std::optional<Args> parse_fields(Context& c, std::size_t position, std::string_view bad_count,
                                 storage::Visitor<bool(std::size_t)> take_option) {
  if (position + 1 >= c.args.size() || !c.is(position, "fields")) {
    c.reply.error("ERR Mandatory argument FIELDS is missing or not at the right position");
    return std::nullopt;
  }
  const auto count = c.integer_in(position + 1, 1, INT64_MAX, bad_count);
  if (!count) return std::nullopt;
  std::size_t next = position + 2 + *count;
  while (next < c.args.size() && take_option(next)) ++next;
  if (next == c.args.size()) return c.args.subspan(position + 2, *count);
  c.reply.error("ERR The `numfields` parameter must match the number of arguments");
  return std::nullopt;
}

std::optional<Args> parse_fields_after_key(Context& c) {
  return parse_fields(c, 2, "ERR Number of fields must be a positive integer",
                      [](std::size_t /*position*/) { return false; });
}

// Reports a command that gave fields a deadline, or deleted them because that had passed.
void report_expiry(Context& c, const Key& key, const Hash& hash, Millis deadline) {
  shrunk(c, key, hash, deadline <= c.txn().expiry_clock() ? "hdel" : "hexpire");
}

FieldReply expire_field(Context& c, ExpiringHash& hash, std::string_view field, Millis deadline) {
  if (deadline <= c.txn().expiry_clock()) return hash.erase(field) ? kDeleted : kNoField;
  return hash.set_deadline(field, deadline) ? kDone : kNoField;
}

// NX, XX, GT or LT. Valkey also allows XX together with GT or LT.
class Condition {
 public:
  // False if the argument is none of them, or does not go with those before it.
  bool take(const Context& c, std::size_t i) {
    if (c.is(i, "nx") && !any()) return no_ttl_ = true;
    if (c.is(i, "xx") && !no_ttl_ && !has_ttl_) return has_ttl_ = true;
    if (no_ttl_ || later_ || sooner_) return false;
    later_ = c.is(i, "gt");
    sooner_ = c.is(i, "lt");
    return later_ || sooner_;
  }

  [[nodiscard]] bool any() const { return no_ttl_ || has_ttl_ || later_ || sooner_; }

  // A field with no TTL counts as one that expires last of all.
  [[nodiscard]] bool holds(Millis old, Millis wanted) const {
    if (old == kNoExpiry) return !has_ttl_ && !later_;
    return !no_ttl_ && (!later_ || wanted > old) && (!sooner_ || wanted < old);
  }

 private:
  bool no_ttl_ = false;
  bool has_ttl_ = false;
  bool later_ = false;
  bool sooner_ = false;
};

template <const TimeUnit& Unit>
void hexpire(Context& c) {
  const Key key = c.key(1);
  const storage::Item item = c.find(key, storage::Touch::Write);
  if (c.wrong_type(item, Hash::kType)) return;
  const auto deadline = parse_field_deadline(c, 2, Unit);
  if (!deadline) return;
  Condition condition;
  std::size_t position = 3;
  while (condition.take(c, position)) ++position;  // at most twice, which the arity allows for
  const auto fields =
      parse_fields(c, position, "ERR Parameter `numFields` should be greater than 0",
                   [&](std::size_t option) { return condition.take(c, option); });
  if (!fields) return;

  ExpiringHash* const hash = item ? &c.txn().edit<ExpiringHash>(item) : nullptr;
  const auto apply = [&](std::string_view field) {
    if (hash == nullptr) return kNoField;
    const auto old = condition.any() ? hash->deadline(field) : std::nullopt;
    if (old && !condition.holds(*old, *deadline)) return kConditionFailed;
    return expire_field(c, *hash, field, *deadline);
  };
  bool changed = false;
  c.reply.array(fields->size());
  for (const std::string_view field : *fields) {
    const FieldReply reply = apply(field);
    changed |= reply >= kDone;
    if (reply >= kDone) replicate_field(c, key, *hash, field, FieldChange::Deadline);
    c.reply.integer(reply);
  }
  if (changed) report_expiry(c, key, *hash, *deadline);
}

// Seconds are rounded up.
template <const TimeUnit& Unit>
void httl(Context& c) {
  const auto hash = c.view<Hash>(c.key(1));
  if (hash.refused) return;
  const auto fields = parse_fields_after_key(c);
  if (!fields) return;
  const Millis base = Unit.relative ? c.txn().now() : 0;
  c.reply.array(fields->size());
  for (const std::string_view field : *fields) {
    const std::optional<Millis> deadline = hash ? hash->deadline(field) : std::nullopt;
    if (deadline.value_or(kNoExpiry) == kNoExpiry) {
      c.reply.integer(deadline ? kNoTtl : kNoField);
    } else {
      c.reply.integer((*deadline - base + Unit.scale - 1) / Unit.scale);
    }
  }
}

void hpersist(Context& c) {
  const Key key = c.key(1);
  const auto hash = c.edit<Hash>(key);
  if (hash.refused) return;
  const auto fields = parse_fields_after_key(c);
  if (!fields) return;
  bool changed = false;
  c.reply.array(fields->size());
  for (const std::string_view field : *fields) {
    if (hash && hash->clear_deadline(field)) {
      changed = true;
      replicate_field(c, key, *hash, field, FieldChange::Deadline);
      c.reply.integer(kDone);
    } else {
      c.reply.integer(hash && hash->deadline(field) ? kNoTtl : kNoField);
    }
  }
  if (changed) c.changed(key, Event::Hash, "hpersist");
}

// Returns whether the field is there.
bool reply_with_value(Context& c, const Hash* hash, std::string_view field) {
  const auto value = hash != nullptr ? hash->get(field) : std::nullopt;
  value ? c.reply.bulk(*value) : c.reply.null();
  return value.has_value();
}

void hgetdel(Context& c) {
  const Key key = c.key(1);
  const auto hash = c.edit<Hash>(key);
  if (hash.refused) return;
  const auto fields = parse_fields_after_key(c);
  if (!fields) return;
  bool changed = false;
  c.reply.array(fields->size());
  for (const std::string_view field : *fields) {
    if (!reply_with_value(c, hash.value, field)) continue;
    changed |= hash->erase(field);
    c.replicate_instead({"HDEL", key.name, field});
  }
  if (changed) shrunk(c, key, *hash, "hdel");
}

// The arguments of HGETEX and HSETEX.
struct Options {
  enum class Only : std::uint8_t { Always, IfNone, IfAll };

  Args fields;  // for HSETEX, each is followed by its value
  std::optional<Millis> deadline;
  bool flagged = false;  // PERSIST for HGETEX, or KEEPTTL for HSETEX
  Only only = Only::Always;
};

class OptionParser {
 public:
  OptionParser(Context& c, bool sets) : c_(c), sets_(sets) {}

  std::optional<Options> parse() {
    for (next_ = 2; next_ < c_.args.size();) {
      if (!parse_option()) return std::nullopt;
    }
    if (!options_.fields.empty()) return options_;
    refuse("missing FIELDS argument");
    return std::nullopt;
  }

 private:
  bool refuse(std::string_view why) {
    c_.reply.error(fmt::format("ERR {}", why));
    return false;
  }

  bool parse_option() {
    constexpr std::pair<std::string_view, TimeUnit> kUnits[] = {
        {"ex", kInSeconds}, {"px", kInMillis}, {"exat", kAtSecond}, {"pxat", kAtMilli}};
    const std::size_t at = next_++;
    if (c_.is(at, "fields")) return parse_fields();
    for (const auto& [name, unit] : kUnits) {
      if (c_.is(at, name)) return has_no_expiry_yet() && parse_time(unit);
    }
    if (c_.is(at, flag())) return options_.flagged = has_no_expiry_yet();
    if (!sets_ || (!c_.is(at, "fnx") && !c_.is(at, "fxx")))
      return refuse(fmt::format("unknown argument: {}", c_.args[at].substr(0, 128)));
    if (options_.only != Options::Only::Always)
      return refuse("Only one of FXX or FNX arguments can be specified");
    options_.only = c_.is(at, "fnx") ? Options::Only::IfNone : Options::Only::IfAll;
    return true;
  }

  [[nodiscard]] std::string_view flag() const { return sets_ ? "keepttl" : "persist"; }

  bool has_no_expiry_yet() {
    return (!options_.deadline && !options_.flagged) ||
           refuse(fmt::format("Only one of EX, PX, EXAT, PXAT or {} arguments can be specified",
                              to_upper(flag())));
  }

  bool parse_time(TimeUnit unit) {
    if (next_ == c_.args.size()) return refuse("missing expire time");
    options_.deadline = parse_field_deadline(c_, next_++, unit);
    return options_.deadline.has_value();
  }

  bool parse_fields() {
    if (!options_.fields.empty()) return refuse("FIELDS keyword specified multiple times");
    if (next_ == c_.args.size()) {
      c_.arity_error();
      return false;
    }
    const auto count = c_.integer_in(next_++, 1, INT32_MAX, "ERR invalid number of fields");
    if (!count) return false;
    const std::size_t words = *count * (sets_ ? 2 : 1);
    if (words > c_.args.size() - next_) return refuse("wrong number of arguments");
    options_.fields = c_.args.subspan(std::exchange(next_, next_ + words), words);
    return true;
  }

  Context& c_;
  const bool sets_;
  std::size_t next_ = 0;
  Options options_;
};

void hgetex(Context& c) {
  const Key key = c.key(1);
  const storage::Item item = c.find(key, storage::Touch::Write);
  if (c.wrong_type(item, Hash::kType)) return;
  const auto options = OptionParser(c, false).parse();
  if (!options) return;
  const std::optional<Millis> deadline = options->deadline;
  ExpiringHash* const expiring = item && deadline ? &c.txn().edit<ExpiringHash>(item) : nullptr;
  Hash* const hash = item && !deadline ? &c.txn().edit<Hash>(item) : expiring;

  bool changed = false;
  c.reply.array(options->fields.size());
  for (const std::string_view field : options->fields) {
    if (!reply_with_value(c, hash, field)) continue;
    const bool done = deadline ? expire_field(c, *expiring, field, *deadline) != kNoField
                               : options->flagged && hash->clear_deadline(field);
    if (done) replicate_field(c, key, *hash, field, FieldChange::Deadline);
    changed |= done;
  }
  if (!changed) return;
  deadline ? report_expiry(c, key, *hash, *deadline) : c.changed(key, Event::Hash, "hpersist");
}

bool may_set(Context& c, const storage::Item& item, const Options& options) {
  if (options.only == Options::Only::Always) return true;
  const bool wanted = options.only == Options::Only::IfAll;
  if (!item) return !wanted;
  const auto& hash = c.txn().view<Hash>(item);
  bool all = true;
  for (std::size_t i = 0; all && i < options.fields.size(); i += 2)
    all = hash.deadline(options.fields[i]).has_value() == wanted;
  c.txn().release(hash);
  return all;
}

template <class T>
T& edit_or_create(Context& c, const Key& key, const storage::Item& item) {
  if (item) return c.txn().edit<T>(item);
  c.created(key);
  return c.txn().create<T>(c.db, key);
}

void hsetex(Context& c) {
  const auto options = OptionParser(c, true).parse();
  if (!options) return;
  const Key key = c.key(1);
  const storage::Item item = c.find(key, storage::Touch::Write);
  if (c.wrong_type(item, Hash::kType)) return;
  if (!may_set(c, item, *options)) return c.reply.integer(0);

  const Args words = options->fields;
  if (const std::optional<Millis> deadline = options->deadline) {
    auto& hash = edit_or_create<ExpiringHash>(c, key, item);
    for (std::size_t i = 0; i < words.size(); i += 2) {
      *deadline > c.txn().expiry_clock() ? hash.set_with_deadline(words[i], words[i + 1], *deadline)
                                         : hash.erase(words[i]);
      replicate_field(c, key, hash, words[i], FieldChange::Value);
    }
    c.changed(key, Event::Hash, "hset");
    report_expiry(c, key, hash, *deadline);
  } else {
    auto& hash = edit_or_create<Hash>(c, key, item);
    for (std::size_t i = 0; i < words.size(); i += 2) {
      options->flagged ? hash.set_keeping_deadline(words[i], words[i + 1])
                       : hash.set(words[i], words[i + 1]);
      replicate_field(c, key, hash, words[i], FieldChange::Value);
    }
    c.changed(key, Event::Hash, "hset");
  }
  c.reply.integer(1);
}

constexpr KeyPositions kUpdatedKey = kOneKey.with(kUpdates);
constexpr std::string_view kFieldsSyntax = "key FIELDS numfields field [field ...]";

constexpr CommandSpec kCommands[] = {
    {"hexpire", hexpire<kInSeconds>, -6, kFastGrow, kUpdatedKey, Group::Hash, "7.4.0",
     "key seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
     "Gives fields a TTL in seconds."},
    {"hexpireat", hexpire<kAtSecond>, -6, kFastGrow, kUpdatedKey, Group::Hash, "7.4.0",
     "key unix-time-seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
     "Gives fields a deadline in Unix seconds."},
    {"hexpiretime", httl<kAtSecond>, -5, kFastRead, kOneKey, Group::Hash, "7.4.0", kFieldsSyntax,
     "Reads fields' deadlines in Unix seconds."},
    {"hgetdel", hgetdel, -5, kFastWrite, kOneKey.with(kPops), Group::Hash, "8.0.0", kFieldsSyntax,
     "Reads fields and removes them."},
    {"hgetex", hgetex, -5, kFastWrite, kOneKey.with(kReadsAndUpdates), Group::Hash, "8.0.0",
     "key [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | "
     "PERSIST] "
     "FIELDS numfields field [field ...]",
     "Reads fields, and may set or remove their TTLs."},
    {"hpersist", hpersist, -5, kFastWrite, kUpdatedKey, Group::Hash, "7.4.0", kFieldsSyntax,
     "Removes fields' TTLs."},
    {"hpexpire", hexpire<kInMillis>, -6, kFastGrow, kUpdatedKey, Group::Hash, "7.4.0",
     "key milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
     "Gives fields a TTL in milliseconds."},
    {"hpexpireat", hexpire<kAtMilli>, -6, kFastGrow, kUpdatedKey, Group::Hash, "7.4.0",
     "key unix-time-milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
     "Gives fields a deadline in Unix milliseconds."},
    {"hpexpiretime", httl<kAtMilli>, -5, kFastRead, kOneKey, Group::Hash, "7.4.0", kFieldsSyntax,
     "Reads fields' deadlines in Unix milliseconds."},
    {"hpttl", httl<kInMillis>, -5, kFastRead, kOneKey, Group::Hash, "7.4.0", kFieldsSyntax,
     "Reads fields' TTLs in milliseconds."},
    {"hsetex", hsetex, -6, kFastGrow, kUpdatedKey, Group::Hash, "8.0.0",
     "key [FNX | FXX] "
     "[EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT unix-time-milliseconds | "
     "KEEPTTL] "
     "FIELDS numfields field value [field value ...]",
     "Writes fields with a TTL, perhaps only if none or all of them exist."},
    {"httl", httl<kInSeconds>, -5, kFastRead, kOneKey, Group::Hash, "7.4.0", kFieldsSyntax,
     "Reads fields' TTLs in seconds."},
};

}  // namespace
}  // namespace hash_expiry_family

CommandFamily hash_expiry_commands() { return hash_expiry_family::kCommands; }

}  // namespace dewar::server
