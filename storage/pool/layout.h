// Everything that is stored in a pool, and nothing else. docs/pool-format.md is the prose.
//
//   | superblock x2 | state words x2 | lanes | chunks ... | redo log, if any |
//   table chunk: | a ChunkEntry for itself and for each chunk up to the next table chunk |
//   slot chunk:  | commit words, one a slot | slots of one size |
//   slot:        | RecordHeader | committed length, if logged | key | body ... |
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "storage/base/basics.h"

namespace dewar::storage {

static_assert(std::endian::native == std::endian::little);

using Word = std::uint64_t;

// Bytes from the start of the pool.
enum class Offset : std::uint64_t {};
constexpr std::uint64_t raw(Offset offset) { return static_cast<std::uint64_t>(offset); }
constexpr Offset operator+(Offset base, std::uint64_t bytes) { return Offset{raw(base) + bytes}; }

// A chunk's number, then a slot's number in it. A run of chunks is slot 0 of its first chunk.
// Chunk 0 is a table, so no slot is 0.
enum class SlotRef : std::uint64_t { None = 0 };
constexpr std::uint64_t raw(SlotRef slot) { return static_cast<std::uint64_t>(slot); }
inline constexpr unsigned kSlotRefBits = 36;

constexpr std::uint64_t raw(KeyHash hash) { return static_cast<std::uint64_t>(hash); }

using ChunkId = std::uint32_t;
using KeyspaceId = std::uint64_t;

constexpr std::uint64_t low_bits(unsigned count) { return (std::uint64_t{1} << count) - 1; }
constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

// ---- Sealed words: 56 bits of payload under an 8-bit check.

inline constexpr Word kSealMultiplier = 0x9E3779B97F4A7C15;
inline constexpr Word kPayloadMask = low_bits(56);

constexpr Word seal(Word payload, Word salt) {
  return payload | ((payload ^ salt) * kSealMultiplier & ~kPayloadMask);
}
constexpr bool is_sealed(Word word, Word salt) { return seal(word & kPayloadMask, salt) == word; }

// One flipped bit moves the product by the multiplier, shifted: that must change its top byte.
constexpr bool seal_catches_every_single_flip() {
  for (unsigned bit = 0; bit < 56; ++bit) {
    const Word top = kSealMultiplier << bit >> 56;
    if (top == 0 || top == 0xFF) return false;
  }
  return true;
}
static_assert(seal_catches_every_single_flip());

// 55 bits, marked so that a zeroed word is never a value.
constexpr Word seal_marked(Word value, Word salt) {
  return seal((value & low_bits(55)) | Word{1} << 55, salt);
}
constexpr std::optional<Word> unseal_marked(Word word, Word salt) {
  if (!is_sealed(word, salt) || (word >> 55 & 1) == 0) return std::nullopt;
  return word & low_bits(55);
}

// ---- The header.

inline constexpr std::uint64_t kPageBytes = 4096;
inline constexpr Word kSignature = 0x4C50'5241'5745'4489;            // "\x89DEWARPL"
inline constexpr Word kUnfinishedSignature = 0x3F3F'5241'5745'4489;  // "\x89DEWAR??"
inline constexpr std::uint32_t kFormatVersion = 1;
inline constexpr std::uint32_t kHashXxh3 = 1;

// The incompatible features that this release can read, as bits of State::Features. Whatever adds a
// kind of word, record, type or opcode takes the next bit, adds it here and to docs/pool-format.md,
// and calls Pool::use_features() before it first writes one.
inline constexpr Word kFeatureParts = 1;           // collections in parts: parts/part_layout.h
inline constexpr Word kFeatureStreams = 2;         // collections/stream_rows.h
inline constexpr Word kFeatureFieldDeadlines = 4;  // TTLs on hash fields: docs/field-ttls.md
inline constexpr Word kFeatureBacklog = 8;         // for replication: engine/backlog_ring.h
inline constexpr Word kFeatureMoreDatabases = 16;  // those from kFirstDatabases on
inline constexpr Word kKnownFeatures = kFeatureParts | kFeatureStreams | kFeatureFieldDeadlines |
                                       kFeatureBacklog | kFeatureMoreDatabases;

// Immutable. Every format keeps the signature, the version and the checksum where they are.
struct Superblock {
  Word signature;
  std::uint32_t version;
  std::uint32_t hash_algorithm;
  std::array<char, 16> layout_name;
  std::array<std::uint8_t, 16> uuid;
  std::uint64_t compatible_features;
  std::uint64_t incompatible_features;
  std::uint64_t hash_seed;
  std::uint32_t hash_bits;
  std::uint32_t chunk_shift;
  std::uint32_t lanes;
  std::uint32_t lane_bytes;
  std::array<std::uint8_t, 160> reserved;
  std::uint64_t checksum;  // XXH3 of all before it
};
static_assert(sizeof(Superblock) == 256 && offsetof(Superblock, version) == 8 &&
              offsetof(Superblock, uuid) == 32 && offsetof(Superblock, hash_seed) == 64 &&
              offsetof(Superblock, lane_bytes) == 84 && offsetof(Superblock, checksum) == 248);

inline constexpr std::array<Offset, 2> kSuperblocks{Offset{0}, Offset{kPageBytes}};
inline constexpr std::array<Offset, 2> kStatePages{Offset{2 * kPageBytes}, Offset{3 * kPageBytes}};
inline constexpr Offset kLanesOffset{4 * kPageBytes};

// Positions in a state page. Each word is marked and sealed with its position.
enum class State : unsigned {
  Status = 0,
  Size = 1,
  Features = 2,  // the incompatible features that the pool has begun to use
  BootId = 3,
  FileId = 4,
  Starts = 5,
  Heartbeat = 6,
  LogBytes = 7,  // zero for no redo log
  LogSalt = 8,
  LogStart = 9,  // these two are positions, in kLogUnit
  LogDone = 10,
  BootTime = 11,         // by the clock that gave the heartbeat
  UnsafeShutdowns = 12,  // the device's count plus one; zero if it keeps none
  GrownFrom = 13,        // the size before it grew while it was served; zero if it has not
  Losses = 24,           // changes whenever a pool with a backlog is found damaged
  Databases = 32,        // a KeyspaceId for each database: see database_state()
  Quarantine = 128,      // page number << 6 | log2 of the length, for each poisoned range
};
inline constexpr unsigned kQuarantineRanges = 256;
constexpr State operator+(State base, unsigned n) { return State{static_cast<unsigned>(base) + n}; }
constexpr Offset state_offset(State state, unsigned copy) {
  return kStatePages[copy] + sizeof(Word) * static_cast<unsigned>(state);
}
constexpr Word state_word(State state, Word value) {
  return seal_marked(value, static_cast<Word>(state));
}

// The system's word comes after those of the first databases, and before those of the rest.
constexpr State database_state(Db db) {
  return State::Databases + (db == kSystemDb ? kFirstDatabases : db + (db >= kFirstDatabases));
}
static_assert(database_state(kDatabases - 1) < State::Quarantine);
constexpr bool is_later_database(Db db) { return db >= kFirstDatabases && db != kSystemDb; }

constexpr bool is_database_word(Offset at) {
  return std::any_of(kStatePages.begin(), kStatePages.end(), [at](Offset page) {
    return (raw(at) - raw(page)) / sizeof(Word) - static_cast<unsigned>(State::Databases) <=
           kSystemDb;
  });
}

// Not sealed: zero, or a token that the server on a device keeps changing.
inline constexpr Offset kOwnerOffset = state_offset(State{16}, 0);

enum class PoolStatus : std::uint8_t {
  Clean = 1,
  DirtyOrdered = 2,  // whole only in the page cache of the boot that wrote it
  DirtyMsync = 3,
  DirtyFlush = 4,
  Discarding = 5,
  SyncFailed = 6,  // as DirtyOrdered, and the kernel may think that unwritten pages are written
};

// A lane's entries follow its header, and go on in a chain of free chunks that each begin with the
// offset of the next. An entry is an offset and a word, or an offset plus one for "store zero".
struct LaneHeader {
  Word commit;  // zero, or the entries' XXH3, marked and sealed with the lane's offset
  Word length;  // in words
  Word next;
};
static_assert(sizeof(LaneHeader) == 24);

// ---- The redo log: a ring of entries, each followed by its payload.

inline constexpr std::uint64_t kLogUnit = 16;
inline constexpr std::uint64_t kMostLogBytes = std::uint64_t{64} << 20;

struct WordChange {
  Offset at;
  Word word;
};
static_assert(sizeof(WordChange) == 16 && offsetof(WordChange, word) == 8);

struct LogEntry {
  enum class Kind : std::uint8_t {
    Bytes = 1,    // the payload goes to the target
    Words = 2,    // the payload is WordChanges
    NextLap = 3,  // the next entry is at the ring's beginning
  };
  static constexpr std::uint64_t kMostBytes = low_bits(21);

