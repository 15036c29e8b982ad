#include "storage/collections/parted_sorted_set.h"

namespace dewar::storage {
namespace {

// Up to this size, ZSCAN returns the set whole and in order, as in Redis.
constexpr std::uint64_t kMostUnhashedMembers = 128;

}  // namespace

std::optional<double> PartedSortedSet::score(std::string_view member) const {
  const Cursor found = entries_.find(member, entries_.tag_of(member));
  return found ? std::optional(entries_.at(found).score()) : std::nullopt;
}

Cursor PartedSortedSet::in_order(Cursor found, std::string_view member) const {
  if (!found || !is_hashed()) return found;
  const PartEntry entry = entries_.at(found);
  const PartPosition part =
      entries_.part_for(ChainId::Ordered, entry.score(),
                        [&](PartEntry other) { return entries_.key_of(other) <= member; });
  const Cursor twin = part ? entries_.find_in(part, member, entry.tag) : Cursor{};
  if (!twin) entries_.chains().fail_as_damaged();
  return twin;
}

std::optional<std::size_t> PartedSortedSet::rank(std::string_view member) const {
  const Cursor found = in_order(entries_.find(member, entries_.tag_of(member)), member);
  return found ? std::optional(entries_.rank_of(found)) : std::nullopt;
}

std::size_t PartedSortedSet::count_below(double score, bool or_equal) const {
  return entries_.count_below(ChainId::Ordered, score,
                              [&](PartEntry /*entry*/) { return or_equal; });
}

std::size_t PartedSortedSet::count_below(std::string_view member, bool or_equal) const {
  return entries_.count_while([&](PartEntry entry) {
    return or_equal ? entries_.key_of(entry) <= member : entries_.key_of(entry) < member;
  });
}

void PartedSortedSet::walk(std::size_t first, std::size_t count, Order order,
                           ScoredVisitor visit) const {
  entries_.walk(ChainId::Ordered, first, count, order, [&](PartEntry entry) {
    visit(entries_.key_of(entry), entry.score());
    return true;
  });
}

std::uint64_t PartedSortedSet::scan(std::uint64_t cursor, std::size_t count,
                                    ScoredVisitor visit) const {
  return entries_.scan(cursor, count,
                       [&](PartEntry entry) { visit(entries_.key_of(entry), entry.score()); });
}

void PartedSortedSet::insert_in_order(std::string_view member, PartEntry entry) {
  const auto before = [&](PartEntry other) { return entries_.key_of(other) < member; };
  const PartPosition part = entries_.part_for(ChainId::Ordered, entry.score(), before);
  entries_.chains().insert(ChainId::Ordered, part, entries_.count_in(part, entry.score(), before),
                           entry);
}

std::optional<double> PartedSortedSet::set(std::string_view member, double score) {
  entries_.make_way_for({member, bytes_of(score)});
  const std::uint32_t tag = entries_.tag_of(member);
  const Cursor found = entries_.find(member, tag);
  if (!found) {
    const PartEntry entry = entries_.encode({member, bytes_of(score)}, tag);
    insert_in_order(member, entry);
    is_hashed() ? entries_.insert_hashed(found, entry)
                : void(entries_.hash_if_over(kMostUnhashedMembers));
    return std::nullopt;
  }
  const double old = entries_.at(found).score();
  if (old == score) return old;
  const Cursor twin = in_order(found, member);
  if (!twin) return old;
  const PartEntry entry = entries_.with_score(entries_.at(found), score);
  if (is_hashed()) entries_.chains().replace(found, entry);
  entries_.chains().erase(twin);
  insert_in_order(member, entry);
  return old;
}

bool PartedSortedSet::erase(std::string_view member) {
  const Cursor found = entries_.find(member, entries_.tag_of(member));
  const Cursor twin = in_order(found, member);
  if (!twin) return false;
  entries_.release(entries_.at(twin));
  if (is_hashed()) entries_.chains().erase(found);
  entries_.chains().erase(twin);
  return true;
}

void PartedSortedSet::erase_ranks(std::size_t first, std::size_t count) {
  Chains& chains = entries_.chains();
  if (count == size()) {
    for (const ChainId id : {ChainId::Ordered, ChainId::Hashed, ChainId::Spilled})
      chains.erase(id, 0, chains.size(id));
    return;
  }
  if (is_hashed()) {
    entries_.walk(ChainId::Ordered, first, count, Order::Forward, [&](PartEntry entry) {
      const Cursor found = entries_.find(entries_.key_of(entry), entry.tag);
      found&& is_hashed() ? chains.erase(found) : chains.fail_as_damaged();
      return true;
    });
  }
  entries_.release(first, count);
  chains.erase(ChainId::Ordered, first, count);
}

}  // namespace dewar::storage
