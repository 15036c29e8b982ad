#include "server/config/values.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "server/base/text.h"

namespace dewar::server::config {
namespace {

constexpr std::string_view kBlanks = " \t\v\f\r\n";

struct SizeUnit {
  std::string_view suffix;
  std::int64_t bytes;
};
constexpr SizeUnit kSizeUnits[] = {
    {"tb", 1LL << 40},
    {"gb", 1LL << 30},
    {"mb", 1LL << 20},
    {"kb", 1LL << 10},
    {"", 1},
    {"b", 1},
    {"k", 1'000},
    {"m", 1'000'000},
    {"g", 1'000'000'000},
    {"t", 1'000'000'000'000},
};

bool is_blank(char c) { return kBlanks.find(c) != std::string_view::npos; }

// Consumes what follows a backslash.
char take_escape(std::string_view& rest) {
  unsigned byte = 0;
  if (rest.size() >= 3 && rest[0] == 'x' &&
      std::from_chars(&rest[1], &rest[1] + 2, byte, 16).ptr == &rest[1] + 2) {
    rest.remove_prefix(3);
    return static_cast<char>(byte);
  }
  const char letter = rest[0];
  rest.remove_prefix(1);
  const std::size_t known = std::string_view("nrtba").find(letter);
  return known == std::string_view::npos ? letter : "\n\r\t\b\a"[known];
}

// Consumes what follows an opening quote, and the closing one.
void take_quoted(std::string_view& rest, char mark, std::string& word) {
  while (!rest.empty()) {
    const char c = rest[0];
    rest.remove_prefix(1);
    if (c == mark) {
      if (!rest.empty() && !is_blank(rest[0])) throw Error("a space must follow a closing quote");
      return;
    }
    const bool escapes = c == '\\' && !rest.empty() && (mark == '"' || rest[0] == mark);
    word += escapes ? take_escape(rest) : c;
  }
  throw Error("a quote is not closed");
}

bool begins_comment(std::string_view rest, const Words& before) {
  if (rest[0] != '#' || before.size() == 1) return false;
  const bool is_user_line = !before.empty() && equals_ignoring_case(before[0], "user");
  return !is_user_line || rest.size() == 1 || is_blank(rest[1]);
}

std::int64_t require_between(std::int64_t value, std::int64_t min, std::int64_t max) {
  if (value >= min && value <= max) return value;
  throw Error(fmt::format("argument must be between {} and {} inclusive", min, max));
}

}  // namespace

Words split_line(std::string_view line) {
  Words words;
  while (true) {
    line.remove_prefix(std::min(line.find_first_not_of(kBlanks), line.size()));
    if (line.empty() || begins_comment(line, words)) return words;
    std::string& word = words.emplace_back();
    while (!line.empty() && !is_blank(line[0])) {
      const char c = line[0];
      line.remove_prefix(1);
      if (c == '"' || c == '\'') {
        take_quoted(line, c, word);
      } else {
        word += c;
      }
    }
  }
}

std::string quote(std::string_view word) {
  const auto is_plain = [](char c) { return c > '#' && c <= '~' && c != '\''; };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return std::string(word);
  std::string quoted;
  append_quoted(quoted, word);
  return quoted;
}

std::string shown(std::string_view word) {
  constexpr std::size_t kMaxShownBytes = 80;
  return quote(word.substr(0, kMaxShownBytes)) + (word.size() > kMaxShownBytes ? "..." : "");
}

Words split_blanks(std::string_view value) {
  Words words;
  for (std::size_t at = 0; (at = value.find_first_not_of(kBlanks, at)) != std::string_view::npos;) {
    const std::size_t end = value.find_first_of(kBlanks, at);
    words.emplace_back(value.substr(at, end - at));
    at = end;
  }
  return words;
}

std::string join(const Words& words, std::string_view separator) {
  std::string all;
  for (const std::string& word : words) {
    if (&word != words.data()) all += separator;
    all += word;
  }
  return all;
}

bool parse_bool(std::string_view text) {
  if (equals_ignoring_case(text, "yes")) return true;
  if (equals_ignoring_case(text, "no")) return false;
  throw Error("argument must be 'yes' or 'no'");
}

std::int64_t parse_integer(std::string_view text, std::int64_t min, std::int64_t max, int base) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || end != text.data() + text.size()) {
    throw Error(base == 8 ? "argument couldn't be parsed as an octal number"
                          : "argument couldn't be parsed into an integer");
  }
  return require_between(value, min, max);
}

std::int64_t parse_size(std::string_view text, std::int64_t min, std::int64_t max) {
  std::int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error == std::errc{} && count >= 0) {
    for (const SizeUnit& unit : kSizeUnits) {
      std::int64_t bytes = 0;
      if (equals_ignoring_case(text.substr(end - text.data()), unit.suffix) &&
          !__builtin_mul_overflow(count, unit.bytes, &bytes)) {
        return require_between(bytes, min, max);
      }
    }
  }
  throw Error("argument must be a memory value");
}

std::string format_size(std::uint64_t bytes) {
  for (const SizeUnit& unit : kSizeUnits) {
    if (bytes != 0 && bytes % unit.bytes == 0) {
      return fmt::format("{}{}", bytes / unit.bytes, unit.suffix);
    }
  }
  return "0";
}

}  // namespace dewar::server::config
