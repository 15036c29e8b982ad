// The opcodes of each type's log. docs/change-format.md gives their operands.
#pragma once

#include <cstdint>

namespace dewar::storage::opcodes {

namespace string {
inline constexpr std::uint8_t kWrite = 1;
}

namespace list {
inline constexpr std::uint8_t kAppend = 1;
inline constexpr std::uint8_t kInsert = 2;
inline constexpr std::uint8_t kSet = 3;
inline constexpr std::uint8_t kErase = 4;
}  // namespace list

namespace set {
inline constexpr std::uint8_t kAdd = 1;
inline constexpr std::uint8_t kErase = 2;
}  // namespace set

namespace sorted_set {
inline constexpr std::uint8_t kSet = 1;
inline constexpr std::uint8_t kErase = 2;
inline constexpr std::uint8_t kEraseRanks = 3;
}  // namespace sorted_set

namespace hash {
inline constexpr std::uint8_t kSet = 1;
inline constexpr std::uint8_t kErase = 2;
}  // namespace hash

}  // namespace dewar::storage::opcodes
