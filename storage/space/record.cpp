#include "storage/space/record.h"

#include "storage/base/changes.h"

namespace dewar::storage {
namespace {

constexpr std::size_t kMaxFramePrefix = 10 + kFrameChecksumBytes;
constexpr std::uint64_t kLongReadBytes = std::uint64_t{64} << 10;

std::uint32_t frame_checksum(std::uint32_t record_sum, std::uint64_t position,
                             std::uint64_t changes_hash) {
  return static_cast<std::uint32_t>(mix(mix(changes_hash + position) + record_sum));
}

std::uint64_t leb128_bytes(std::uint64_t value) { return (std::bit_width(value | 1) + 6) / 7; }

bool expiry_agrees(Word expiry, CommitWord word) {
  return (expiry != 0) == word.expires() && is_sealed(expiry, 0) != word.far() &&
         expiry_word(expiry_of(expiry)) == expiry;
}

bool field_deadlines_agree(const Record& record, CommitWord word) {
  const Word earliest = load_word(record.bytes() + FieldDeadlines::kEarliestOffset);
  const Word expired_before =
      record.parted() ? load_word(record.bytes() + FieldDeadlines::kExpiredBeforeOffset) : 0;
  return (earliest != 0) == word.has_field_deadlines() && is_sealed(earliest, 0) &&
         is_sealed(expired_before, 0) && (earliest != 0 || expired_before == 0);
}

}  // namespace

void Body::read_ahead(Medium& medium, std::uint64_t position, std::uint64_t size) const {
  if (size < kLongReadBytes || position + size > capacity()) return;
  for_each(position, size, [&](Offset at, std::uint64_t part) { medium.read_ahead(at, part); });
}

void Body::read(const char* base, std::uint64_t position, std::span<char> out) const {
  if (out.empty()) return;
  char* to = out.data();
  for_each(position, out.size(), [&](Offset at, std::uint64_t size) {
    std::memcpy(to, base + raw(at), size);
    to += size;
  });
}

void Body::write(Persister& out, std::uint64_t position, std::string_view bytes) const {
  for_each(position, bytes.size(), [&](Offset at, std::uint64_t size) {
    out.write(at, bytes.data(), size);
    bytes.remove_prefix(size);
  });
}

std::uint64_t Body::hash(const char* base, std::uint64_t position, std::uint64_t size) const {
  std::optional<std::uint64_t> whole;
  std::optional<Xxh3Stream> stream;
  for_each(position, size, [&](Offset at, std::uint64_t part) {
    if (part == size) {
      whole = xxh3({base + raw(at), part});
      return;
    }
    if (!stream) stream.emplace();
    stream->add({base + raw(at), part});
  });
  if (stream) return stream->digest();
  return whole ? *whole : xxh3({});
}

std::uint64_t Body::frame_bytes(std::uint64_t changes_bytes) {
  return leb128_bytes(changes_bytes) + kFrameChecksumBytes + changes_bytes;
}

void Body::write_frame(Persister& out, std::uint64_t position, std::uint32_t record_sum,
                       std::string_view changes) const {
  std::array<char, kMaxFramePrefix> prefix{};
  std::size_t used = 0;
  std::uint64_t size = changes.size();
  for (; size >= 0x80; size >>= 7) prefix[used++] = static_cast<char>(size | 0x80);
  prefix[used++] = static_cast<char>(size);
  const std::uint32_t sum = frame_checksum(record_sum, position, xxh3(changes));
  std::memcpy(&prefix[used], &sum, sizeof sum);
  used += sizeof sum;
  write(out, position, {prefix.data(), used});
  write(out, position + used, changes);
}

void Body::read_changes(const char* base, std::uint64_t length, std::uint64_t most,
                        FrameCursor& cursor, std::string& changes) const {
  const std::uint64_t goal = cursor.position + most;
  while (cursor.position < std::min(goal, length)) {
    if (cursor.position == cursor.frame_end) {
      std::array<char, kMaxFramePrefix> prefix{};
      read(base, cursor.position,
           {prefix.data(), std::min<std::uint64_t>(prefix.size(), length - cursor.position)});
      const std::uint64_t size =
          std::min(ChangeReader({prefix.data(), prefix.size()}).number(), length);
      cursor.frame_end = std::min(cursor.position + frame_bytes(size), length);
      cursor.position = std::min(cursor.position + frame_bytes(size) - size, length);
    }
    const std::uint64_t end = std::clamp(goal, cursor.position, cursor.frame_end);
    for_each(cursor.position, end - cursor.position,
             [&](Offset at, std::uint64_t part) { changes.append(base + raw(at), part); });
    cursor.position = end;
  }
}

bool Body::read_frames(const char* base, std::uint64_t length, std::uint32_t record_sum,
                       std::string* changes) const {
  if (length == 0 || length > capacity()) return false;
  if (changes != nullptr) changes->reserve(changes->size() + length);
  for (std::uint64_t position = 0; position < length;) {
    std::array<char, kMaxFramePrefix> prefix{};
    read(base, position,
         {prefix.data(), std::min<std::uint64_t>(prefix.size(), length - position)});
    const std::uint64_t size = ChangeReader({prefix.data(), prefix.size()}).number();
    if (size > length || frame_bytes(size) > length - position) return false;
    std::uint32_t sum = 0;
    std::memcpy(&sum, &prefix[leb128_bytes(size)], sizeof sum);
    const std::uint64_t start = position + frame_bytes(size) - size;
    if (sum != frame_checksum(record_sum, position, hash(base, start, size))) return false;
    if (changes != nullptr) {
      for_each(start, size,
               [&](Offset at, std::uint64_t part) { changes->append(base + raw(at), part); });
    }
    position = start + size;
  }
  return true;
}

std::optional<std::string_view> unverified_key(const char* base, const SlotMap& map, SlotRef head) {
  const Record record(base + raw(map.offset(head)));
  if (record.body_offset() > map.capacity(head)) return std::nullopt;
  return record.key();
}

bool is_sound(const char* base, const SlotMap& map, const KeyHasher& hasher, SlotRef head,
              const Extents* extents) {
  const std::optional<std::string_view> key = unverified_key(base, map, head);
  if (!key) return false;
  const Record record(base + raw(map.offset(head)));
  RecordHeader header = record.header();
  const CommitWord word(load_word(base + raw(map.word_offset(head))));
  if (record.may_have_field_deadlines()) {
    if (!field_deadlines_agree(record, word)) return false;
    header.value_bytes = 0;  // as it was for the checksum
  } else if (word.has_field_deadlines()) {
    return false;
  }
  const KeyHash hash = hasher(*key);
  if (CommitWord::kept(hash) != word.hash() || !expiry_agrees(load_word(record.bytes()), word))
    return false;

  const Body body(map, head, record.body_offset(), extents);
  if (map.size_class(map.class_of(head)).wide() != (header.flags == RecordHeader::kParted))
    return false;
  if (header.flags == RecordHeader::kPacked || header.flags == RecordHeader::kParted) {
    return header.type >= Type::String && header.type <= kLastType &&
           header.checksum == record_checksum(header, hash, 0);
  }
  if (header.flags == RecordHeader::kLogged) {
    const std::optional<Word> length =
        unseal_marked(load_word(record.bytes() + kLengthOffset), kLengthSalt);
    return header.type >= Type::String && header.type <= Type::Hash &&
           header.checksum == record_checksum(header, hash, 0) && length &&
           body.read_frames(base, *length, header.checksum, nullptr);
  }
  const bool spread = record.compact_bytes() > map.capacity(head);
  return header.type == Type::String && header.flags == (spread ? RecordHeader::kSpread : 0) &&
         header.value_bytes <= std::min<std::uint64_t>(body.capacity(), kMaxStringBytes) &&
         header.checksum == record_checksum(header, hash, body.hash(base, 0, header.value_bytes));
}

}  // namespace dewar::storage
