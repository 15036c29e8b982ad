#include "storage/logged/table.h"

#include <algorithm>
#include <limits>
#include <new>
#include <utility>

#include "storage/types/member_hash.h"

namespace dewar::storage {
namespace {

// A lone segment grows from kFewestSlots to kSegmentSlots. Beyond that it splits.
constexpr std::size_t kFewestSlots = 8;
constexpr std::size_t kSegmentSlots = 512;
// The directory must leave a hash the bits that choose its slot. At this depth segments grow.
constexpr unsigned kDeepestSegment = 23;
constexpr std::uint64_t kHashRange = std::uint64_t{1} << 32;

}  // namespace

TableEntry* TableEntry::make(Pair pair) {
  const std::size_t bytes = pair.key.size() + pair.value.size();
  if (bytes > std::numeric_limits<std::uint32_t>::max()) throw std::bad_alloc();
  auto* entry = new (dram::allocate(sizeof(TableEntry) + bytes)) TableEntry;
  entry->key_size_ = pair.key.size();
  entry->value_size_ = pair.value.size();
  std::copy(pair.key.begin(), pair.key.end(), reinterpret_cast<char*>(entry + 1));
  entry->overwrite(pair.value);
  return entry;
}

void TableEntry::overwrite(std::string_view value) {
  std::copy(value.begin(), value.end(), reinterpret_cast<char*>(this + 1) + key_size_);
}

std::size_t Table::Segment::position(const TableEntry* entry, std::uint32_t hash) const {
  const std::size_t mask = slots.size() - 1;
  std::size_t at = hash & mask;
  while (slots[at].entry != entry) at = (at + 1) & mask;
  return at;
}

void Table::Segment::add(Slot slot) {
  slots[position(nullptr, slot.hash)] = slot;
  ++size;
}

void Table::Segment::remove(std::size_t hole) {
  const std::size_t mask = slots.size() - 1;
  for (std::size_t at = (hole + 1) & mask; slots[at].entry != nullptr; at = (at + 1) & mask) {
    const bool probed_past_hole = ((at - slots[at].hash) & mask) >= ((at - hole) & mask);
    if (probed_past_hole) slots[std::exchange(hole, at)] = slots[at];
  }
  slots[hole] = {};
  --size;
}

void Table::Segment::resize(std::size_t capacity) {
  const dram::Vector<Slot> old = std::exchange(slots, dram::Vector<Slot>(capacity));
  size = 0;
  for (const Slot& slot : old) {
    if (slot.entry != nullptr) add(slot);
  }
}

Table::Table() : segments_(1), directory_(1) { segments_[0].resize(kFewestSlots); }

Table::~Table() {
  for (const Segment& segment : segments_) {
    for (const Slot& slot : segment.slots) dram::release(slot.entry);
  }
}

TableEntry* Table::find(std::string_view key, std::uint32_t hash) const {
  const auto& slots = segments_[segment_of(hash)].slots;
  const std::size_t mask = slots.size() - 1;
  for (std::size_t at = hash & mask; slots[at].entry != nullptr; at = (at + 1) & mask) {
    if (slots[at].hash == hash && slots[at].entry->key() == key) return slots[at].entry;
  }
  return nullptr;
}

const TableEntry& Table::random() const {
  // Fair because segments are of one size, and quick because merging keeps them from being sparse.
  for (;;) {
    const auto& slots = segments_[random_below(segments_.size())].slots;
    if (const TableEntry* entry = slots[random_below(slots.size())].entry) return *entry;
  }
}

void Table::for_each(PairVisitor visit) const {
  constexpr std::size_t kAhead = 16;
  for (const Segment& segment : segments_) {
    const auto& slots = segment.slots;
    for (std::size_t at = 0; at < slots.size(); ++at) {
      if (at + kAhead < slots.size()) __builtin_prefetch(slots[at + kAhead].entry);
      if (const TableEntry* entry = slots[at].entry) visit(entry->key(), entry->value());
    }
  }
}

std::uint64_t Table::scan(std::uint64_t cursor, std::size_t count, PairVisitor visit) const {
  const std::uint64_t id = member_hash_id();
  std::uint64_t from = cursor / kHashRange == id ? cursor % kHashRange : 0;
  for (std::size_t seen = 0; seen < count && from < kHashRange;) {
    const Segment& segment = segments_[segment_of(from)];
    const std::uint64_t end = segment.first + segment.span();
    // Hashes are uniform, so this much of the range holds about as many entries as are wanted.
    const std::size_t wanted = count - seen;
    const std::uint64_t to = wanted >= segment.size
                                 ? end
                                 : std::min(end, from + 1 + segment.span() * wanted / segment.size);
    for (const Slot& slot : segment.slots) {
      if (slot.entry == nullptr || slot.hash < from || slot.hash >= to) continue;
      visit(slot.entry->key(), slot.entry->value());
      ++seen;
    }
    from = to;
  }
  return from == kHashRange ? 0 : id * kHashRange + from;
}

TableEntry* Table::insert(Pair pair, std::uint32_t hash) {
  for (;;) {
    const std::uint32_t index = segment_of(hash);
    Segment& segment = segments_[index];
    const std::size_t capacity = segment.slots.size();
    if (segment.size < capacity / 4 * 3) {
      TableEntry* entry = TableEntry::make(pair);
      segment.add({entry, hash});
      ++size_;
      return entry;
    }
    if (capacity < kSegmentSlots || segment.depth == kDeepestSegment) {
      segment.resize(capacity * 2);
    } else {
      split(index);
    }
  }
}

void Table::replace(TableEntry* entry, std::uint32_t hash, std::string_view value) {
  if (value.size() == entry->value().size()) return entry->overwrite(value);
  Segment& segment = segments_[segment_of(hash)];
  segment.slots[segment.position(entry, hash)].entry = TableEntry::make({entry->key(), value});
  dram::release(entry);
}

void Table::erase(TableEntry* entry, std::uint32_t hash) {
  Segment& segment = segments_[segment_of(hash)];
  segment.remove(segment.position(entry, hash));
  dram::release(entry);
  --size_;

  while (merge(segment_of(hash))) {
  }
  if (segments_.size() > 1) return;
  if (depth_ > 0) {
    directory_ = dram::Vector<std::uint32_t>(1);
    depth_ = 0;
    segments_.shrink_to_fit();
  }
  const std::size_t capacity = segments_[0].slots.size();
  if (capacity > kFewestSlots && size_ < capacity / 8) segments_[0].resize(capacity / 2);
}

// Points the directory's entries for a segment's range at it.
void Table::publish(std::uint32_t index) {
  const Segment& segment = segments_[index];
  const unsigned shift = 32 - depth_;
  std::fill_n(&directory_[std::uint64_t{segment.first} >> shift], segment.span() >> shift, index);
}

void Table::split(std::uint32_t index) {
  if (segments_[index].depth == depth_) {
    dram::Vector<std::uint32_t> doubled(directory_.size() * 2);
    for (std::size_t at = 0; at < doubled.size(); ++at) doubled[at] = directory_[at / 2];
    directory_.swap(doubled);
    ++depth_;
  }
  const Segment& whole = segments_[index];
  const auto middle = static_cast<std::uint32_t>(whole.first + whole.span() / 2);
  Segment low{dram::Vector<Slot>(kSegmentSlots), 0, whole.first, whole.depth + 1};
  Segment high{dram::Vector<Slot>(kSegmentSlots), 0, middle, whole.depth + 1};
  for (const Slot& slot : whole.slots) {
    if (slot.entry != nullptr) (slot.hash < middle ? low : high).add(slot);
  }
  segments_.push_back(std::move(high));
  segments_[index] = std::move(low);
  publish(segments_.size() - 1);
}

// Undoes a split if the two halves have become sparse.
bool Table::merge(std::uint32_t index) {
  constexpr std::size_t kSparse = kSegmentSlots * 3 / 8;
  Segment& kept = segments_[index];
  if (kept.depth == 0 || kept.size > kSparse) return false;
  const std::uint32_t other = segment_of(kept.first ^ kept.span());
  Segment& gone = segments_[other];
  if (gone.depth != kept.depth || kept.size + gone.size > kSparse) return false;

  for (const Slot& slot : gone.slots) {
    if (slot.entry != nullptr) kept.add(slot);
  }
  kept.first = std::min(kept.first, gone.first);
  --kept.depth;
  publish(index);
  if (&gone != &segments_.back()) {
    gone = std::move(segments_.back());
    publish(other);
  }
  segments_.pop_back();
  return true;
}

}  // namespace dewar::storage
