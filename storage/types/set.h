// A set of strings. A small one is in ascending order while its members are all integers, and
// otherwise in the order in which they were added.
#pragma once

#include <charconv>
#include <optional>

#include "storage/types/object.h"

namespace dewar::storage {

// Only erase() may be given a view of the set's own bytes.
class Set : public Object {
 public:
  static constexpr Type kType = Type::Set;

  [[nodiscard]] virtual std::size_t size() const = 0;
  [[nodiscard]] virtual bool contains(std::string_view member) const = 0;
  // The set must not be empty.
  [[nodiscard]] virtual std::string_view random() const = 0;
  virtual void for_each(TextVisitor visit) const = 0;
  // As Hash::scan().
  [[nodiscard]] virtual std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                           TextVisitor visit) const = 0;

  // True if the member is new.
  virtual bool add(std::string_view member) = 0;
  virtual bool erase(std::string_view member) = 0;

  [[nodiscard]] Type type() const override { return kType; }
  [[nodiscard]] bool empty() const override { return size() == 0; }
};

// Only the shortest spelling of a 64-bit integer counts: "007" and "-0" are text.
inline std::optional<std::int64_t> integer_member(std::string_view member) {
  std::int64_t value = 0;
  const char* end = member.data() + member.size();
  const auto parsed = std::from_chars(member.data(), end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
  if (member.size() > 1 && member[member[0] == '-' ? 1 : 0] == '0') return std::nullopt;
  return value;
}

}  // namespace dewar::storage
