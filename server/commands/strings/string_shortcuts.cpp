#include "server/commands/strings/string_shortcuts.h"

#include "proto/numbers.h"
#include "server/commands/common/string_access.h"

namespace dewar::server {
namespace {

// A lifetime below this cannot overflow. The handler deals with longer lifetimes, and with bad
// ones.
constexpr std::int64_t kLongestPlainLifetime = std::int64_t{1} << 40;

bool put_plainly(const ShortcutContext& c, const storage::Key& key, std::string_view value,
                 storage::Millis expiry) {
  // The reply comes first, so that lack of room for it leaves the key as it was.
  c.reply.ok();
  return c.session.try_put(c.db, key, value, expiry, [&](bool created) {
    c.string_was_set(key.name, created, expiry != storage::kNoExpiry);
  });
}

bool put_plainly_for(const ShortcutContext& c, const storage::Key& key, std::string_view value,
                     std::string_view lifetime, TimeUnit unit) {
  const std::int64_t amount = proto::parse_integer(lifetime).value_or(0);
  return amount > 0 && amount < kLongestPlainLifetime &&
         put_plainly(c, key, value, c.session.now() + amount * unit.scale);
}

}  // namespace

bool get_shortcut(const ShortcutContext& c, Args args, storage::KeyHash hash) {
  proto::Writer& reply = c.reply;
  const proto::Writer::Mark start = reply.mark();
  const auto answer = [&reply](std::string_view value) { reply.bulk(value); };
  if (!c.session.try_get(c.db, {args[1], hash}, answer)) return c.answer_in_pieces({args[1], hash});
  if (reply.mark() != start) return true;
  reply.null();
  c.missed(args[1]);
  return true;
}

bool set_shortcut(const ShortcutContext& c, Args args, storage::KeyHash hash) {
  if (args.size() == 3) return put_plainly(c, {args[1], hash}, args[2], storage::kNoExpiry);
  if (args.size() != 5) return false;
  const bool seconds = equals_ignoring_case(args[3], "ex");
  return (seconds || equals_ignoring_case(args[3], "px")) &&
         put_plainly_for(c, {args[1], hash}, args[2], args[4], seconds ? kInSeconds : kInMillis);
}

bool setex_shortcut(const ShortcutContext& c, Args args, storage::KeyHash hash) {
  return put_plainly_for(c, {args[1], hash}, args[3], args[2], kInSeconds);
}

}  // namespace dewar::server
