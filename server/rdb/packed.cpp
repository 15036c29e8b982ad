// Ziplist:  | bytes:4 | tail offset:4 | count:2 | (previous entry's size, tag, data)... | 0xff |
// Listpack: | bytes:4 | count:2 | (tag, data, this entry's size)... | 0xff |
// Intset:   | width:4 | count:4 | integers... |
//
// The sizes beside each entry serve only to walk backwards, so they are skipped unchecked.
#include "server/rdb/packed.h"

#include <algorithm>
#include <charconv>

namespace dewar::server::rdb {
namespace {

constexpr unsigned kPackedTerminator = 0xff;
constexpr std::uint64_t kUncounted = 0xffff;
constexpr std::size_t kListpackHeaderBytes = 6;

std::string_view spell(std::int64_t value, Digits& digits) {
  const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
  return {digits.data(), static_cast<std::size_t>(end - digits.data())};
}

}  // namespace

PackedReader::PackedReader(Packing packing, std::string_view bytes)
    : packing_(packing), in_(bytes) {
  if (packing == Packing::Intset) {
    integer_width_ = in_.little_endian(4);
    promised_ = in_.little_endian(4);
    if (integer_width_ != 2 && integer_width_ != 4 && integer_width_ != 8) in_.fail();
    return;
  }
  if (!bytes.ends_with(static_cast<char>(kPackedTerminator))) {
    in_.fail();
    return;
  }
  in_ = ByteReader(bytes.substr(0, bytes.size() - 1));
  if (in_.little_endian(4) != bytes.size()) in_.fail();
  if (packing == Packing::Ziplist) in_.take(4);
  if (const std::uint64_t count = in_.little_endian(2); count != kUncounted) promised_ = count;
}

std::optional<std::string_view> PackedReader::next(Digits& digits) {
  if (in_.remaining() == 0) return std::nullopt;
  std::string_view entry;
  switch (packing_) {
    case Packing::Ziplist: entry = ziplist_entry(digits); break;
    case Packing::Listpack: entry = listpack_entry(digits); break;
    case Packing::Intset: entry = spell(in_.signed_little_endian(integer_width_), digits); break;
  }
  if (!in_.ok()) return std::nullopt;
  ++seen_;
  return entry;
}

bool PackedReader::intact() const { return in_.ok() && promised_.value_or(seen_) == seen_; }

std::string_view PackedReader::ziplist_entry(Digits& digits) {
  const unsigned previous_size = in_.byte();
  if (previous_size == kPackedTerminator) in_.fail();
  if (previous_size == 0xfe) in_.take(4);

  const unsigned tag = in_.byte();
  if (tag < 0x40) return in_.take(tag);
  if (tag < 0x80) return in_.take((tag & 0x3f) << 8 | in_.byte());
  if (tag < 0xc0) return in_.take(in_.big_endian(4));
  if (tag >= 0xf1 && tag <= 0xfd) return spell(tag - 0xf1, digits);
  switch (tag) {
    case 0xfe: return spell(in_.signed_little_endian(1), digits);
    case 0xc0: return spell(in_.signed_little_endian(2), digits);
    case 0xf0: return spell(in_.signed_little_endian(3), digits);
    case 0xd0: return spell(in_.signed_little_endian(4), digits);
    case 0xe0: return spell(in_.signed_little_endian(8), digits);
    default: in_.fail(); return {};
  }
}

std::string_view PackedReader::listpack_entry(Digits& digits) {
  const std::size_t before = in_.remaining();
  const unsigned tag = in_.byte();
  std::string_view entry;
  if (tag < 0x80) {
    entry = spell(tag, digits);
  } else if (tag < 0xc0) {
    entry = in_.take(tag & 0x3f);
  } else if (tag < 0xe0) {
    const std::int64_t thirteen_bits = (tag & 0x1f) << 8 | in_.byte();
    entry = spell(thirteen_bits < 4096 ? thirteen_bits : thirteen_bits - 8192, digits);
  } else if (tag < 0xf0) {
    entry = in_.take((tag & 0x0f) << 8 | in_.byte());
  } else if (tag == 0xf0) {
    entry = in_.take(in_.little_endian(4));
  } else if (tag <= 0xf4) {
    entry = spell(in_.signed_little_endian(tag == 0xf4 ? 8 : tag - 0xf1 + 2), digits);
  } else {
    in_.fail();
  }

  // The size follows at seven bits a byte. Some writers spend one byte more than they need on a
  // size whose bits are all ones, and that byte is a leading zero.
  std::size_t size = before - in_.remaining();
  if (in_.peek() == 0) in_.take(1);
  for (; size != 0; size >>= 7) in_.take(1);
  return entry;
}

void ListpackWriter::text(std::string_view bytes) {
  const std::size_t start = bytes_.size();
  if (bytes.size() < 1U << 6) {
    append_big_endian(bytes_, 0x80 | bytes.size(), 1);
  } else if (bytes.size() < 1U << 12) {
    append_big_endian(bytes_, 0xe000 | bytes.size(), 2);
  } else {
    append_little_endian(bytes_, bytes.size() << 8 | 0xf0, 5);
  }
  bytes_.append(bytes);
  end_entry(start);
}

void ListpackWriter::integer(std::int64_t value) {
  const std::size_t start = bytes_.size();
  if (value >= 0 && value < 0x80) {
    append_big_endian(bytes_, value, 1);
  } else if (value >= -4096 && value < 4096) {
    append_big_endian(bytes_, 0xc000 | (value & 0x1fff), 2);
  } else {
    const bool narrow = value >= INT32_MIN && value <= INT32_MAX;
    append_big_endian(bytes_, narrow ? 0xf3 : 0xf4, 1);
    append_little_endian(bytes_, value, narrow ? 4 : 8);
  }
  end_entry(start);
}

// The entry's size follows it, at seven bits a byte from the highest.
void ListpackWriter::end_entry(std::size_t start) {
  const std::uint64_t size = bytes_.size() - start;
  unsigned groups = 1;
  while (size >> 7 * groups != 0) ++groups;
  if (groups > 1 && (size + 1) >> 7 * groups != 0) {
    needs_new_reader_ |= sizes_ == Sizes::Shortest;
    groups += sizes_ == Sizes::AsRedis7 ? 1 : 0;
  }
  for (unsigned mark = 0; groups-- > 0; mark = 0x80)
    append_big_endian(bytes_, mark | (size >> 7 * groups & 0x7f), 1);
  ++entries_;
}

void ListpackWriter::append(const ListpackWriter& other) {
  bytes_.append(other.bytes_, kListpackHeaderBytes);
  entries_ += other.entries_;
}

std::string_view ListpackWriter::finish() {
  bytes_.push_back(static_cast<char>(kPackedTerminator));
  std::string header;
  append_little_endian(header, bytes_.size(), 4);
  append_little_endian(header, std::min(entries_, kUncounted), 2);
  std::copy(header.begin(), header.end(), bytes_.begin());
  return bytes_;
}

void ListpackWriter::clear() {
  bytes_.assign(kListpackHeaderBytes, '\0');
  entries_ = 0;
}

}  // namespace dewar::server::rdb
