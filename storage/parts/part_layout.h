// How a collection is stored. docs/collection-format.md is the prose.
//
// A collection is entries in parts of a few KiB. A small one is a single part, inside its head. A
// large one has up to three chains of parts, which are linked through the parts' words. A part is
// live exactly if a live head's chain reaches it, so one store adds, replaces or frees any number.
//
//   part: | PartHeader | mask x2 | ends | tags | base entries | tail entries ... TailCells |
#pragma once

#include "storage/pool/layout.h"

namespace dewar::storage {

enum class ChainId : std::uint8_t {
  Ordered,  // in the order that clients see: by position, or by score and then member
  Hashed,   // by the members' hashes
  Spilled,  // pieces of the texts that are too long to lie in an entry, by their ids
};
inline constexpr unsigned kChains = 3;
static_assert(kChains <= kChainWords);

// Whether the chain's parts keep a hash of each entry's key.
constexpr bool is_tagged(Type type, ChainId chain) {
  return chain != ChainId::Spilled && type != Type::List && type != Type::String &&
         type != Type::Stream;
}

inline constexpr unsigned kMostBaseEntries = 128;
inline constexpr unsigned kMostTailEntries = 24;
inline constexpr unsigned kMostEntries = kMostBaseEntries + kMostTailEntries;
// Whatever a slot has beyond this is unused.
inline constexpr std::uint32_t kMostPartBytes = 8192;

// What makes a part's bytes a value. A change is written where this does not yet lead, and takes
// effect when this is stored.
struct PartState {
  static constexpr unsigned kBits = 19;

  std::uint8_t count = 0;  // of the entries that are not erased
  std::uint8_t tail = 0;   // entries added since the part was written
  std::uint8_t mask = 0;   // which of the two masks says what is erased

  [[nodiscard]] constexpr Word encode() const { return Word{mask} << 16 | Word{tail} << 8 | count; }
  static constexpr PartState decode(Word word) {
    return {static_cast<std::uint8_t>(word), static_cast<std::uint8_t>(word >> 8),
            static_cast<std::uint8_t>(word >> 16 & 1)};
  }
  bool operator==(const PartState&) const = default;
};

// A part's word, and each chain word of a wide slot, marked and sealed with its offset:
//   | check 8 | mark 1 | the next part's SlotRef, or zero 36 | PartState, or zero 19 |
struct Link {
  SlotRef next = SlotRef::None;
  PartState state;

  [[nodiscard]] constexpr Word encode(Offset at) const {
    return seal_marked(raw(next) << PartState::kBits | state.encode(), raw(at));
  }
  static constexpr std::optional<Link> decode(Word word, Offset at) {
    const std::optional<Word> bits = unseal_marked(word, raw(at));
    if (!bits) return std::nullopt;
    return Link{SlotRef{*bits >> PartState::kBits}, PartState::decode(*bits)};
  }
};
static_assert(PartState::kBits + kSlotRefBits == 55);

constexpr Offset chain_word(Offset commit_word, unsigned chain) {
  return commit_word + (1 + chain) * sizeof(Word);
}

struct PartHeader {
  std::uint32_t checksum;  // of the rest of this, and of the ends, tags and base entries
  std::uint8_t base_entries;
  std::uint8_t mask_bytes;  // of bits in each mask; a 2-byte check follows them
  std::uint8_t tagged;
  std::uint8_t zero;
};
static_assert(sizeof(PartHeader) == 8);
inline constexpr std::uint32_t kMaskCheckBytes = 2;

// Describes one tail entry. The first is last in the part, and the rest come before it.
struct TailCell {
  std::uint32_t checksum;  // of the rest of this, the entry, its number and the part's checksum
  std::uint32_t tag;
  std::uint16_t end;
  std::uint8_t
      position;  // how many entries, erased ones included, came before it when it was added
  std::uint8_t zero;
};
static_assert(sizeof(TailCell) == 12);

// An entry is | LEB128 of: the key's size << 2 | kValueSpilled | kKeySpilled | key | value |.
// A spilled key or value is a SpillRef in place of the bytes. A hash field that has a deadline
// has a needless zero byte at the end of its LEB128, and the deadline, a double, after its value.
inline constexpr unsigned kKeySpilled = 1;
inline constexpr unsigned kValueSpilled = 2;

struct SpillRef {
  double id;  // a whole number, so that the pieces are ordered as a sorted set's members are
  std::uint64_t size;
};
static_assert(sizeof(SpillRef) == 16);

// A long string is a list of blocks, all but the last of this size.
inline constexpr std::size_t kStringBlockBytes = 128;

}  // namespace dewar::storage
