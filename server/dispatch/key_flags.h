// What a command does to a key. That decides whether its user needs the right to read the key, to
// write it, or both.
#pragma once

#include <cstdint>

namespace dewar::server {

using KeyFlags = std::uint16_t;

// The first four say what happens to the key as a whole, and a key has one of them. The next four
// say what happens to the user's data in it, and decide which permission is needed.
enum KeyFlag : KeyFlags {
  kKeyReadOnly = 1U << 0,
  kKeyReadWrite = 1U << 1,
  kKeyOverwrite = 1U << 2,
  kKeyRemove = 1U << 3,
  kKeyAccess = 1U << 4,  // the data is returned, copied or computed with
  kKeyUpdate = 1U << 5,
  kKeyInsert = 1U << 6,
  kKeyDelete = 1U << 7,
  kNotKey = 1U << 8,  // a shard channel, which only cluster clients treat as a key
};

// The combinations that commands have. Each is followed by an example.
inline constexpr KeyFlags kPeeks = kKeyReadOnly;                                       // EXISTS
inline constexpr KeyFlags kReads = kKeyReadOnly | kKeyAccess;                          // GET
inline constexpr KeyFlags kReadsAndUpdates = kKeyReadWrite | kKeyAccess | kKeyUpdate;  // INCR
inline constexpr KeyFlags kPops = kKeyReadWrite | kKeyAccess | kKeyDelete;             // LPOP
inline constexpr KeyFlags kUpdates = kKeyReadWrite | kKeyUpdate;                       // HSET
inline constexpr KeyFlags kInserts = kKeyReadWrite | kKeyInsert;                       // LPUSH
inline constexpr KeyFlags kDeletesFrom = kKeyReadWrite | kKeyDelete;                   // HDEL
inline constexpr KeyFlags kOverwrites = kKeyOverwrite | kKeyUpdate;                    // SETEX
inline constexpr KeyFlags kCreates = kKeyOverwrite | kKeyInsert;                       // SETNX
inline constexpr KeyFlags kRemoves = kKeyRemove | kKeyDelete;                          // DEL

}  // namespace dewar::server
