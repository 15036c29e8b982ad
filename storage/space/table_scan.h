// Makes sense of a pool's tables and extent words, for recovery and for checking. Nothing here
// writes, and any bytes are safe.
#pragma once

#include <string>
#include <tuple>

#include "storage/space/record.h"

namespace dewar::storage {

struct TableScan {
  static constexpr std::uint8_t kNoDb = 0xFF;
  static constexpr std::uint8_t kParts = 0xFE;  // in place of a database, for a chunk of parts

  // Gives `map` the class of every chunk that a database owns.
  TableScan(const char* base, const std::vector<bool>& quarantined, SlotMap& map);

  std::array<KeyspaceId, kSystemDb + 1> keyspaces{};  // zero where the word is damaged
  KeyspaceIds unused_ids;                             // no word of the pool names any of these
  std::vector<std::uint8_t> db_of;                    // by chunk
  std::vector<Offset> stale;  // table words to zero before any chunk is handed out
  std::vector<std::string> damage;
};

// A line for each copy of a state word that is neither zero nor sealed.
std::vector<std::string> damaged_state_words(std::span<const char> pool);

struct FoundExtent {
  SlotRef owner;
  std::uint32_t sequence;
  SlotRef slot;
  bool operator<(const FoundExtent& other) const {
    return std::tie(owner, sequence, slot) < std::tie(other.owner, other.sequence, other.slot);
  }
};

// Calls keep() for each extent that continues a live owner's sequence, in order, and drop() for
// the rest: those of a dead owner, past a gap, or left twice by a relocation.
template <class IsLive, class Keep, class Drop>
void link_extents(std::vector<FoundExtent>& found, IsLive owner_is_live, Keep keep, Drop drop) {
  std::sort(found.begin(), found.end());
  SlotRef owner = SlotRef::None;
  std::uint32_t expected = 0;
  for (const FoundExtent& extent : found) {
    if (extent.owner != owner) expected = 0;
    owner = extent.owner;
    if (extent.sequence == expected && owner_is_live(extent)) {
      keep(extent);
      ++expected;
    } else {
      drop(extent);
    }
  }
}

// Calls visit(SlotRef, Offset, CommitWord) for each word of a chunk that is not zero.
template <class Visit>
void for_each_word(const char* base, const SlotMap& map, ChunkId chunk, Visit visit) {
  const ClassId size_class = map.class_of(chunk);
  const std::uint32_t slots = size_class == kRunClass ? 1 : map.size_class(size_class).slots;
  const std::uint32_t shift = size_class == kRunClass ? 0 : map.size_class(size_class).word_shift;
  const SlotRef first = map.geometry().slot(chunk, 0);
  const Offset words = map.word_offset(first);
  for (std::uint32_t index = 0; index < slots; ++index) {
    const Offset at = words + (index << shift);
    if (const Word word = load_word(base + raw(at)); word != 0)
      visit(SlotRef{raw(first) + index}, at, CommitWord(word));
  }
}

}  // namespace dewar::storage