  static constexpr Word describe(Kind kind, std::uint64_t place, std::uint64_t bytes) {
    return static_cast<Word>(kind) << 62 | bytes << 41 | place;
  }
  static constexpr std::uint64_t room_for(std::uint64_t bytes) {
    return sizeof(LogEntry) + round_up(bytes, kLogUnit);
  }
  [[nodiscard]] constexpr Kind kind() const { return static_cast<Kind>(what >> 62); }
  [[nodiscard]] constexpr std::uint64_t bytes() const { return what >> 41 & kMostBytes; }
  [[nodiscard]] constexpr Offset target() const { return Offset{what & low_bits(41)}; }
  // Unless it is Bytes: how much of the log before it was not yet known to be durable.
  [[nodiscard]] constexpr std::uint64_t unsynced() const { return what & low_bits(41); }

  Word checksum;  // | of `what` 32 | of the payload too 32 |, with the salt and the position
  Word what;      // | kind 2 | bytes of payload 21 | target, or unsynced bytes 41 |
};
static_assert(sizeof(LogEntry) == kLogUnit && offsetof(LogEntry, what) == 8);

// ---- Chunks.

inline constexpr unsigned kMinSlotShift = 5;
inline constexpr std::uint32_t kMinSlotBytes = 1U << kMinSlotShift;
inline constexpr std::uint32_t kWordAreaAlignment = 64;
// Slots from this size are whole cache lines, so that they can be written around the cache.
inline constexpr std::uint32_t kLineAlignedSlotBytes = 1024;
inline constexpr std::uint32_t kSlotLineBytes = 64;

struct ChunkEntry {
  Word format;    // zero for a free chunk, and for the rest of a run
  Word run_word;  // a run's commit word
};
static_assert(sizeof(ChunkEntry) == 16);

// | check 8 | kind 2 | slot bytes / 8, or run length 18 | keyspace 36 |, sealed with its offset.
struct ChunkFormat {
  enum class Kind : std::uint8_t { Slots = 1, Run = 2, WideSlots = 3 };
  static constexpr unsigned kKeyspaceBits = 36;
  // The parts of all collections have chunks of their own, whichever database their heads are in.
  static constexpr KeyspaceId kPartsKeyspace = low_bits(kKeyspaceBits);

