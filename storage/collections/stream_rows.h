// How a stream is laid out as sorted rows. This is part of the pool format, and docs/streams.md is
// the prose.
//
//   key                            value
//   0                              the history, and the next serial
//   1, name's tag, serial G        a group: last delivered id, entries read + 1, name
//   G, name's tag, serial C        a consumer of that group: seen, active + 1, name
//   G + 1, id                      a pending entry of that group: C, delivered, deliveries
//   C                              that consumer's name
//   C, id                          nothing: the entry is pending for that consumer
//   0xFF, id, entries ever added   an entry's fields and values
//
// The entries come last, so adding one appends to the chain. It changes no other row, because the
// last entry's key overrides an older history.
#pragma once

#include <array>

#include "storage/collections/sorted_rows.h"
#include "storage/types/stream.h"

namespace dewar::storage::stream_rows {

// A key's first number is its *space*.
inline constexpr std::uint64_t kHeaderSpace = 0;
inline constexpr std::uint64_t kGroupSpace = 1;
inline constexpr std::uint64_t kFirstSerial = 2;

// A number below this is one byte. Any other is this plus its size less one, and then its bytes
// from the highest. So numbers sort as their encodings do, and none starts with kAboveNumbers.
inline constexpr unsigned kLongNumber = 0xF7;
inline constexpr char kAboveNumbers = '\xFF';
inline constexpr std::size_t kMostNumberBytes = 9;
static_assert(1 + 3 * kMostNumberBytes <= SortedRows::kMostKeyBytes);

// A key, or the numbers at the start of a value.
class Numbers {
 public:
  Numbers() = default;
  explicit Numbers(std::uint64_t first) { add(first); }
  [[nodiscard]] static Numbers entry_space() { return Numbers().add_upper_bound(); }

  Numbers& add(std::uint64_t number) {
    if (number < kLongNumber) return add_byte(number);
    unsigned bytes = (64 - std::countl_zero(number) + 7) / 8;
    add_byte(kLongNumber + bytes - 1);
    while (bytes-- > 0) add_byte(number >> 8 * bytes);
    return *this;
  }
  Numbers& add(StreamId id) { return add(id.millis).add(id.sequence); }
  // Makes it greater than every key that starts with it.
  Numbers& add_upper_bound() { return add_byte(static_cast<std::uint8_t>(kAboveNumbers)); }

  [[nodiscard]] std::string_view view() const { return {bytes_.data(), size_}; }
  operator std::string_view() const { return view(); }

 private:
  Numbers& add_byte(std::uint64_t byte) {
    bytes_[size_++] = static_cast<char>(byte);
    return *this;
  }

  std::array<char, 6 * kMostNumberBytes> bytes_;  // the header has the most numbers
  std::uint8_t size_ = 0;
};

// Any bytes are safe. Reading past the end gives zeros.
class NumberReader {
 public:
  explicit NumberReader(std::string_view bytes, std::size_t skipped = 0)
      : rest_(bytes.substr(std::min(skipped, bytes.size()))) {}

  std::uint64_t number() {
    const unsigned first = byte();
    if (first < kLongNumber) return first;
    std::uint64_t value = 0;
    for (unsigned left = first - kLongNumber + 1; left > 0; --left) value = value << 8 | byte();
    return value;
  }
  StreamId id() { return {number(), number()}; }
  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  unsigned byte() {
    if (rest_.empty()) return 0;
    const auto value = static_cast<std::uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    return value;
  }

  std::string_view rest_;
};

}  // namespace dewar::storage::stream_rows
