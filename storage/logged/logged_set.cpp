#include "storage/logged/logged_set.h"

#include "storage/logged/opcodes.h"
#include "storage/logged/record_change.h"

namespace dewar::storage {
namespace {

std::size_t place_ascending(const Packed& members, std::string_view member) {
  const auto value = integer_member(member);
  const auto before = [&](std::size_t index) { return integer_member(members[index].key) < value; };
  // A snapshot arrives in order.
  if (members.size() == 0 || before(members.size() - 1)) return members.size();
  return count_leading(members.size(), before);
}

}  // namespace

void LoggedSet::for_each(TextVisitor visit) const {
  members_.for_each([&](std::string_view member, std::string_view) { visit(member); });
}

std::uint64_t LoggedSet::scan(std::uint64_t cursor, std::size_t count, TextVisitor visit) const {
  return members_.scan(cursor, count,
                       [&](std::string_view member, std::string_view) { visit(member); });
}

bool LoggedSet::add(std::string_view member) {
  only_integers_ = only_integers_ && integer_member(member).has_value();
  const FieldMap::Placement place = only_integers_ ? place_ascending : nullptr;
  if (members_.put({member, {}}, place) != FieldMap::Outcome::Added) return false;
  record_change(log(), opcodes::set::kAdd, member);
  return true;
}

bool LoggedSet::erase(std::string_view member) {
  return members_.erase(member, [&] { record_change(log(), opcodes::set::kErase, member); });
}

void LoggedSet::snapshot(ChangeWriter& out) const {
  for_each([&](std::string_view member) { record_change(&out, opcodes::set::kAdd, member); });
}

std::size_t LoggedSet::snapshot_bytes() const { return members_.bytes() + 2 * size(); }

}  // namespace dewar::storage
