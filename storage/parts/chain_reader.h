// Follows the chains of a head through their words, for recovery and for checking.
#pragma once

#include "storage/base/visitor.h"
#include "storage/parts/part_layout.h"
#include "storage/space/record.h"
#include "storage/space/table_scan.h"

namespace dewar::storage {

// Visits each part in order, a chain at a time. False if a word is damaged or leads to no part, or
// if `visit` says false, which it must for a part that it has seen before. Any bytes are safe.
[[nodiscard]] bool follow_chains(const char* base, const SlotMap& map,
                                 std::span<const std::uint8_t> db_of, SlotRef head,
                                 Visitor<bool(ChainId, SlotRef, PartState)> visit);

// Whether the part inside a record is sound, if it has one. The rest of the record must be.
[[nodiscard]] bool packed_part_is_sound(const char* base, const SlotMap& map, SlotRef head);

}  // namespace dewar::storage
