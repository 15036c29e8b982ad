// A logged hash in DRAM.
#pragma once

#include "storage/logged/field_map.h"
#include "storage/logged/logged_object.h"
#include "storage/types/hash.h"

namespace dewar::storage {

class LoggedHash final : public Hash, public LoggedObject {
 public:
  [[nodiscard]] std::size_t size() const override { return fields_.size(); }
  [[nodiscard]] std::optional<std::string_view> get(std::string_view field) const override {
    return fields_.get(field);
  }
  [[nodiscard]] Pair random() const override { return fields_.random(); }
  void for_each(PairVisitor visit) const override { fields_.for_each(visit); }
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   PairVisitor visit) const override {
    return fields_.scan(cursor, count, visit);
  }

  bool set(std::string_view field, std::string_view value) override;
  bool erase(std::string_view field) override;

  [[nodiscard]] Object& value() override { return *this; }
  void snapshot(ChangeWriter& out) const override;
  [[nodiscard]] std::size_t snapshot_bytes() const override;

 private:
  FieldMap fields_;
};

}  // namespace dewar::storage
