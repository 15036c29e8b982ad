#include <limits>
#include <string>

#include "server/commands/common/string_access.h"

namespace dewar::server {
namespace expiry_family {
namespace {

using storage::Item;
using storage::Key;
using storage::kNoExpiry;
using storage::Millis;
using storage::Touch;

struct Conditions {
  bool without_deadline = false;  // NX
  bool with_deadline = false;     // XX
  bool later = false;             // GT
  bool sooner = false;            // LT

  // A key without a deadline counts as expiring later than any that has one.
  [[nodiscard]] bool allow(Millis old, Millis wanted) const {
    if (old == kNoExpiry) return !with_deadline && !later;
    return !without_deadline && (!later || wanted > old) && (!sooner || wanted < old);
  }
};

std::optional<Conditions> parse_conditions(Context& c) {
  constexpr std::size_t kMaxEchoedBytes = 128;
  Conditions conditions;
  for (std::size_t i = 3; i < c.args.size(); ++i) {
    if (c.is(i, "nx")) {
      conditions.without_deadline = true;
    } else if (c.is(i, "xx")) {
      conditions.with_deadline = true;
    } else if (c.is(i, "gt")) {
      conditions.later = true;
    } else if (c.is(i, "lt")) {
      conditions.sooner = true;
    } else {
      c.reply.error("ERR Unsupported option " + std::string(c.args[i].substr(0, kMaxEchoedBytes)));
      return std::nullopt;
    }
  }
  if (conditions.without_deadline &&
      (conditions.with_deadline || conditions.later || conditions.sooner)) {
    c.reply.error("ERR NX and XX, GT or LT options at the same time are not compatible");
    return std::nullopt;
  }
  if (conditions.later && conditions.sooner) {
    c.reply.error("ERR GT and LT options at the same time are not compatible");
    return std::nullopt;
  }
  return conditions;
}

template <TimeUnit kUnit>
void expire(Context& c) {
  const auto conditions = parse_conditions(c);
  if (!conditions) return;
  const auto deadline = parse_deadline(c, 2, kUnit, std::numeric_limits<std::int64_t>::min());
  if (!deadline) return;
  const Key key = c.key(1);
  const Item item = c.find(key, Touch::Write);
  if (!item || !conditions->allow(item.expiry, *deadline)) return c.reply.integer(0);
  expire_key(c, key, *deadline);
  c.reply.integer(1);
}

template <TimeUnit kUnit>
void ttl(Context& c) {
  const Item item = c.find(c.key(1), Touch::None);
  if (!item) return c.reply.integer(-2);
  if (item.expiry == kNoExpiry) return c.reply.integer(-1);
  // The sum is unsigned, because rounding the last possible deadline would overflow.
  const std::uint64_t millis = item.expiry - (kUnit.relative ? c.txn().now() : 0);
  c.reply.integer((millis + kUnit.scale / 2) / kUnit.scale);
}

void persist(Context& c) {
  const Key key = c.key(1);
  if (c.find(key, Touch::Write).expiry == kNoExpiry) return c.reply.integer(0);
  c.txn().set_expiry(c.db, key, kNoExpiry);
  c.changed(key, Event::Generic, "persist");
  c.reply.integer(1);
}

constexpr CommandSpec kCommands[] = {
    {"expire", expire<kInSeconds>, -3, kWrite | kFast, kOneKey.with(kUpdates), Group::Generic,
     "1.0.0", "key seconds [NX | XX | GT | LT]", "Gives a key so many seconds to live."},
    {"pexpire", expire<kInMillis>, -3, kWrite | kFast, kOneKey.with(kUpdates), Group::Generic,
     "2.6.0", "key milliseconds [NX | XX | GT | LT]", "Gives a key so many milliseconds to live."},
    {"expireat", expire<kAtSecond>, -3, kWrite | kFast, kOneKey.with(kUpdates), Group::Generic,
     "1.2.0", "key unix-time-seconds [NX | XX | GT | LT]",
     "Gives a key a deadline, in seconds since 1970."},
    {"pexpireat", expire<kAtMilli>, -3, kWrite | kFast, kOneKey.with(kUpdates), Group::Generic,
     "2.6.0", "key unix-time-milliseconds [NX | XX | GT | LT]",
     "Gives a key a deadline, in milliseconds since 1970."},
    {"ttl", ttl<kInSeconds>, 2, kReadOnly | kFast, kOneKey, Group::Generic, "1.0.0", "key",
     "Tells how many seconds a key has left."},
    {"pttl", ttl<kInMillis>, 2, kReadOnly | kFast, kOneKey, Group::Generic, "2.6.0", "key",
     "Tells how many milliseconds a key has left."},
    {"expiretime", ttl<kAtSecond>, 2, kReadOnly | kFast, kOneKey, Group::Generic, "7.0.0", "key",
     "Tells a key's deadline, in seconds since 1970."},
    {"pexpiretime", ttl<kAtMilli>, 2, kReadOnly | kFast, kOneKey, Group::Generic, "7.0.0", "key",
     "Tells a key's deadline, in milliseconds since 1970."},
    {"persist", persist, 2, kWrite | kFast, kOneKey.with(kUpdates), Group::Generic, "2.2.0", "key",
     "Takes a key's deadline away."},
};

}  // namespace
}  // namespace expiry_family

CommandFamily expiry_commands() { return expiry_family::kCommands; }

}  // namespace dewar::server
