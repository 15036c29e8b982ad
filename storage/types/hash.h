// A map from fields to values. A small one keeps the order in which its fields were added.
#pragma once

#include "storage/types/field_map.h"
#include "storage/types/object.h"

namespace dewar::storage {

// Views last until the next change. Only erase() may be given one.
class Hash final : public Object {
 public:
  static constexpr Type kType = Type::Hash;

  [[nodiscard]] std::size_t size() const { return fields_.size(); }
  [[nodiscard]] std::optional<std::string_view> get(std::string_view field) const {
    return fields_.get(field);
  }
  // The hash must not be empty.
  [[nodiscard]] Pair random() const { return fields_.random(); }
  void for_each(PairVisitor visit) const { fields_.for_each(visit); }
  // Visits about `count` fields and returns the next cursor, or 0 at the end. A field that is there
  // throughout is visited, even if the hash is reloaded between calls.
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   PairVisitor visit) const {
    return fields_.scan(cursor, count, visit);
  }

  // True if the field is new.
  bool set(std::string_view field, std::string_view value);
  bool erase(std::string_view field);

  [[nodiscard]] Type type() const override { return kType; }
  [[nodiscard]] bool empty() const override { return size() == 0; }
  void snapshot(ChangeWriter& out) const override;
  [[nodiscard]] std::size_t snapshot_bytes() const override;
  [[nodiscard]] bool replay(ChangeReader& in) override;

 private:
  // docs/change-format.md
  enum Opcode : std::uint8_t { kSet = 1, kErase = 2 };

  FieldMap fields_;
};

}  // namespace dewar::storage
