#include "server/commands/common/string_access.h"

#include <string>

#include "server/config/settings.h"

namespace dewar::server {

std::optional<storage::Millis> parse_deadline(Context& c, std::size_t i, TimeUnit unit,
                                              std::int64_t min) {
  const auto amount = c.integer(i);
  if (!amount) return std::nullopt;
  storage::Millis deadline = 0;
  if (*amount < min || __builtin_mul_overflow(*amount, unit.scale, &deadline) ||
      (unit.relative && __builtin_add_overflow(deadline, c.txn().now(), &deadline))) {
    c.reply.error("ERR invalid expire time in '" + std::string(c.command.name) + "' command");
    return std::nullopt;
  }
  return deadline;
}

void expire_key(Context& c, const storage::Key& key, storage::Millis deadline) {
  if (deadline <= c.txn().expiry_clock()) {
    c.txn().erase(c.db, key);
    c.replicate_instead({"DEL", key.name});
    c.changed(key, Event::Generic, "del");
  } else {
    c.txn().set_expiry(c.db, key, deadline);
    if (c.replicate_instead() != nullptr)
      c.replicate_instead({"PEXPIREAT", key.name, std::to_string(deadline)});
    c.changed(key, Event::Generic, "expire");
  }
}

std::string copy_string(Context& c, const storage::Item& item) {
  std::string bytes(c.txn().string_size(item), '\0');
  c.txn().read(item, 0, bytes);
  return bytes;
}

std::uint64_t max_string_bytes(const Context& c) {
  return std::min<std::uint64_t>(c.settings().proto_max_bulk_len, storage::kMaxStringBytes);
}

}  // namespace dewar::server
