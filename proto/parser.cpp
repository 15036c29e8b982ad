#include "proto/parser.h"

#include <algorithm>
#include <charconv>

#include "proto/numbers.h"

namespace dewar::proto {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;
constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 10;
constexpr std::string_view kInlineSpaces = " \t\r\n\v\f";

// A line such as "*3\r\n" or "$100\r\n".
struct LengthLine {
  enum class State : std::uint8_t { Read, Unfinished, TooLong, NotANumber } state;
  std::int64_t value = 0;
  std::size_t end = 0;
};

LengthLine read_length(std::string_view input, std::size_t at, Progress& progress) {
  using State = LengthLine::State;
  const std::size_t cr = input.find('\r', std::max(at, progress.searched));
  if (std::min(cr, input.size()) - at > kMaxHeaderBytes) return {State::TooLong};
  if (cr == kNotFound || cr + 1 == input.size()) {
    progress.searched = std::min(cr, input.size());
    return {State::Unfinished};
  }
  const auto value = cr > at ? parse_integer(input.substr(at + 1, cr - at - 1)) : std::nullopt;
  return {value ? State::Read : State::NotANumber, value.value_or(0), cr + 2};
}

// The fast path for a length line: `kind`, a number from 1 to 99,999 and a line end. It returns the
// number and moves `at` past the line, or returns 0 for anything else. The caller must ensure that
// kPlainLineBytes can be read.
constexpr std::ptrdiff_t kPlainLineBytes = 8;
inline std::uint32_t take_plain_length(const char*& at, char kind) {
  std::uint32_t value = static_cast<std::uint32_t>(at[1] - '0');
  if (at[0] != kind || value - 1 > 8) return 0;
#pragma GCC unroll 5
  for (std::ptrdiff_t i = 2; i < kPlainLineBytes - 1; ++i) {
    if (at[i] == '\r') {
      at += i + 2;
      return value;
    }
    const auto digit = static_cast<std::uint32_t>(at[i] - '0');
    if (digit > 9) break;
    value = value * 10 + digit;
  }
  return 0;
}

// The fast path for the usual request: a complete array with short lengths, from an authenticated
// client. It returns the size of the request. For anything else it returns 0, and the caller must
// remove any arguments that it added.
inline std::size_t take_plain_array(std::string_view input, const ParseLimits& limits,
                                    std::vector<std::string_view>& args) {
  const char* at = input.data();
  const char* const end = at + input.size();
  if (!limits.authenticated || end - at < kPlainLineBytes) return 0;
  std::uint32_t left = take_plain_length(at, '*');
  if (left == 0 || left > limits.arguments) return 0;
  for (const std::uint64_t longest = limits.bulk_bytes; left > 0; --left) {
    const std::uint32_t size = end - at < kPlainLineBytes ? 0 : take_plain_length(at, '$');
    if (size == 0 || size > longest || end - at < size + 2) return 0;
    args.emplace_back(at, size);
    at += size + 2;
  }
  return at - input.data();
}

// `rest` starts after a backslash inside double quotes.
char take_escape(std::string_view& rest) {
  constexpr std::string_view kLetters = "nrtba";
  constexpr std::string_view kMeanings = "\n\r\t\b\a";
  const char letter = rest[0];
  rest.remove_prefix(1);
  std::uint8_t byte = 0;
  if (letter == 'x' && rest.size() >= 2 &&
      std::from_chars(rest.data(), rest.data() + 2, byte, 16).ptr == rest.data() + 2) {
    rest.remove_prefix(2);
    return static_cast<char>(byte);
  }
  const std::size_t known = kLetters.find(letter);
  return known == kNotFound ? letter : kMeanings[known];
}

// `rest` starts at an opening quote. The closing one must end the word.
bool take_quoted(std::string_view& rest, std::string& out) {
  const char quote = rest[0];
  rest.remove_prefix(1);
  while (!rest.empty()) {
    const char c = rest[0];
    rest.remove_prefix(1);
    if (c == quote) return rest.empty() || kInlineSpaces.find(rest[0]) != kNotFound;
    const bool escapes = c == '\\' && !rest.empty() && (quote == '"' || rest[0] == quote);
    out += escapes ? take_escape(rest) : c;
  }
  return false;
}

}  // namespace

std::optional<std::size_t> split_unfinished(std::string_view input, std::size_t most,
                                            std::vector<std::string_view>& args) {
  if (!input.starts_with('*')) return std::nullopt;
  Progress unused;
  LengthLine line = read_length(input, 0, unused);
  for (std::size_t at = line.end; most > 0 && at != 0 && at < input.size(); --most) {
    line = read_length(input, at, unused);
    if (line.state != LengthLine::State::Read || line.value < 0) break;
    const auto size = static_cast<std::size_t>(line.value);
    args.push_back(input.substr(line.end, size));
    if (args.back().size() < size) return size;
    at = line.end + size + 2;
  }
  return std::nullopt;
}

