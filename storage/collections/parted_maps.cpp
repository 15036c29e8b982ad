#include "storage/collections/parted_maps.h"

#include "storage/types/member_hash.h"

namespace dewar::storage {
namespace {

// Redis keeps a predictable order up to this size, and clients have come to rely on it.
constexpr std::uint64_t kMostOrderedMembers = 512;

PartEntry random_entry(Collection& entries) {
  const ChainId id = entries.member_chain();
  return entries.at(entries.seek(id, random_below(std::max<std::uint64_t>(entries.size(id), 1))));
}

void hash_if_large(Collection& entries) {
  if (entries.member_chain() == ChainId::Ordered && entries.hash_if_over(kMostOrderedMembers))
    entries.chains().erase(ChainId::Ordered, 0, entries.size(ChainId::Ordered));
}

// `rank` counts only while the collection is ordered.
void add_entry(Collection& entries, Cursor miss, std::uint64_t rank, PartEntry entry) {
  if (entries.member_chain() == ChainId::Hashed) return entries.insert_hashed(miss, entry);
  entries.insert(ChainId::Ordered, rank, entry);
  hash_if_large(entries);
}

bool erase_entry(Collection& entries, Cursor found) {
  if (!found) return false;
  entries.release(entries.at(found));
  entries.chains().erase(found);
  return true;
}

}  // namespace

std::optional<std::string_view> PartedHash::get(std::string_view field) const {
  const Cursor found = entries_.find(field, entries_.tag_of(field));
  return found ? std::optional(entries_.value_of(entries_.at(found))) : std::nullopt;
}

Pair PartedHash::random() const {
  const PartEntry entry = random_entry(entries_);
  return {entries_.key_of(entry), entries_.value_of(entry)};
}

void PartedHash::for_each(PairVisitor visit) const {
  entries_.walk(entries_.member_chain(), 0, size(), Order::Forward, [&](PartEntry entry) {
    visit(entries_.key_of(entry), entries_.value_of(entry));
    return true;
  });
}

std::uint64_t PartedHash::scan(std::uint64_t cursor, std::size_t count, PairVisitor visit) const {
  return entries_.scan(cursor, count, [&](PartEntry entry) {
    visit(entries_.key_of(entry), entries_.value_of(entry));
  });
}

bool PartedHash::set(std::string_view field, std::string_view value) {
  entries_.make_way_for({field, value});
  const std::uint32_t tag = entries_.tag_of(field);
  const Cursor found = entries_.find(field, tag);
  if (!found) {
    add_entry(entries_, found, size(), entries_.encode({field, value}, tag));
    return true;
  }
  const PartEntry old = entries_.at(found);
  if (const PartEntry::Fields fields = old.fields();
      (fields.spilled & kValueSpilled) == 0 && fields.value == value)
    return false;
  entries_.release(old);
  entries_.chains().replace(found, entries_.encode({field, value}, tag));
  hash_if_large(entries_);
  return false;
}

bool PartedHash::erase(std::string_view field) {
  return erase_entry(entries_, entries_.find(field, entries_.tag_of(field)));
}

bool PartedSet::contains(std::string_view member) const {
  return static_cast<bool>(entries_.find(member, tag_of(member)));
}

std::string_view PartedSet::random() const { return entries_.key_of(random_entry(entries_)); }

void PartedSet::for_each(TextVisitor visit) const {
  entries_.walk(entries_.member_chain(), 0, size(), Order::Forward, [&](PartEntry entry) {
    visit(entries_.key_of(entry));
    return true;
  });
}

std::uint64_t PartedSet::scan(std::uint64_t cursor, std::size_t count, TextVisitor visit) const {
  return entries_.scan(cursor, count, [&](PartEntry entry) { visit(entries_.key_of(entry)); });
}

// Where a new member goes in a small set: last, unless it and all the others are integers.
std::uint64_t PartedSet::rank_for(std::string_view member) const {
  const std::optional<std::int64_t> value = integer_member(member);
  if (!value || entries_.member_chain() == ChainId::Hashed) return size();
  const Chain& chain = entries_.chains().chain(ChainId::Ordered);
  for (PartPosition at = chain.first(); at; at = chain.next(at)) {
    const Part* const part = entries_.chains().open(at);
    if (part == nullptr || (part->common_tag_bits() & 1) == 0) return size();
  }
  return entries_.count_while(
      [&](PartEntry entry) { return integer_member(entry.fields().key) < value; });
}

bool PartedSet::add(std::string_view member) {
  entries_.make_way_for({member, {}});
  const std::uint32_t tag = tag_of(member);
  const Cursor found = entries_.find(member, tag);
  if (found) return false;
  const std::uint64_t rank = rank_for(member);
  add_entry(entries_, found, rank, entries_.encode({member, {}}, tag));
  return true;
}

bool PartedSet::erase(std::string_view member) {
  return erase_entry(entries_, entries_.find(member, tag_of(member)));
}

}  // namespace dewar::storage
