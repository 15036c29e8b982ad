#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace dewar::test {

// Different for each seed, at every position.
inline std::string pattern(std::size_t size, std::uint64_t seed) {
  std::string bytes(size, '\0');
  for (std::size_t at = 0; at < size; at += 8) {
    const std::uint64_t word = (seed + 1) * 0x9E3779B97F4A7C15 + at * 0xBF58476D1CE4E5B9;
    std::char_traits<char>::copy(&bytes[at], reinterpret_cast<const char*>(&word),
                                 std::min<std::size_t>(8, size - at));
  }
  return bytes;
}

inline std::string times_over(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

}  // namespace dewar::test
