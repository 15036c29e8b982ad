// A string that is edited in place (APPEND, SETRANGE, SETBIT), once it is too long to rewrite.
#pragma once

#include <span>

#include "storage/types/object.h"

namespace dewar::storage {

class LongString : public Object {
 public:
  static constexpr Type kType = Type::String;

  [[nodiscard]] virtual std::size_t size() const = 0;
  // Copies out the bytes from `offset`. Any that lie past the end are left as they were.
  virtual void read(std::size_t offset, std::span<char> out) const = 0;
  // Pads with zeros up to `offset`. The end must not pass kMaxStringBytes.
  virtual void write_at(std::size_t offset, std::string_view text) = 0;

  [[nodiscard]] Type type() const override { return kType; }
  // An empty string is still a value.
  [[nodiscard]] bool empty() const override { return false; }
};

}  // namespace dewar::storage
