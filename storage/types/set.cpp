#include "storage/types/set.h"

#include <charconv>

#include "storage/types/record_change.h"

namespace dewar::storage {
namespace {

// Only the shortest spelling of a 64-bit integer counts: "007" and "-0" are text.
std::optional<std::int64_t> integer_member(std::string_view member) {
  std::int64_t value = 0;
  const char* end = member.data() + member.size();
  const auto parsed = std::from_chars(member.data(), end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
  if (member.size() > 1 && member[member[0] == '-' ? 1 : 0] == '0') return std::nullopt;
  return value;
}

std::size_t place_ascending(const Packed& members, std::string_view member) {
  const auto value = integer_member(member);
  const auto before = [&](std::size_t index) { return integer_member(members[index].key) < value; };
  // A snapshot arrives in order.
  if (members.size() == 0 || before(members.size() - 1)) return members.size();
  return count_leading(members.size(), before);
}

}  // namespace

void Set::for_each(TextVisitor visit) const {
  members_.for_each([&](std::string_view member, std::string_view) { visit(member); });
}

std::uint64_t Set::scan(std::uint64_t cursor, std::size_t count, TextVisitor visit) const {
  return members_.scan(cursor, count,
                       [&](std::string_view member, std::string_view) { visit(member); });
}

bool Set::add(std::string_view member) {
  only_integers_ = only_integers_ && integer_member(member).has_value();
  const FieldMap::Placement place = only_integers_ ? place_ascending : nullptr;
  if (members_.put({member, {}}, place) != FieldMap::Outcome::Added) return false;
  record_change(log(), kAdd, member);
  return true;
}

bool Set::erase(std::string_view member) {
  return members_.erase(member, [&] { record_change(log(), kErase, member); });
}

void Set::snapshot(ChangeWriter& out) const {
  for_each([&](std::string_view member) { record_change(&out, kAdd, member); });
}

std::size_t Set::snapshot_bytes() const { return members_.bytes() + 2 * size(); }

bool Set::replay(ChangeReader& in) {
  while (!in.done()) {
    const std::uint8_t opcode = in.opcode();
    const std::string_view member = in.text();
    if (!in.ok()) return false;
    const bool applied = opcode == kAdd ? add(member) : opcode == kErase && erase(member);
    if (!applied) return false;
  }
  return true;
}

}  // namespace dewar::storage
