#include "storage/types/hash.h"

#include "storage/types/record_change.h"

namespace dewar::storage {

bool Hash::set(std::string_view field, std::string_view value) {
  const FieldMap::Outcome outcome = fields_.put({field, value});
  if (outcome != FieldMap::Outcome::Unchanged) record_change(log(), kSet, field, value);
  return outcome == FieldMap::Outcome::Added;
}

bool Hash::erase(std::string_view field) {
  return fields_.erase(field, [&] { record_change(log(), kErase, field); });
}

void Hash::snapshot(ChangeWriter& out) const {
  for_each([&](std::string_view field, std::string_view value) {
    record_change(&out, kSet, field, value);
  });
}

std::size_t Hash::snapshot_bytes() const { return fields_.bytes() + 3 * size(); }

bool Hash::replay(ChangeReader& in) {
  while (!in.done()) {
    const std::uint8_t opcode = in.opcode();
    const std::string_view field = in.text();
    if (opcode == kSet) {
      const std::string_view value = in.text();
      if (!in.ok()) return false;
      set(field, value);
    } else if (opcode != kErase || !in.ok() || !erase(field)) {
      return false;
    }
  }
  return true;
}

}  // namespace dewar::storage