[[gnu::flatten]] Parse Parser::parse(std::string_view input, const ParseLimits& limits,
                                     Progress& progress, std::vector<std::string_view>& args) {
  holds_arguments_ = false;
  const std::size_t before = args.size();
  if (progress.checked == 0 && progress.searched == 0) {
    consumed_ = take_plain_array(input, limits, args);
    if (consumed_ != 0) [[likely]] {
      return Parse::Complete;
    }
    args.resize(before);
  }
  return parse_any(input, limits, progress, args);
}

Parse Parser::parse_any(std::string_view input, const ParseLimits& limits, Progress& progress,
                        std::vector<std::string_view>& args) {
  if (input.empty()) return Parse::Incomplete;
  const std::size_t before = args.size();
  Parse result = Parse::Complete;
  if (input[0] != '*') {
    result = parse_inline(input, limits, progress, args);
  } else {
    // The input buffer may move between calls, so a request that arrives in pieces is only checked
    // until it is complete. A second pass then takes the views of its arguments.
    if (progress.checked != 0) {
      result = parse_array(input, limits, progress, nullptr);
      if (result != Parse::Complete) return result;
      progress = {};
    }
    result = parse_array(input, limits, progress, &args);
  }
  if (result != Parse::Complete) args.resize(before);
  if (result != Parse::Incomplete) progress = {};
  return result;
}

Parse Parser::parse_array(std::string_view input, const ParseLimits& limits, Progress& progress,
                          std::vector<std::string_view>* args) {
  using State = LengthLine::State;
  std::size_t at = progress.checked;
  std::int64_t left = progress.arguments_left;
  if (at == 0) {
    const LengthLine count = read_length(input, 0, progress);
    if (count.state == State::Unfinished) return Parse::Incomplete;
    if (count.state == State::TooLong) return refuse("too big mbulk count string");
    left = std::max<std::int64_t>(count.value, 0);
    if (count.state != State::Read || static_cast<std::uint64_t>(left) > limits.arguments) {
      return refuse("invalid multibulk length");
    }
    if (!limits.authenticated && left > kUnauthenticatedArguments) {
      return refuse("unauthenticated multibulk length");
    }
    at = count.end;
  }
  for (; left > 0 && at < input.size(); --left) {
    const LengthLine length = read_length(input, at, progress);
    if (length.state == State::Unfinished) break;
    if (length.state == State::TooLong) return refuse("too big bulk count string");
    if (input[at] != '$') return refuse(std::string("expected '$', got '") + input[at] + "'");
    const auto size = static_cast<std::uint64_t>(length.value);
    if (length.state != State::Read || length.value < 0 || size > limits.bulk_bytes) {
      return refuse("invalid bulk length");
    }
    if (!limits.authenticated && length.value > kUnauthenticatedBulkBytes) {
      return refuse("unauthenticated bulk length");
    }
    if (input.size() - length.end < size + 2) break;
    if (args != nullptr) args->emplace_back(input.data() + length.end, size);
    at = length.end + size + 2;
  }
  if (left > 0) {
    progress.checked = at;
    progress.arguments_left = left;
    return Parse::Incomplete;
  }
  consumed_ = at;
  return Parse::Complete;
}

Parse Parser::parse_inline(std::string_view input, const ParseLimits& limits, Progress& progress,
                           std::vector<std::string_view>& args) {
  const std::size_t newline = input.find('\n', progress.searched);
  std::string_view rest = input.substr(0, newline);
  const std::uint64_t longest = limits.authenticated
                                    ? limits.line_bytes
                                    : std::min<std::uint64_t>(limits.line_bytes, kMaxHeaderBytes);
  if (rest.size() > longest) return refuse("too big inline request");
  if (newline == kNotFound) {
    progress.searched = input.size();
    return Parse::Incomplete;
  }
  consumed_ = newline + 1;

  for (std::uint64_t count = 1;; ++count) {
    rest.remove_prefix(std::min(rest.find_first_not_of(kInlineSpaces), rest.size()));
    if (rest.empty()) return Parse::Complete;
    if (count > limits.arguments) return refuse("too many arguments in inline request");
    std::string_view word = rest.substr(0, rest.find_first_of(" \t\r\"'"));
    rest.remove_prefix(word.size());
    if (rest.starts_with('"') || rest.starts_with('\'')) {
      if (!holds_arguments_) {
        unquoted_.clear();
        // Arguments point into unquoted_, so it must not reallocate during this request.
        unquoted_.reserve(newline);
        holds_arguments_ = true;
      }
      const std::size_t start = unquoted_.size();
      unquoted_ += word;
      if (!take_quoted(rest, unquoted_)) return refuse("unbalanced quotes in request");
      word = std::string_view(unquoted_).substr(start);
    }
    args.push_back(word);
  }
}

Parse Parser::refuse(std::string_view why) {
  error_ = "ERR Protocol error: ";
  error_ += why;
  return Parse::Error;
}

}  // namespace dewar::proto
