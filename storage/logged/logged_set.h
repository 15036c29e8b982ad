// A logged set in DRAM.
#pragma once

#include "storage/logged/field_map.h"
#include "storage/logged/logged_object.h"
#include "storage/types/set.h"

namespace dewar::storage {

class LoggedSet final : public Set, public LoggedObject {
 public:
  [[nodiscard]] std::size_t size() const override { return members_.size(); }
  [[nodiscard]] bool contains(std::string_view member) const override {
    return members_.get(member).has_value();
  }
  [[nodiscard]] std::string_view random() const override { return members_.random().key; }
  void for_each(TextVisitor visit) const override;
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   TextVisitor visit) const override;

  bool add(std::string_view member) override;
  bool erase(std::string_view member) override;

  [[nodiscard]] Object& value() override { return *this; }
  void snapshot(ChangeWriter& out) const override;
  [[nodiscard]] std::size_t snapshot_bytes() const override;

 private:
  FieldMap members_;
  bool only_integers_ = true;  // nothing else was ever added
};

}  // namespace dewar::storage
