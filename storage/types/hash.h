// A map from fields to values. A small one keeps the order in which its fields were added.
#pragma once

#include <optional>

#include "storage/types/object.h"

namespace dewar::storage {

// The latest deadline that a field may have, as in Redis. It is in the year 4199.
inline constexpr Millis kLatestFieldDeadline = (Millis{1} << 46) - 1;

using FieldVisitor = Visitor<void(std::string_view field, std::string_view value, Millis deadline)>;

// It shows no field that has expired. Only erase() may be given a view of the hash's own bytes.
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

  // True if the field is new. It is left with no deadline.
  virtual bool set(std::string_view field, std::string_view value) = 0;
  virtual bool erase(std::string_view field) = 0;

  // Fields' deadlines. Only an ExpiringHash has any.

  // Nothing if there is no such field, and kNoExpiry if it has no deadline.
  [[nodiscard]] virtual std::optional<Millis> deadline(std::string_view field) const {
    return get(field) ? std::optional(kNoExpiry) : std::nullopt;
  }
  [[nodiscard]] virtual bool has_deadlines() const { return false; }
  virtual void for_each_with_deadline(FieldVisitor visit) const {
    for_each(
        [&](std::string_view field, std::string_view value) { visit(field, value, kNoExpiry); });
  }
  virtual bool set_keeping_deadline(std::string_view field, std::string_view value) {
    return set(field, value);
  }
  // True if the field had a deadline.
  virtual bool clear_deadline(std::string_view /*field*/) { return false; }

  [[nodiscard]] Type type() const override { return kType; }
  [[nodiscard]] bool empty() const override { return size() == 0; }
};

// Any hash can be edited as one of these. A deadline must be from Txn::now() to
// kLatestFieldDeadline; erase a field rather than give it one in the past.
class ExpiringHash : public Hash {
 public:
  // True if the field is new.
  virtual bool set_with_deadline(std::string_view field, std::string_view value,
                                 Millis deadline) = 0;
  // False if there is no such field.
  virtual bool set_deadline(std::string_view field, Millis deadline) = 0;
};

}  // namespace dewar::storage
