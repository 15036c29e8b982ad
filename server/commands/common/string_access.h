// What the families of string and key commands share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "server/dispatch/context.h"

namespace dewar::server {

// How a command spells a deadline.
struct TimeUnit {
  storage::Millis scale = 1;
  bool relative = false;
};
inline constexpr TimeUnit kInSeconds{1000, true};
inline constexpr TimeUnit kInMillis{1, true};
inline constexpr TimeUnit kAtSecond{1000, false};
inline constexpr TimeUnit kAtMilli{1, false};

// Returns the deadline that args[i] names, which may be in the past. If the argument is not an
// integer, is less than `min`, or overflows, this replies with an error and returns nothing.
[[nodiscard]] std::optional<storage::Millis> parse_deadline(Context& c, std::size_t i,
                                                            TimeUnit unit, std::int64_t min);

// Gives an existing key a deadline, or deletes it if that deadline has passed.
void expire_key(Context& c, const storage::Key& key, storage::Millis deadline);

// The longest that a command may make a string.
[[nodiscard]] std::uint64_t max_string_bytes(const Context& c);

// Replaces the key's value and deadline, and reports the key if it is new.
inline void put_string(Context& c, const storage::Key& key, std::string_view value,
                       storage::Millis expiry = storage::kNoExpiry) {
  if (!c.txn().put(c.db, key, value, expiry)) c.created(key);
}

// Returns zero for a missing key.
[[nodiscard]] inline std::size_t string_length(Context& c, const storage::Item& item) {
  return item ? c.txn().string_size(item) : 0;
}

// Txn::string() may hold a copy of a large value until the transaction ends, and another for each
// call. This is for a command that can be made to read the same value again and again.
[[nodiscard]] std::string copy_string(Context& c, const storage::Item& item);

// Inclusive positions in a string, in bytes or in bits.
struct Extent {
  std::int64_t first = 0;
  std::int64_t last = -1;

  [[nodiscard]] bool empty() const { return first > last; }
  // Such a range is empty, but within() would turn it into the first position.
  [[nodiscard]] bool backwards_from_end() const { return first < 0 && last < 0 && first > last; }
  // Negative positions count from the end. Unlike a list's, an end before the start of the string
  // means the first position.
  [[nodiscard]] Extent within(std::int64_t size) const {
    const auto resolve = [size](std::int64_t at) {
      return at < 0 ? std::max<std::int64_t>(at + size, 0) : at;
    };
    return {resolve(first), std::min(resolve(last), size - 1)};
  }
};

}  // namespace dewar::server
