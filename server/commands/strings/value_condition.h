// The tests of a string's value that SET and DELEX can depend on: IFEQ, IFNE, IFDEQ and IFDNE.
#pragma once

#include <optional>
#include <string>

#include "server/dispatch/context.h"

namespace dewar::server {

struct ValueCondition {
  bool wants_equal = true;
  bool by_digest = false;
  std::string_view operand;  // a value or a digest

  // Returns nothing unless args[i] is one of the four options and has an argument after it.
  [[nodiscard]] static std::optional<ValueCondition> at(const Context& c, std::size_t i);

  // The item must be a string, or missing: then it equals nothing. If a digest has the wrong
  // length, this replies with an error and returns nothing.
  [[nodiscard]] std::optional<bool> holds_for(Context& c, const storage::Item& item) const;
};

// The XXH3 hash of a string, in 16 hexadecimal digits.
[[nodiscard]] std::string string_digest(Context& c, const storage::Item& item);

}  // namespace dewar::server
