// A set of strings. A small one is in ascending order while its members are all integers, and
// otherwise in the order in which they were added.
#pragma once

#include "storage/types/field_map.h"
#include "storage/types/object.h"

namespace dewar::storage {

// Views last until the next change. Only erase() may be given one.
class Set final : public Object {
 public:
  static constexpr Type kType = Type::Set;

  [[nodiscard]] std::size_t size() const { return members_.size(); }
  [[nodiscard]] bool contains(std::string_view member) const {
    return members_.get(member).has_value();
  }
  // The set must not be empty.
  [[nodiscard]] std::string_view random() const { return members_.random().key; }
  void for_each(TextVisitor visit) const;
  // As Hash::scan().
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   TextVisitor visit) const;

  // True if the member is new.
  bool add(std::string_view member);
  bool erase(std::string_view member);

  [[nodiscard]] Type type() const override { return kType; }
  [[nodiscard]] bool empty() const override { return size() == 0; }
  void snapshot(ChangeWriter& out) const override;
  [[nodiscard]] std::size_t snapshot_bytes() const override;
  [[nodiscard]] bool replay(ChangeReader& in) override;

 private:
  // docs/change-format.md
  enum Opcode : std::uint8_t { kAdd = 1, kErase = 2 };

  FieldMap members_;
  bool only_integers_ = true;  // nothing else was ever added
};

}  // namespace dewar::storage
