// A map from fields to values. A small one keeps the order in which its fields were added.
#pragma once

#include <optional>

#include "storage/types/object.h"

namespace dewar::storage {

// Only erase() may be given a view of the hash's own bytes.
class Hash : public Object {
 public:
  static constexpr Type kType = Type::Hash;

  [[nodiscard]] virtual std::size_t size() const = 0;
  [[nodiscard]] virtual std::optional<std::string_view> get(std::string_view field) const = 0;
  // The hash must not be empty.
  [[nodiscard]] virtual Pair random() const = 0;
  virtual void for_each(PairVisitor visit) const = 0;
  // Visits about `count` fields and returns the next cursor, or 0 at the end. A field that is there
  // throughout is visited, even if the server restarts between calls.
  [[nodiscard]] virtual std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                           PairVisitor visit) const = 0;

  // True if the field is new.
  virtual bool set(std::string_view field, std::string_view value) = 0;
  virtual bool erase(std::string_view field) = 0;

  [[nodiscard]] Type type() const override { return kType; }
  [[nodiscard]] bool empty() const override { return size() == 0; }
};

}  // namespace dewar::storage
