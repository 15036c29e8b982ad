#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "server/rdb/format.h"
#include "server/rdb/payload.h"

namespace dewar::server::rdb {
namespace {

using CrcTables = std::array<std::array<std::uint64_t, 256>, 8>;

// Table n advances a byte's remainder past n more bytes, so that a step takes eight at once.
constexpr CrcTables make_crc_tables() {
  constexpr std::uint64_t kReflectedPolynomial = 0x95ac9329ac4bc9b5;
  CrcTables tables{};
  for (unsigned byte = 0; byte < 256; ++byte) {
    std::uint64_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * kReflectedPolynomial;
      table[byte] = crc;
    }
  }
  return tables;
}

constexpr CrcTables kCrcTables = make_crc_tables();

Encoding plain_encoding(Kind kind) {
  switch (kind) {
    case Kind::String:
    case Kind::Stream: break;
    case Kind::List: return Encoding::List;
    case Kind::Set: return Encoding::Set;
    case Kind::SortedSet: return Encoding::SortedSet;
    case Kind::Hash: return Encoding::Hash;
  }
  return Encoding::String;
}

}  // namespace

void append_little_endian(std::string& out, std::uint64_t value, std::size_t width) {
  for (std::size_t i = 0; i < width; ++i) out.push_back(static_cast<char>(value >> 8 * i));
}

void append_big_endian(std::string& out, std::uint64_t value, std::size_t width) {
  while (width-- > 0) out.push_back(static_cast<char>(value >> 8 * width));
}

void append_length(std::string& out, std::uint64_t value) {
  if (value < 1U << 6) {
    append_big_endian(out, value, 1);
  } else if (value < 1U << 14) {
    append_big_endian(out, kLength14 << 8 | value, 2);
  } else {
    const bool wide = value > std::numeric_limits<std::uint32_t>::max();
    append_big_endian(out, wide ? kLength64 : kLength32, 1);
    append_big_endian(out, value, wide ? 8 : 4);
  }
}

std::uint64_t crc64(std::string_view bytes, std::uint64_t before) {
  static_assert(std::endian::native == std::endian::little);
  std::uint64_t crc = before;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    word ^= std::exchange(crc, 0);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < 8; ++i) crc ^= kCrcTables[7 - i][word >> 8 * i & 0xff];
  }
  for (const char byte : bytes) crc = crc >> 8 ^ kCrcTables[0][(crc ^ byte) & 0xff];
  return crc;
}

void seal(std::string& body, std::uint16_t version) {
  append_little_endian(body, version, kVersionBytes);
  append_little_endian(body, crc64(body), kChecksumBytes);
}

Encoder::Encoder(Kind kind, std::uint64_t count) {
  out_.push_back(static_cast<char>(plain_encoding(kind)));
  if (kind != Kind::String) length(count);
}

void Encoder::text(std::string_view bytes) {
  length(bytes.size());
  // Without room for the trailer, sealing a large string would copy it and double the buffer.
  if (bytes.size() > out_.capacity()) {
    out_.reserve(out_.size() + bytes.size() + kVersionBytes + kChecksumBytes);
  }
  out_.append(bytes);
}

void Encoder::score(double value) {
  append_little_endian(out_, std::bit_cast<std::uint64_t>(value), sizeof value);
}

std::string Encoder::finish() && {
  seal(out_, version_);
  return std::move(out_);
}

Encoder Encoder::hash_with_deadlines(Dialect dialect, std::uint64_t count, std::int64_t earliest) {
  const bool valkey = dialect == Dialect::Valkey;
  Encoder encoder;
  encoder.version_ = valkey ? kFirstValkeyVersion : kFirstVersionWithFieldTtls;
  encoder.earliest_ = earliest;
  encoder.out_.push_back(
      static_cast<char>(valkey ? Encoding::ValkeyHashWithTtls : Encoding::RedisHashWithTtls));
  if (!valkey) append_little_endian(encoder.out_, earliest, sizeof earliest);
  encoder.length(count);
  return encoder;
}

void Encoder::field(std::string_view name, std::string_view value, std::int64_t deadline) {
  const bool valkey = version_ == kFirstValkeyVersion;
  if (!valkey) length(deadline == 0 ? 0 : deadline - earliest_ + 1);
  text(name);
  text(value);
  if (valkey) append_little_endian(out_, deadline == 0 ? -1 : deadline, sizeof deadline);
}

std::string Encoder::libraries(std::span<const std::string_view> sources) {
  Encoder encoder;
  for (const std::string_view source : sources) {
    encoder.out_.push_back(static_cast<char>(Encoding::Library));
    encoder.text(source);
  }
  return std::move(encoder).finish();
}

void Encoder::length(std::uint64_t value) { append_length(out_, value); }

}  // namespace dewar::server::rdb
