// Reads and writes records. A body starts after the key in the head slot and goes on through the
// record's extents in order; those are known from their words, so the head does not list them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "storage/base/hashing.h"
#include "storage/pool/persister.h"
#include "storage/space/slot_map.h"

namespace dewar::storage {

struct Extent {
  SlotRef slot;
  std::uint64_t end;  // the capacity of the extents up to and including this one
};
using Extents = std::vector<Extent>;

inline void append_extent(Extents& extents, SlotRef slot, const SlotMap& map) {
  extents.push_back({slot, (extents.empty() ? 0 : extents.back().end) + map.capacity(slot)});
}

class KeyHasher {
 public:
  explicit KeyHasher(const Superblock& super)
      : seed_(super.hash_seed), mask_(~std::uint64_t{0} << (64 - super.hash_bits)) {}
  [[nodiscard]] KeyHash operator()(std::string_view key) const {
    return KeyHash{xxh3(key, seed_) & mask_};
  }

 private:
  std::uint64_t seed_;
  std::uint64_t mask_;
};

// A head slot's bytes, in the pool or in a hot copy.
class Record {
 public:
  explicit Record(const char* bytes) : bytes_(bytes) {
    std::memcpy(&header_, bytes + kRecordHeaderOffset, sizeof header_);
  }

  [[nodiscard]] const char* bytes() const { return bytes_; }
  [[nodiscard]] const RecordHeader& header() const { return header_; }
  [[nodiscard]] bool logged() const { return (header_.flags & RecordHeader::kLogged) != 0; }
  [[nodiscard]] bool packed() const { return (header_.flags & RecordHeader::kPacked) != 0; }
  [[nodiscard]] bool parted() const { return (header_.flags & RecordHeader::kParted) != 0; }
  [[nodiscard]] bool may_have_field_deadlines() const {
    return header_.type == Type::Hash && (packed() || parted());
  }
  // A string whose body is its bytes.
  [[nodiscard]] bool plain() const {
    return header_.flags == 0 || header_.flags == RecordHeader::kSpread;
  }
  [[nodiscard]] std::uint32_t key_offset() const {
    return plain() ? kPlainKeyOffset : kLoggedKeyOffset;
  }
  // A plain string that lies wholly in the head slot.
  [[nodiscard]] bool compact() const { return header_.flags == 0; }
  [[nodiscard]] std::uint32_t body_offset() const { return key_offset() + header_.key_bytes; }
  [[nodiscard]] std::string_view key() const { return {bytes_ + key_offset(), header_.key_bytes}; }
  [[nodiscard]] std::string_view compact_value() const {
    return {bytes_ + body_offset(), header_.value_bytes};
  }
  [[nodiscard]] std::size_t compact_bytes() const {
    return std::size_t{body_offset()} + header_.value_bytes;
  }

 private:
  const char* bytes_;
  RecordHeader header_{};
};

inline std::uint32_t record_checksum(const RecordHeader& header, KeyHash hash,
                                     std::uint64_t body_hash) {
  const std::uint64_t shape = header.key_bytes | static_cast<std::uint64_t>(header.type) << 16 |
                              std::uint64_t{header.flags} << 24 |
                              std::uint64_t{header.value_bytes} << 32;
  return static_cast<std::uint32_t>(mix(mix(raw(hash) + shape) + body_hash));
}

[[gnu::always_inline]] inline RecordHeader string_header(const Key& key, std::string_view value,
                                                         std::uint8_t flags) {
  RecordHeader header{0, static_cast<std::uint16_t>(key.name.size()), Type::String, flags,
                      static_cast<std::uint32_t>(value.size())};
  header.checksum = record_checksum(header, key.hash, xxh3(value));
  return header;
}

// Fills a free slot. `kKeyOffset` is that of the header's kind of record.
template <std::uint32_t kKeyOffset>
[[gnu::always_inline]] inline void write_head(Persister& out, const SlotLocation& location,
                                              const RecordHeader& header, std::string_view key,
                                              Millis expiry, std::string_view body) {
  std::array<char, kKeyOffset> fixed{};
  const Word deadline = expiry_word(expiry);
  std::memcpy(fixed.data(), &deadline, sizeof deadline);
  std::memcpy(&fixed[kRecordHeaderOffset], &header, sizeof header);
  out.fill(location.offset, location.capacity, std::string_view(fixed.data(), kKeyOffset), key,
           body);
}

// How far a log has been read.
struct FrameCursor {
  std::uint64_t position = 0;
  std::uint64_t frame_end = 0;
};

// Where a record's body lies.
class Body {
 public:
  Body(const SlotMap& map, SlotRef head, std::uint32_t body_offset, const Extents* extents)
      : map_(map),
        start_(map.offset(head) + body_offset),
        in_head_(map.capacity(head) - body_offset),
        extents_(extents != nullptr ? std::span<const Extent>(*extents)
                                    : std::span<const Extent>()) {}

