#include "server/base/text.h"

#include <algorithm>

namespace dewar::server {
namespace {

unsigned char glob_fold(char c, bool ignore_case) { return ignore_case ? to_lower(c) : c; }

// `at` is just past the '[', and ends just past the ']'. A class left open runs to the end.
bool glob_class_has(std::string_view pattern, std::size_t& at, char byte, bool ignore_case) {
  const unsigned char wanted = glob_fold(byte, ignore_case);
  const bool negated = at < pattern.size() && pattern[at] == '^';
  if (negated) ++at;
  bool found = false;
  while (at < pattern.size()) {
    const std::string_view rest = pattern.substr(at);
    if (rest[0] == ']') {
      ++at;
      break;
    }
    if (rest[0] == '\\' && rest.size() >= 2) {
      found |= rest[1] == byte;
      at += 2;
    } else if (rest.size() >= 3 && rest[1] == '-') {
      const unsigned char a = glob_fold(rest[0], ignore_case);
      const unsigned char b = glob_fold(rest[2], ignore_case);
      found |= wanted >= std::min(a, b) && wanted <= std::max(a, b);
      at += 3;
    } else {
      found |= glob_fold(rest[0], ignore_case) == wanted;
      ++at;
    }
  }
  return found != negated;
}

// Matches one byte against the element at `at`, which is not a star, and steps over it.
bool glob_element_has(std::string_view pattern, std::size_t& at, char byte, bool ignore_case) {
  char c = pattern[at++];
  if (c == '?') return true;
  if (c == '[') return glob_class_has(pattern, at, byte, ignore_case);
  if (c == '\\' && at < pattern.size()) c = pattern[at++];
  return glob_fold(c, ignore_case) == glob_fold(byte, ignore_case);
}

}  // namespace

std::string to_lower(std::string_view text) {
  std::string out(text);
  for (char& c : out) c = to_lower(c);
  return out;
}

std::string to_upper(std::string_view text) {
  std::string out(text);
  for (char& c : out) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 32) : c;
  return out;
}

std::string to_hex(std::span<const unsigned char> bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out;
  out.reserve(2 * bytes.size());
  for (const unsigned char byte : bytes) out += {kDigits[byte >> 4], kDigits[byte & 0xf]};
  return out;
}

// Only the latest star is ever retried, because it can match any text that an earlier one could.
bool glob_match(std::string_view pattern, std::string_view text, bool ignore_case) {
  constexpr std::size_t kNoStar = std::string_view::npos;
  std::size_t after_star = kNoStar;
  std::size_t star_took_until = 0;
  std::size_t p = 0;
  for (std::size_t t = 0; t < text.size();) {
    if (p < pattern.size() && pattern[p] == '*') {
      after_star = ++p;
      if (p == pattern.size()) return true;
      star_took_until = t;
    } else if (p < pattern.size() && glob_element_has(pattern, p, text[t], ignore_case)) {
      ++t;
    } else if (after_star == kNoStar) {
      return false;
    } else {
      p = after_star;
      t = ++star_took_until;
    }
  }
  return pattern.find_first_not_of('*', p) == std::string_view::npos;
}

void append_quoted(std::string& out, std::string_view text) {
  constexpr std::string_view kSpecial = "\\\"\n\r\t\a\b";
  constexpr std::string_view kEscapes = "\\\"nrtab";
  constexpr std::string_view kHex = "0123456789abcdef";
  out += '"';
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (const std::size_t i = kSpecial.find(c); i != std::string_view::npos) {
      out += {'\\', kEscapes[i]};
    } else if (byte < 0x20 || byte > 0x7E) {
      out += {'\\', 'x', kHex[byte >> 4], kHex[byte & 15]};
    } else {
      out += c;
    }
  }
  out += '"';
}

bool equals_secret(std::string_view guess, std::string_view secret) {
  if (secret.empty()) return guess.empty();
  // This is volatile so that the compiler cannot stop at the first difference.
  volatile std::size_t difference = guess.size() ^ secret.size();
  for (std::size_t i = 0; i < guess.size(); ++i) {
    difference = difference | static_cast<unsigned char>(guess[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

}  // namespace dewar::server
