#include "server/rdb/value_reader.h"

#include <lzf.h>

namespace dewar::server::rdb {
namespace {

constexpr std::uint64_t kMaxEntryBytes = std::uint64_t{512} << 20;
// A packed node holds one entry of the largest size, or many small ones.
constexpr std::uint64_t kMaxUnpackedBytes = kMaxEntryBytes + 4096;
// LZF's longest match is 264 bytes and is encoded in three, which bounds how far data can expand.
constexpr std::uint64_t kMaxLzfRatio = 88;

// These first bytes mark a string that is stored as an integer, or compressed.
constexpr unsigned kStringInt8 = 0xc0;
constexpr unsigned kStringInt32 = 0xc2;
constexpr unsigned kStringLzf = 0xc3;

}  // namespace

std::uint64_t ValueReader::length() {
  const unsigned first = in_.byte();
  if (first < kLength14) return first;
  if (first < kLength32) return (first - kLength14) << 8 | in_.byte();
  if (first == kLength32) return in_.big_endian(4);
  if (first == kLength64) return in_.big_endian(8);
  refuse(Outcome::Malformed);
  return 0;
}

std::string_view ValueReader::string(std::string& buffer) {
  const std::string_view text = last_string(buffer);
  return in_.has_source() && text.data() != buffer.data() ? buffer.assign(text) : text;
}

std::string_view ValueReader::last_string(std::string& buffer) {
  const unsigned first = in_.peek();
  if (first < kStringInt8 || first > kStringLzf) return in_.take(length());
  in_.byte();
  if (first <= kStringInt32) {
    buffer = std::to_string(in_.signed_little_endian(std::size_t{1} << (first - kStringInt8)));
    return buffer;
  }
  const std::uint64_t packed_size = length();
  const std::uint64_t size = length();
  const std::string_view packed = in_.take(packed_size);
  if (size == 0 || size > packed.size() * kMaxLzfRatio) refuse(Outcome::Malformed);
  if (size > kMaxUnpackedBytes || packed.size() > kMaxUnpackedBytes) refuse(Outcome::TooLarge);
  if (!in_.ok()) return {};
  buffer.resize(size);
  if (lzf_decompress(packed.data(), static_cast<unsigned>(packed.size()), buffer.data(),
                     static_cast<unsigned>(size)) != size) {
    refuse(Outcome::Malformed);
    return {};
  }
  return buffer;
}

bool ValueReader::charge(std::string_view text, std::string_view value) {
  const std::uint64_t cost = text.size() + value.size() + kEntryCost;
  if (cost > room_ || text.size() > kMaxEntryBytes || value.size() > kMaxEntryBytes)
    refuse(Outcome::TooLarge);
  if (in_.ok()) room_ -= cost;
  return in_.ok();
}

void ValueReader::refuse(Outcome why) {
  if (outcome_ == Outcome::Ok) outcome_ = in_.ok() ? why : Outcome::Malformed;
  in_.fail();
}

}  // namespace dewar::server::rdb
