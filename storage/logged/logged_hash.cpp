#include "storage/logged/logged_hash.h"

#include "storage/logged/opcodes.h"
#include "storage/logged/record_change.h"

namespace dewar::storage {

bool LoggedHash::set(std::string_view field, std::string_view value) {
  const FieldMap::Outcome outcome = fields_.put({field, value});
  if (outcome != FieldMap::Outcome::Unchanged)
    record_change(log(), opcodes::hash::kSet, field, value);
  return outcome == FieldMap::Outcome::Added;
}

bool LoggedHash::erase(std::string_view field) {
  return fields_.erase(field, [&] { record_change(log(), opcodes::hash::kErase, field); });
}

void LoggedHash::snapshot(ChangeWriter& out) const {
  for_each([&](std::string_view field, std::string_view value) {
    record_change(&out, opcodes::hash::kSet, field, value);
  });
}

std::size_t LoggedHash::snapshot_bytes() const { return fields_.bytes() + 3 * size(); }

}  // namespace dewar::storage