  Kind kind;
  std::uint32_t size;  // slot bytes, or chunks in the run
  KeyspaceId keyspace;

  [[nodiscard]] constexpr Word encode(Offset at) const {
    const Word units = kind == Kind::Run ? size : size / 8;
    return seal(static_cast<Word>(kind) << 54 | units << kKeyspaceBits | keyspace, raw(at));
  }
  static constexpr std::optional<ChunkFormat> decode(Word word, Offset at) {
    const auto kind = static_cast<Kind>(word >> 54 & 3);
    const auto units = static_cast<std::uint32_t>(word >> kKeyspaceBits & low_bits(18));
    if (!is_sealed(word, raw(at)) || units == 0) return std::nullopt;
    if (kind == Kind{}) return std::nullopt;
    return ChunkFormat{kind, kind == Kind::Run ? units : units * 8, word & low_bits(kKeyspaceBits)};
  }
};

// A later database has this id for as long as its word is zero, so a pool that has only the first
// databases needs no word for it.
constexpr KeyspaceId implied_keyspace(Db db) { return ChunkFormat::kPartsKeyspace - 1 - db; }
constexpr bool is_implied(KeyspaceId id) {
  return id > implied_keyspace(kDatabases) && id <= implied_keyspace(kFirstDatabases);
}

// Ids that may be given out, from `next` up to but not including `end`.
struct KeyspaceIds {
  KeyspaceId next = 1;
  KeyspaceId end = implied_keyspace(kDatabases);
};

// A wide slot has this many words: its commit word, and then the first part of each of its chains.
inline constexpr unsigned kWideWordShift = 6;
inline constexpr unsigned kChainWords = (1U << kWideWordShift) / sizeof(Word) - 1;

constexpr std::uint32_t slots_in_chunk(std::uint32_t chunk_bytes, std::uint32_t slot_bytes) {
  std::uint64_t slots = chunk_bytes / (slot_bytes + sizeof(Word));
  while (round_up(slots * sizeof(Word), kWordAreaAlignment) + slots * slot_bytes > chunk_bytes)
    --slots;
  return static_cast<std::uint32_t>(slots);
}

// Zero is a free slot. Sealed with its offset:
//   head:   | check 8 | kind 3 | expires 1 | far deadline 1 | field deadlines 1 | zero 2 |
//           | top of the key's hash 48 |
//   extent: | check 8 | kind 3 | zero 1 | sequence number 16 | the head's SlotRef 36 |
class CommitWord {
 public:
  static constexpr unsigned kHashBits = 48;
  static constexpr std::uint32_t kMaxExtents = 1U << 16;

