// Matching and quoting of clients' text.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace dewar::server {

constexpr char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c; }
[[nodiscard]] std::string to_lower(std::string_view text);
[[nodiscard]] std::string to_upper(std::string_view text);

constexpr bool equals_ignoring_case(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (to_lower(a[i]) != to_lower(b[i])) return false;
  }
  return true;
}

// Matches Redis's patterns: *, ?, [a-z], [^abc] and backslash. It takes O(pattern × text) at worst,
// and does not recurse.
[[nodiscard]] bool glob_match(std::string_view pattern, std::string_view text,
                              bool ignore_case = false);

// Appends the text in double quotes, with everything but printable ASCII escaped, as MONITOR shows
// arguments.
void append_quoted(std::string& out, std::string_view text);

// Two lower-case digits for each byte.
[[nodiscard]] std::string to_hex(std::span<const unsigned char> bytes);

// Takes a time that depends on the length of `guess` alone.
[[nodiscard]] bool equals_secret(std::string_view guess, std::string_view secret);

}  // namespace dewar::server
