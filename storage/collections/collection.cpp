#include "storage/collections/collection.h"

namespace dewar::storage {
namespace {

// A hash or set keeps its order up to this many parts, which hold 64 KiB even if half are wasted.
constexpr std::size_t kMostSearchedParts = 34;
constexpr auto kNever = [](PartEntry /*entry*/) { return false; };

}  // namespace

PartEntry Collection::encode(Pair pair, std::uint32_t tag, std::size_t extra) {
  PartEntry::Fields fields{pair.key, pair.value};
  std::array<SpillRef, 2> refs{};
  for (SpillRef& ref : refs) {
    if (fits_inline(fields.key.size() + fields.value.size() + extra)) break;
    const bool key = fields.key.size() > fields.value.size();
    std::string_view& longer = key ? fields.key : fields.value;
    ref = spill(longer);
    longer = bytes_of(ref);
    fields.spilled |= key ? kKeySpilled : kValueSpilled;
  }
  return PartEntry::encode(fields, tag, encoded_);
}

PartEntry Collection::with_score(PartEntry entry, double score) {
  PartEntry::Fields fields = entry.fields();
  fields.value = bytes_of(score);
  return PartEntry::encode(fields, entry.tag, encoded_);
}

// A new text gets the highest id, so its pieces go at the end.
SpillRef Collection::spill(std::string_view text) {
  if (host_.usable()) host_.fail(host_.could_fit(text.size()));
  const std::uint64_t pieces = size(ChainId::Spilled);
  const SpillRef ref{pieces == 0 ? 0 : at(seek(ChainId::Spilled, pieces - 1)).score() + 1,
                     text.size()};
  while (!text.empty() && host_.usable()) {
    const std::string_view piece = text.substr(0, inline_bytes() - sizeof ref.id);
    text.remove_prefix(piece.size());
    insert(ChainId::Spilled, size(ChainId::Spilled),
           PartEntry::encode({piece, bytes_of(ref.id)}, 0, encoded_));
  }
  return ref;
}

std::optional<SpillRef> Collection::read_ref(std::string_view field) {
  SpillRef ref{};
  const Directory* const directory = chains_.directory();
  if (field.size() == sizeof ref) std::memcpy(&ref, field.data(), sizeof ref);
  if (ref.size != 0 && directory != nullptr && ref.size <= directory->bytes) return ref;
  chains_.fail_as_damaged();
  return std::nullopt;
}

std::string_view Collection::gather(std::string_view field) {
  const std::optional<SpillRef> ref = read_ref(field);
  if (!ref) return {};
  std::string& text = host_.buffer();
  text.reserve(ref->size);
  const std::uint64_t first = count_below(ChainId::Spilled, ref->id, kNever);
  walk(ChainId::Spilled, first, size(ChainId::Spilled) - first, Order::Forward,
       [&](PartEntry piece) {
         if (piece.score() == ref->id) text += piece.fields().key;
         return piece.score() == ref->id && text.size() < ref->size;
       });
  if (text.size() != ref->size) chains_.fail_as_damaged();
  return text;
}

void Collection::erase_spilled(std::string_view field) {
  const std::optional<SpillRef> ref = read_ref(field);
  if (!ref) return;
  const std::uint64_t first = count_below(ChainId::Spilled, ref->id, kNever);
  const std::uint64_t end = count_below(ChainId::Spilled, ref->id + 1, kNever);
  first < end ? chains_.erase(ChainId::Spilled, first, end - first) : chains_.fail_as_damaged();
}

void Collection::release(PartEntry entry) {
  const PartEntry::Fields fields = entry.fields();
  if ((fields.spilled & kKeySpilled) != 0) erase_spilled(fields.key);
  if ((fields.spilled & kValueSpilled) != 0) erase_spilled(fields.value);
}

void Collection::release(std::uint64_t first, std::uint64_t count) {
  if (size(ChainId::Spilled) == 0) return;
  walk(ChainId::Ordered, first, count, Order::Forward, [this](PartEntry entry) {
    release(entry);
    return size(ChainId::Spilled) != 0;
  });
}

Cursor Collection::seek(ChainId id, std::uint64_t rank) {
  if (rank >= size(id)) return {};
  const PartPosition at = chains_.chain(id).seek(rank);
  Part* const part = chains_.open(at);
  return {at, part != nullptr ? part->ordinal_at(static_cast<unsigned>(rank)) : Part::kNone};
}

std::uint64_t Collection::rank_of(Cursor cursor) {
  Part* const part = chains_.open(cursor.part);
  return part != nullptr
             ? cursor.part.block->chain->rank_of(cursor.part) + part->index_of(cursor.ordinal)
             : 0;
}

// The visitor may use other chains, and may read this one.
void Collection::walk(ChainId id, std::uint64_t first, std::uint64_t count, Order order,
                      EntryVisitor visit) {
  if (count == 0 || first + count > size(id)) return;
  const Chain& chain = chains_.chain(id);
  const bool forward = order == Order::Forward;
  std::uint64_t index = forward ? first : first + count - 1;
  Part part;
  PartPosition at = chain.seek(index);
  while (chains_.load(at, part)) {
    for (; index < part.size(); forward ? ++index : --index) {
      if (!visit(part.at(static_cast<unsigned>(index))) || --count == 0) return;
    }
    at = forward ? chain.next(at) : chain.previous(at);
    index = forward ? 0 : at->state.count - 1;
  }
  // The rest of the walk is asked for too, or each part would take a try of its own.
  count += forward ? index : at->state.count - 1 - index;
  for (; at && count > 0 && host_.status() == Status::NotInMemory;
       at = forward ? chain.next(at) : chain.previous(at)) {
    static_cast<void>(host_.session().slot_ready(at->slot));
    count -= std::min<std::uint64_t>(count, at->state.count);
  }
}

void Collection::insert(ChainId id, std::uint64_t rank, PartEntry entry) {
  if (!host_.usable()) return;
  const Chain& chain = chains_.chain(id);
  const PartPosition at = chain.first() ? chain.seek(rank) : PartPosition{};
  chains_.insert(id, at, static_cast<unsigned>(rank), entry);
}

bool Collection::has_key(PartEntry entry, std::string_view key) {
  const PartEntry::Fields fields = entry.fields();
  if ((fields.spilled & kKeySpilled) == 0) return fields.key == key;
  const std::optional<SpillRef> ref = read_ref(fields.key);
  return ref && ref->size == key.size() && gather(fields.key) == key;
}

double Collection::read_fence(PartPosition at) {
  Part part;
  if (!chains_.load(at, part)) return 0;
  at->fence = at.block->chain->id() == ChainId::Hashed ? part.least_tag() : part.at(0).score();
  at->has_fence = true;
  return at->fence;
}

PartPosition Collection::part_with(std::uint32_t tag) {
  return chains_.chain(ChainId::Hashed)
      .search(
          tag, [this](PartPosition at) { return fence(at); },
          [](PartPosition /*at*/) { return false; });
}

Cursor Collection::find_in(PartPosition at, std::string_view member, std::uint32_t tag) {
  const Part* const part = chains_.open(at);
  unsigned ordinal = part != nullptr ? part->find(tag, 0) : Part::kNone;
  while (ordinal != Part::kNone && !has_key(part->entry(ordinal), member))
    ordinal = part->find(tag, ordinal + 1);
  return {at, ordinal};
}

// Entries with the same tag may lie on both sides of a fence that equals it.
Cursor Collection::find(std::string_view member, std::uint32_t tag) {
  const ChainId id = member_chain();
  const Chain& chain = chains_.chain(id);
  if (size(id) == 0) return {};
  const bool hashed = id == ChainId::Hashed;
  PartPosition at = hashed ? part_with(tag) : chain.first();
  for (;;) {
    const Cursor found = find_in(at, member, tag);
    if (found) return found;
    at = chain.next(at);
    if (!at || !host_.usable() || (hashed && fence(at) > tag)) return found;
  }
}

Cursor Collection::find_if(std::uint32_t tag, EntryVisitor matches) {
  if (size(ChainId::Hashed) == 0) return {};
  const Chain& chain = chains_.chain(ChainId::Hashed);
  PartPosition at = part_with(tag);
  do {
    if (const Cursor found = find_in_if(at, tag, matches)) return found;
    at = chain.next(at);
  } while (at && host_.usable() && fence(at) <= tag);
  return {};
}

Cursor Collection::find_in_if(PartPosition at, std::uint32_t tag, EntryVisitor matches) {
  const Part* const part = chains_.open(at);
  unsigned ordinal = part != nullptr ? part->find(tag, 0) : Part::kNone;
  while (ordinal != Part::kNone && !matches(part->entry(ordinal)))
    ordinal = part->find(tag, ordinal + 1);
  return {at, ordinal};
}

void Collection::insert_hashed(Cursor miss, PartEntry entry) {
  if (host_.usable()) chains_.insert(ChainId::Hashed, miss.part, miss.part->state.count, entry);
}

bool Collection::hash_if_over(std::uint64_t most) {
  const std::uint64_t entries = size(ChainId::Ordered);
  // Tests use parts of a few hundred bytes, and reach the hashed form with fewer entries too.
  const std::uint32_t part_bytes = host_.engine().parts().part_bytes();
  const bool too_many = entries > (part_bytes < kLineAlignedSlotBytes ? most / 32 : most);
  if (!too_many && !chains_.chain(ChainId::Ordered).has_more_parts_than(kMostSearchedParts))
    return false;
  chains_.make_large();
  std::vector<PartEntry> all;
  walk(ChainId::Ordered, 0, entries, Order::Forward, [&](PartEntry entry) {
    all.push_back(entry);
    return true;
  });
  sort_by_tag(all);
  chains_.append(ChainId::Hashed, all);
  return true;
}

// A cursor is the least tag that is still to come. Entries with one tag are visited in one call.
std::uint64_t Collection::scan(std::uint64_t cursor, std::size_t count,
                               Visitor<void(PartEntry)> visit) {
  if (member_chain() == ChainId::Ordered) {
    walk(ChainId::Ordered, 0, size(ChainId::Ordered), Order::Forward, [&](PartEntry entry) {
      visit(entry);
      return true;
    });
    return 0;
  }
  // A larger one came from the logged form of this collection, whose order was different.
  const std::uint32_t from = cursor > UINT32_MAX ? 0 : static_cast<std::uint32_t>(cursor);
  const Chain& chain = chains_.chain(ChainId::Hashed);
  std::vector<PartEntry> entries;
  std::size_t seen = 0;
  std::uint32_t last = 0;
  Part part;
  for (PartPosition at = part_with(from); at && chains_.load(at, part); at = chain.next(at)) {
    entries.clear();
    part.append_to(entries);
    sort_by_tag(entries);
    for (const PartEntry entry : entries) {
      if (entry.tag < from) continue;
      if (seen++ >= std::max<std::size_t>(count, 1) && entry.tag > last) return entry.tag;
      last = entry.tag;
      visit(entry);
    }
  }
  return 0;
}

bool Collection::first_satisfies(PartPosition at, EntryVisitor before) {
  Part part;
  return chains_.load(at, part) && before(part.at(0));
}

PartPosition Collection::part_for(ChainId id, double score, EntryVisitor tie) {
  const Chain& chain = chains_.chain(id);
  if (!chain.first()) return {};
  return chain.search(
      score, [this](PartPosition at) { return fence(at); },
      [&](PartPosition at) {
        return first_satisfies(
            at, [&](PartEntry entry) { return entry.score() == score && tie(entry); });
      });
}

unsigned Collection::count_in(PartPosition at, double score, EntryVisitor tie) {
  Part* const part = at ? chains_.open(at) : nullptr;
  if (part == nullptr) return 0;
  part->prefetch_entries();
  return static_cast<unsigned>(count_leading(part->size(), [&](std::size_t index) {
    const PartEntry entry = part->at(static_cast<unsigned>(index));
    return entry.score() != score ? entry.score() < score : tie(entry);
  }));
}

std::uint64_t Collection::count_below(ChainId id, double score, EntryVisitor tie) {
  if (size(id) == 0) return 0;
  const PartPosition at = part_for(id, score, tie);
  const std::uint64_t count = chains_.chain(id).rank_of(at) + count_in(at, score, tie);
  return host_.usable() ? count : 0;
}

std::uint64_t Collection::count_while(EntryVisitor before) {
  if (size(ChainId::Ordered) == 0) return 0;
  const Chain& chain = chains_.chain(ChainId::Ordered);
  const PartPosition at =
      chain.search([&](PartPosition each) { return first_satisfies(each, before); });
  Part part;
  if (!chains_.load(at, part)) return 0;
  return chain.rank_of(at) + count_leading(part.size(), [&](std::size_t index) {
           return before(part.at(static_cast<unsigned>(index)));
         });
}

}  // namespace dewar::storage
