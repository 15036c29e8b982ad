#include "server/commands/strings/value_condition.h"

#include <fmt/core.h>

#include <array>

#include "storage/base/hashing.h"

namespace dewar::server {
namespace {

constexpr std::size_t kDigestDigits = 16;

// Shows `visit` a string piece by piece, so that a large one is never gathered. Returns false as
// soon as `visit` does.
template <class Visit>
bool all_pieces_of(Context& c, const storage::Item& item, const Visit& visit) {
  std::array<char, std::size_t{16} << 10> piece;
  const std::size_t size = c.txn().string_size(item);
  for (std::size_t at = 0; at < size; at += piece.size()) {
    const std::size_t length = std::min(piece.size(), size - at);
    c.txn().read(item, at, {piece.data(), length});
    if (!visit(at, std::string_view(piece.data(), length))) return false;
  }
  return true;
}

bool string_equals(Context& c, const storage::Item& item, std::string_view value) {
  return c.txn().string_size(item) == value.size() &&
         all_pieces_of(c, item, [value](std::size_t at, std::string_view piece) {
           return value.substr(at, piece.size()) == piece;
         });
}

}  // namespace

std::optional<ValueCondition> ValueCondition::at(const Context& c, std::size_t i) {
  if (i + 1 >= c.args.size()) return std::nullopt;
  if (c.is(i, "ifeq")) return ValueCondition{true, false, c.args[i + 1]};
  if (c.is(i, "ifne")) return ValueCondition{false, false, c.args[i + 1]};
  if (c.is(i, "ifdeq")) return ValueCondition{true, true, c.args[i + 1]};
  if (c.is(i, "ifdne")) return ValueCondition{false, true, c.args[i + 1]};
  return std::nullopt;
}

std::optional<bool> ValueCondition::holds_for(Context& c, const storage::Item& item) const {
  if (!item) return !wants_equal;
  if (!by_digest) return string_equals(c, item, operand) == wants_equal;
  if (operand.size() != kDigestDigits) {
    c.reply.error("ERR must be exactly 16 hexadecimal characters");
    return std::nullopt;
  }
  return equals_ignoring_case(string_digest(c, item), operand) == wants_equal;
}

std::string string_digest(Context& c, const storage::Item& item) {
  storage::Xxh3Stream hash;
  all_pieces_of(c, item, [&hash](std::size_t /*at*/, std::string_view piece) {
    hash.add(piece);
    return true;
  });
  return fmt::format("{:0{}x}", hash.digest(), kDigestDigits);
}

}  // namespace dewar::server
