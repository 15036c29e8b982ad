#include "storage/collections/sorted_rows.h"

#include <bit>

namespace dewar::storage {
namespace {

// The first eight bytes, as a number that has the keys' order. A part's fence holds its bits.
std::uint64_t prefix_of(std::string_view key) {
  std::uint64_t prefix = 0;
  if (key.size() >= sizeof prefix) {
    std::memcpy(&prefix, key.data(), sizeof prefix);
    return __builtin_bswap64(prefix);
  }
  for (std::size_t i = 0; i < key.size(); ++i)
    prefix |= std::uint64_t{static_cast<std::uint8_t>(key[i])} << (56 - 8 * i);
  return prefix;
}

}  // namespace

std::uint64_t SortedRows::value_bytes(PartEntry row) {
  const PartEntry::Fields fields = row.fields();
  SpillRef ref{0, fields.value.size()};
  if ((fields.spilled & kValueSpilled) != 0 && fields.value.size() == sizeof ref)
    std::memcpy(&ref, fields.value.data(), sizeof ref);
  return ref.size;
}

// Whether the part's first row is not above the key. It gives the part a fence.
bool SortedRows::starts_by(PartPosition part, std::string_view key) const {
  Part* const opened = entries_.chains().open(part);
  if (opened == nullptr) return false;
  const std::string_view first = key_of(opened->at(0));
  if (!part->has_fence) part->fence = std::bit_cast<double>(prefix_of(first));
  part->has_fence = true;
  return first <= key;
}

// A part is read only if its fence cannot tell.
PartPosition SortedRows::part_for(std::string_view key, std::uint64_t prefix) const {
  const auto starts_before = [&](PartPosition part) {
    const auto fence = std::bit_cast<std::uint64_t>(part->fence);
    return part->has_fence && fence != prefix ? fence < prefix : starts_by(part, key);
  };
  // Most searches of a stream are for its groups, which are usually all in the first part.
  const Chain& chain = entries_.chains().chain(ChainId::Ordered);
  const PartPosition second = chain.next(chain.first());
  return second && starts_before(second) ? chain.search(starts_before) : chain.first();
}

SortedRows::Position SortedRows::find(std::string_view key) const {
  Chains& chains = entries_.chains();
  if (!chains.host().usable() || !chains.chain(ChainId::Ordered).first()) return {};
  const std::uint64_t prefix = prefix_of(key);
  const PartPosition at = part_for(key, prefix);
  Part* const part = chains.open(at);
  if (part == nullptr) return {};
  const auto index = static_cast<unsigned>(count_leading(part->size(), [&](std::size_t i) {
    const std::string_view other = key_of(part->at(static_cast<unsigned>(i)));
    const std::uint64_t other_prefix = prefix_of(other);
    return other_prefix != prefix ? other_prefix < prefix : other < key;
  }));
  const bool matches = index < part->size() && key_of(part->at(index)) == key;
  return {at, index, {at, matches ? part->ordinal_at(index) : Part::kNone}};
}

std::uint64_t SortedRows::count_below(std::string_view key) const {
  const Position position = find(key);
  return position.part ? position.part.block->chain->rank_of(position.part) + position.index : 0;
}

void SortedRows::walk(std::string_view key, Order order, Collection::EntryVisitor visit) const {
  const Position start = find(key);
  const Part* const opened = start.part ? entries_.chains().open(start.part) : nullptr;
  if (opened == nullptr) return;
  const bool forward = order == Order::Forward;
  const Chain& chain = *start.part.block->chain;
  Part part = *opened;  // the visitor may open another
  unsigned index = start.index;
  for (PartPosition at = start.part;; index = forward ? 0 : part.size()) {
    while (forward ? index < part.size() : index > 0) {
      if (!visit(part.at(forward ? index++ : --index))) return;
    }
    at = forward ? chain.next(at) : chain.previous(at);
    if (!at || !entries_.chains().load(at, part)) return;
  }
}

void SortedRows::put(Pair row) {
  entries_.make_way_for(row);
  put(find(row.key), row);
}

void SortedRows::put(const Position& position, Pair row) {
  if (!position.part) return;
  if (!position.match) {
    return entries_.chains().insert(ChainId::Ordered, position.part, position.index,
                                    entries_.encode(row, 0));
  }
  entries_.release(at(position));
  entries_.chains().replace(position.match, entries_.encode(row, 0));
}

void SortedRows::append(Pair row) {
  entries_.make_way_for(row);
  const PartEntry entry = entries_.encode(row, 0);
  entries_.insert(ChainId::Ordered, size(), entry);
}

void SortedRows::erase(const Position& position) {
  if (!position.match) return;
  entries_.release(at(position));
  entries_.chains().erase(position.match);
}

void SortedRows::erase(std::uint64_t first, std::uint64_t count) {
  if (first > size() || count > size() - first) return;
  entries_.release(first, count);
  entries_.chains().erase(ChainId::Ordered, first, count);
}

}  // namespace dewar::storage
