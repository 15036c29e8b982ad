// HyperLogLog sketches, kept in strings that are interchangeable with Redis's: the same layout,
// hash and estimator, so that the same elements give the same count.
//
//   | "HYLL" | 0 dense, 1 sparse | 3 unused | cached count:8, top bit set when stale | registers |
//
// Dense registers are six bits each, packed from the low bit up. Sparse ones are runs:
//   00nnnnnn: n+1 zeros    01nnnnnn nnnnnnnn: n+1 zeros    1vvvvvnn: n+1 registers of value v+1
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace dewar::server::hll {

inline constexpr unsigned kIndexBits = 14;
inline constexpr std::size_t kRegisters = std::size_t{1} << kIndexBits;
inline constexpr std::size_t kRegisterBits = 6;
inline constexpr std::size_t kHeaderBytes = 16;
inline constexpr std::size_t kDenseBytes = kHeaderBytes + kRegisters * kRegisterBits / 8;
// A sparse sketch that would grow past this size becomes dense.
inline constexpr std::size_t kMaxSparseBytes = 3000;

// What an element contributes: register `index` must be at least `rank`.
struct Observation {
  std::size_t index = 0;
  std::uint8_t rank = 0;
};
Observation observe(std::string_view element);

struct Header {
  // Parses the header of a string of `size` bytes that starts with `bytes`. Returns nothing if the
  // string is not a sketch.
  static std::optional<Header> parse(std::span<const char, kHeaderBytes> bytes, std::size_t size);

  [[nodiscard]] bool stale() const { return cache >> 63 != 0; }

  bool dense = false;
  std::uint64_t cache = 0;
};

// The byte of a sketch that holds the stale flag, and its value once the flag is set.
inline constexpr std::size_t kStaleFlagOffset = kHeaderBytes - 1;
inline char stale_flag_byte(const Header& header) {
  return static_cast<char>(header.cache >> 56 | 0x80);
}

// The one or two bytes of a dense sketch that hold a register, so that it can be raised in place.
struct DenseCell {
  explicit DenseCell(std::size_t index);
  // Changes `bytes`, which the caller has read from `offset`. Returns false if the register was
  // high enough already.
  bool raise(std::uint8_t rank);

  std::size_t offset;
  unsigned shift;
  std::size_t size;
  std::array<char, 2> bytes{};
};

// Unpacked registers.
class Sketch {
 public:
  // Returns false if the register was high enough already.
  bool raise(Observation observation);
  // Takes the union with a string whose header parses. Returns false if its runs do not cover
  // exactly all the registers.
  [[nodiscard]] bool merge(std::string_view stored);
  [[nodiscard]] std::uint64_t estimate() const;
  // The result is sparse if it fits and nothing dense was merged. The cached count is marked stale.
  [[nodiscard]] std::string encode() const;

 private:
  [[nodiscard]] bool append_runs(std::string& out) const;

  std::array<std::uint8_t, kRegisters> registers_{};
  bool dense_ = false;
};

}  // namespace dewar::server::hll
