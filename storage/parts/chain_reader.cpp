#include "storage/parts/chain_reader.h"

#include "storage/parts/part.h"

namespace dewar::storage {

bool follow_chains(const char* base, const SlotMap& map, std::span<const std::uint8_t> db_of,
                   SlotRef head, Visitor<bool(ChainId, SlotRef, PartState)> visit) {
  const auto read = [base](Offset at) { return Link::decode(load_word(base + raw(at)), at); };
  bool has_entries = false;
  for (unsigned chain = 0; chain < kChains; ++chain) {
    std::optional<Link> link = read(chain_word(map.word_offset(head), chain));
    while (link && link->next != SlotRef::None) {
      const SlotRef part = link->next;
      if (!map.is_slot(part) || db_of[map.geometry().chunk_of(part)] != TableScan::kParts)
        return false;
      link = read(map.word_offset(part));
      if (!link || link->state.count == 0 || !visit(static_cast<ChainId>(chain), part, link->state))
        return false;
      has_entries |= static_cast<ChainId>(chain) != ChainId::Spilled;
    }
    if (!link) return false;
  }
  return has_entries;
}

bool packed_part_is_sound(const char* base, const SlotMap& map, SlotRef head) {
  const Record record(base + raw(map.offset(head)));
  if (!record.packed()) return true;
  const std::optional<Word> word =
      unseal_marked(load_word(record.bytes() + kLengthOffset), kLengthSalt);
  const char* const bytes = record.bytes() + record.body_offset();
  const auto room = static_cast<std::uint32_t>(map.capacity(head) - record.body_offset());
  const PartState state = PartState::decode(word.value_or(0));
  if (state.count == 0 || !Part::is_sound(bytes, room, state)) return false;
  Part part;
  part.open(bytes, room, state);
  return part.tagged() == is_tagged(record.header().type, ChainId::Ordered);
}

}  // namespace dewar::storage
