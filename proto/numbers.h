// Numbers as text, accepted and spelled as Redis 7.2 does.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace dewar::proto {

// Accepts only the canonical spelling: no spaces, no '+', no leading zeros, no "-0".
[[nodiscard]] std::optional<std::int64_t> parse_integer(std::string_view text);

// These accept what strtod does, hexadecimal and "inf" included. They refuse leading space,
// trailing bytes, NaN, and a value that overflows or underflows to zero.
[[nodiscard]] std::optional<double> parse_double(std::string_view text);
[[nodiscard]] std::optional<long double> parse_long_double(std::string_view text);

// A formatted number that needs no allocation. view() points into the object, so it must not
// outlive it.
struct NumberText {
  std::array<char, 39> bytes;
  std::uint8_t size = 0;

  [[nodiscard]] std::string_view view() const { return {bytes.data(), size}; }
  operator std::string_view() const { return view(); }
};

[[nodiscard]] NumberText format_integer(std::int64_t value);
// The shortest text that reads back the same, as in a score: "3", "0.1", "1e+30", "-inf".
[[nodiscard]] NumberText format_double(double value);
// Formats as INCRBYFLOAT does: 17 decimal places with trailing zeros removed, and no exponent.
[[nodiscard]] std::string format_long_double(long double value);

}  // namespace dewar::proto