  // The extents alone.
  Body(const SlotMap& map, const Extents& extents) : map_(map), extents_(extents) {}

  [[nodiscard]] std::uint64_t capacity() const {
    return in_head_ + (extents_.empty() ? 0 : extents_.back().end);
  }

  // Calls visit(Offset, size) for each stretch of [position, position + size), which must fit.
  template <class Visit>
  void for_each(std::uint64_t position, std::uint64_t size, Visit visit) const {
    if (position < in_head_) {
      const std::uint64_t part = std::min(size, in_head_ - position);
      visit(start_ + position, part);
      position += part;
      size -= part;
    }
    if (size == 0) return;
    position -= in_head_;
    auto extent = std::partition_point(extents_.begin(), extents_.end(),
                                       [position](const Extent& e) { return e.end <= position; });
    for (; size > 0; ++extent) {
      const std::uint64_t part = std::min(size, extent->end - position);
      visit(map_.offset(extent->slot) + (map_.capacity(extent->slot) - (extent->end - position)),
            part);
      position += part;
      size -= part;
    }
  }

  // Before a long stretch is read, in case the page cache has let it go.
  void read_ahead(Medium& medium, std::uint64_t position, std::uint64_t size) const;
  void read(const char* base, std::uint64_t position, std::span<char> out) const;
  void write(Persister& out, std::uint64_t position, std::string_view bytes) const;
  [[nodiscard]] std::uint64_t hash(const char* base, std::uint64_t position,
                                   std::uint64_t size) const;

  static std::uint64_t frame_bytes(std::uint64_t changes_bytes);
  // A frame's checksum covers its position and its record's checksum, so none is valid elsewhere.
  void write_frame(Persister& out, std::uint64_t position, std::uint32_t record_sum,
                   std::string_view changes) const;
  // Checks the frames up to `length`, and joins their changes onto `changes` unless it is null.
  [[nodiscard]] bool read_frames(const char* base, std::uint64_t length, std::uint32_t record_sum,
                                 std::string* changes) const;
  // Joins about `most` more bytes of changes onto `changes`, from frames that have been checked.
  void read_changes(const char* base, std::uint64_t length, std::uint64_t most, FrameCursor& cursor,
                    std::string& changes) const;

 private:
  const SlotMap& map_;
  Offset start_{};
  std::uint64_t in_head_ = 0;
  std::span<const Extent> extents_;
};

// Whether a record that nothing is changing is what its word and its checksums say. The part in a
// packed record is not looked at. Safe on any
// bytes.
bool is_sound(const char* base, const SlotMap& map, const KeyHasher& hasher, SlotRef head,
              const Extents* extents);

// The key of a record that may be damaged, if it lies inside its slot.
std::optional<std::string_view> unverified_key(const char* base, const SlotMap& map, SlotRef head);

}  // namespace dewar::storage
