// The vocabulary that storage/ shares with its callers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace dewar::storage {

// Wall-clock milliseconds since 1970. A key is expired once the clock is past its deadline.
using Millis = std::int64_t;
inline constexpr Millis kNoExpiry = 0;

using Db = unsigned;
inline constexpr Db kDatabases = 64;
// Redis's default, and all that the first release had.
inline constexpr Db kFirstDatabases = 16;
// Holds the server's own durable state. Never evicted, counted, or emptied by flush_all().
inline constexpr Db kSystemDb = kDatabases;

inline constexpr std::size_t kMaxKeyBytes = std::size_t{60} << 10;
inline constexpr std::size_t kMaxStringBytes = std::size_t{512} << 20;

// Stored in records: the numbers are part of the pool format.
enum class Type : std::uint8_t {
  None = 0,
  String = 1,
  List = 2,
  Set = 3,
  SortedSet = 4,
  Hash = 5,
  Stream = 6,
};
inline constexpr Type kLastType = Type::Stream;

enum class KeyHash : std::uint64_t {};

// Made by Session::key(). It borrows the name.
struct Key {
  std::string_view name;
  KeyHash hash{};
};

// A key that is about to be used, for Session::prefetch().
struct Lookup {
  KeyHash hash{};
  Db db = 0;
  bool writes = false;
};
// A place in a collection that is about to be used, for Session::prefetch_members().
struct MemberLookup {
  Lookup key;
  Type type = Type::None;
  bool at_back = false;     // of a list, rather than at its front
  bool uses_order = false;  // of a sorted set
  std::string_view member;
  double score = 0;             // that the member is about to get, or NaN
  std::size_t added_bytes = 0;  // roughly, if an entry is about to be written
};
inline constexpr std::size_t kMostLookups = 64;

// Whole pages of a pool, in bytes.
struct PageRange {
  static constexpr std::uint64_t kMostBytes = std::uint64_t{128} << 10;

  std::uint64_t at = 0;
  std::uint64_t bytes = 0;
};

enum class Status : std::uint8_t {
  Ok,
  NoRoom,         // the pool is full and the policy lets nothing more go
  TooLarge,       // it would not fit even if everything evictable went
  KeyTooLong,     // over kMaxKeyBytes
  StringTooLong,  // over kMaxStringBytes
  Damaged,        // a collection went bad in the pool while it was cold; it is dropped
  NotInMemory,    // try again once Session::wanted_pages() have been read
  SyncFailed,     // the medium refused a sync: nothing more may be acknowledged
};

// Why storage removed a key that no command asked it to remove.
enum class Removal : std::uint8_t { Expired, Evicted, Damaged };

enum class Policy : std::uint8_t {
  NoEviction,
  AllKeys,  // allkeys-lru and allkeys-lfu
  AllKeysRandom,
  Volatile,  // volatile-lru and volatile-lfu
  VolatileRandom,
  VolatileTtl,
};

class Clock {
 public:
  virtual ~Clock() = default;
  [[nodiscard]] virtual Millis now() const = 0;
  // For measuring intervals: nobody can set it.
  [[nodiscard]] virtual Millis steady() const { return now(); }
  // When the host booted, by this clock. Within a boot it changes only if the clock is set.
  [[nodiscard]] virtual Millis boot_time() const { return 0; }
};

const Clock& system_clock();

}  // namespace dewar::storage