  constexpr explicit CommitWord(Word word) : word_(word) {}

  static constexpr Word head(Offset at, KeyHash hash, Millis expiry) {
    const Word flags = (expiry != kNoExpiry ? kExpires : 0) | (is_far(expiry) ? kFar : 0);
    return seal(kHead << 53 | flags | raw(hash) >> (64 - kHashBits), raw(at));
  }
  static constexpr Word extent(Offset at, SlotRef owner, std::uint64_t sequence) {
    return seal(kExtent << 53 | sequence << kSlotRefBits | raw(owner), raw(at));
  }
  // The same word, for a copy of the slot.
  [[nodiscard]] constexpr Word moved_to(Offset at) const {
    return seal(word_ & kPayloadMask, raw(at));
  }
  // The same head's word, saying whether any of its hash's fields has a deadline.
  [[nodiscard]] constexpr Word with_field_deadlines(Offset at, bool any) const {
    return seal((word_ & kPayloadMask & ~kFieldDeadlines) | (any ? kFieldDeadlines : 0), raw(at));
  }
  // The part of a hash that a head keeps.
  static constexpr KeyHash kept(KeyHash hash) {
    return KeyHash{raw(hash) & ~low_bits(64 - kHashBits)};
  }
  static constexpr bool is_far(Millis expiry) { return static_cast<Word>(expiry) > kPayloadMask; }

  [[nodiscard]] constexpr bool intact(Offset at) const {
    return is_sealed(word_, raw(at)) && (is_head() || is_extent());
  }
  [[nodiscard]] constexpr bool is_head() const { return (word_ >> 53 & 7) == kHead; }
  [[nodiscard]] constexpr bool is_extent() const { return (word_ >> 53 & 7) == kExtent; }
  [[nodiscard]] constexpr bool expires() const { return (word_ & kExpires) != 0; }
  [[nodiscard]] constexpr bool far() const { return (word_ & kFar) != 0; }
  [[nodiscard]] constexpr bool has_field_deadlines() const {
    return is_head() && (word_ & kFieldDeadlines) != 0;
  }
  [[nodiscard]] constexpr KeyHash hash() const { return KeyHash{word_ << (64 - kHashBits)}; }
  [[nodiscard]] constexpr SlotRef owner() const { return SlotRef{word_ & low_bits(kSlotRefBits)}; }
  [[nodiscard]] constexpr std::uint32_t sequence() const {
    return word_ >> kSlotRefBits & low_bits(16);
  }

 private:
  static constexpr Word kHead = 1;
  static constexpr Word kExtent = 2;
  static constexpr Word kExpires = Word{1} << 52;
  static constexpr Word kFar = Word{1} << 51;
  static constexpr Word kFieldDeadlines = Word{1} << 50;
  Word word_;
};

// ---- Records.

// A deadline is sealed with no salt, which makes "none" zero. One too far away for that is stored
// bare, with the top bit set if it would otherwise look sealed, and its commit word says "far".
constexpr Word expiry_word(Millis expiry) {
  const auto bits = static_cast<Word>(expiry);
  if (!CommitWord::is_far(expiry)) return seal(bits, 0);
  return is_sealed(bits, 0) ? bits | Word{1} << 63 : bits;
}
constexpr Millis expiry_of(Word word) {
  return static_cast<Millis>(word & (is_sealed(word, 0) ? kPayloadMask : low_bits(63)));
}

// It follows the expiry word, which is a slot's first eight bytes.
struct RecordHeader {
  static constexpr std::uint8_t kLogged = 1;  // the body is frames, up to the committed length
  static constexpr std::uint8_t kSpread = 2;  // a plain body that goes on in extents
  static constexpr std::uint8_t kPacked =
      4;  // the body is one part, whose state is at kLengthOffset
  static constexpr std::uint8_t kParted =
      8;  // no body: the slot is wide, and its words lead to parts

