// What the encoder and the decoder share: the format's numbers and a bounds-checked reader.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace dewar::server::rdb {

// A payload's first byte. Up to 21, every version of Redis and Valkey agrees on these.
enum class Encoding : std::uint8_t {
  String = 0,
  List = 1,
  Set = 2,
  SortedSetTextScores = 3,
  Hash = 4,
  SortedSet = 5,
  Module = 7,
  ListZiplist = 10,
  SetIntset = 11,
  SortedSetZiplist = 12,
  HashZiplist = 13,
  ListOfZiplists = 14,
  Stream = 15,
  HashListpack = 16,
  SortedSetListpack = 17,
  ListOfListpacks = 18,
  StreamWithCounters = 19,  // Redis 7.0
  SetListpack = 20,
  StreamWithActiveTimes = 21,  // Redis 7.2
  ValkeyHashWithTtls = 22,
  RedisHashWithTtls = 24,
  RedisHashListpackWithTtls = 25,
  RedisStreamWithProducers = 26,  // Redis 8.6
  RedisStreamWithReleases = 27,   // Redis 8.8
  Library = 245,  // a FUNCTION DUMP is any number of these, each followed by its source
};

// In a file, these come in place of an Encoding.
enum class Opcode : std::uint8_t {
  SlotInfo = 244,
  Library = 245,
  ModuleData = 247,
  Idle = 248,
  Frequency = 249,
  Aux = 250,
  Resize = 251,
  ExpiryMillis = 252,
  ExpirySeconds = 253,
  Select = 254,
  End = 255,
};

inline constexpr std::uint16_t kWrittenVersion = 9;
inline constexpr std::uint16_t kFirstVersionWithFieldTtls = 12;
// Valkey numbers its own formats from here.
inline constexpr std::uint16_t kFirstValkeyVersion = 80;
inline constexpr std::size_t kVersionBytes = 2;
inline constexpr std::size_t kChecksumBytes = 8;

// A length's first byte: two bits of form and six of value, or one of two whole-byte markers.
inline constexpr unsigned kLength14 = 0x40;
inline constexpr unsigned kLength32 = 0x80;
inline constexpr unsigned kLength64 = 0x81;

void append_little_endian(std::string& out, std::uint64_t value, std::size_t width);
void append_big_endian(std::string& out, std::uint64_t value, std::size_t width);
void append_length(std::string& out, std::uint64_t value);

// CRC-64 with the Jones polynomial, reflected, starting from zero or from that of the bytes before.
std::uint64_t crc64(std::string_view bytes, std::uint64_t before = 0);

// Bytes that come a piece at a time.
class Source {
 public:
  virtual ~Source() = default;
  // Returns the last `unread` bytes of the previous result and some more, or at the end, no more.
  virtual std::string_view read_more(std::size_t unread) = 0;
};

// Reads that run off the end give zeros and empty views, and leave the reader failed.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}
  // A view that such a reader returns lasts only until its next call.
  explicit ByteReader(Source& source) : source_(&source) {}

  [[nodiscard]] bool has_source() const { return source_ != nullptr; }
  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] std::size_t remaining() const { return rest_.size(); }
  [[nodiscard]] unsigned peek() {
    return rest_.empty() && !refill(1) ? 0 : static_cast<unsigned char>(rest_.front());
  }

  void fail() {
    ok_ = false;
    rest_ = {};
  }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size() && !refill(count)) {
      fail();
      return {};
    }
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  unsigned byte() { return static_cast<unsigned>(big_endian(1)); }

  std::uint64_t big_endian(std::size_t width) {
    std::uint64_t value = 0;
    for (const char c : take(width)) value = value << 8 | static_cast<unsigned char>(c);
    return value;
  }

  // Widths are 1 to 8 bytes.
  std::uint64_t little_endian(std::size_t width) {
    return __builtin_bswap64(big_endian(width)) >> (64 - 8 * width);
  }

  std::int64_t signed_little_endian(std::size_t width) {
    return static_cast<std::int64_t>(__builtin_bswap64(big_endian(width))) >> (64 - 8 * width);
  }

 private:
  bool refill(std::uint64_t count) {
    constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 30;
    if (source_ == nullptr || !ok_ || count > kMostBytes) return false;
    for (std::size_t had = rest_.size(); had < count; had = rest_.size()) {
      rest_ = source_->read_more(had);
      if (rest_.size() == had) return false;
    }
    return true;
  }

  Source* source_ = nullptr;
  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace dewar::server::rdb