  std::uint32_t checksum;  // of the rest of this, the key's hash and a plain body
  std::uint16_t key_bytes;
  Type type;
  std::uint8_t flags;
  std::uint32_t value_bytes;  // zero unless the body is plain
};
static_assert(sizeof(RecordHeader) == 12 && offsetof(RecordHeader, type) == 6 &&
              offsetof(RecordHeader, value_bytes) == 8);

inline constexpr std::uint32_t kRecordHeaderOffset = 8;
inline constexpr std::uint32_t kPlainKeyOffset = 20;
inline constexpr std::uint32_t kLengthOffset = 24;  // marked and sealed with kLengthSalt
inline constexpr std::uint32_t kLoggedKeyOffset = 32;
inline constexpr Word kLengthSalt = 0x4C;

// What the head of a packed or parted hash says of its fields' deadlines. Each is stored as an
// expiry_word(), in bytes that are otherwise zero in such a head.
struct FieldDeadlines {
  static constexpr std::uint32_t kEarliestOffset = 16;
  static constexpr std::uint32_t kExpiredBeforeOffset = kLengthOffset;  // only if it is parted

  // No field's deadline is before this. It is zero if no field has one.
  Millis earliest = kNoExpiry;
  // The fields whose deadlines are before this are gone, whatever the clock says. They only wait
  // to be erased.
  Millis expired_before = kNoExpiry;

  bool operator==(const FieldDeadlines&) const = default;
};
static_assert(FieldDeadlines::kEarliestOffset ==
              kRecordHeaderOffset + offsetof(RecordHeader, value_bytes));

// A frame is | length, LEB128 | checksum 4 | changes |.
inline constexpr std::uint32_t kFrameChecksumBytes = 4;

// Where things are, for a given superblock and size.
class Geometry {
 public:
  Geometry() = default;
  constexpr Geometry(const Superblock& super, std::uint64_t pool_bytes)
      : shift_(super.chunk_shift),
        lanes_(super.lanes),
        lane_bytes_(super.lane_bytes),
        data_(round_up(raw(lane(super.lanes)), chunk_bytes())),
        chunks_(pool_bytes > data_ ? static_cast<ChunkId>((pool_bytes - data_) >> shift_) : 0) {}

  [[nodiscard]] constexpr std::uint32_t chunk_bytes() const { return 1U << shift_; }
  [[nodiscard]] constexpr ChunkId chunks() const { return chunks_; }
  [[nodiscard]] constexpr Offset chunk(ChunkId id) const {
    return Offset{data_ + (Word{id} << shift_)};
  }

  [[nodiscard]] constexpr ChunkId chunks_per_table() const {
    return chunk_bytes() / sizeof(ChunkEntry);
  }
  [[nodiscard]] constexpr ChunkId table_of(ChunkId id) const {
    return id & ~(chunks_per_table() - 1);
  }
  [[nodiscard]] constexpr Offset format_word(ChunkId id) const {
    return chunk(table_of(id)) + (id - table_of(id)) * sizeof(ChunkEntry);
  }
  [[nodiscard]] constexpr Offset run_word(ChunkId id) const {
    return format_word(id) + offsetof(ChunkEntry, run_word);
  }

  [[nodiscard]] constexpr SlotRef slot(ChunkId id, std::uint32_t index) const {
    return SlotRef{Word{id} << (shift_ - kMinSlotShift) | index};
  }
  [[nodiscard]] constexpr ChunkId chunk_of(SlotRef slot) const {
    return static_cast<ChunkId>(raw(slot) >> (shift_ - kMinSlotShift));
  }
  [[nodiscard]] constexpr std::uint32_t index_of(SlotRef slot) const {
    return raw(slot) & low_bits(shift_ - kMinSlotShift);
  }

  [[nodiscard]] constexpr std::uint32_t lanes() const { return lanes_; }
  [[nodiscard]] constexpr std::uint32_t lane_bytes() const { return lane_bytes_; }
  [[nodiscard]] constexpr Offset lane(std::uint32_t index) const {
    return kLanesOffset + Word{index} * lane_bytes_;
  }

 private:
  std::uint32_t shift_ = 0;
  std::uint32_t lanes_ = 0;
  std::uint32_t lane_bytes_ = 0;
  std::uint64_t data_ = 0;
  ChunkId chunks_ = 0;
};

}  // namespace dewar::storage
