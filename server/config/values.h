// The syntax of redis.conf: words, quotes, numbers and units.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace dewar::server::config {

// One line that names the cause. It never holds a password.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Runs `step`, and puts `origin` before the message of an Error from it.
template <class Step>
auto blaming(const std::string& origin, Step step) {
  try {
    return step();
  } catch (const Error& error) {
    throw Error(origin + ": " + error.what());
  }
}

using Words = std::vector<std::string>;

// Splits a line at blanks. "Double quotes" take C escapes and 'single quotes' only \'. A word that
// starts with # begins a comment, except as the first value, which could be a password, and
// except for a password's hash in a `user` line.
[[nodiscard]] Words split_line(std::string_view line);
// Quotes the word if necessary, so that split_line() reads it back unchanged.
[[nodiscard]] std::string quote(std::string_view word);
// The same for a message, which shows only the start of a long word.
[[nodiscard]] std::string shown(std::string_view word);
// Splits a value that holds several words.
[[nodiscard]] Words split_blanks(std::string_view value);
[[nodiscard]] std::string join(const Words& words, std::string_view separator = " ");

// These throw Error, in the words of Redis's CONFIG SET.
[[nodiscard]] bool parse_bool(std::string_view text);
[[nodiscard]] std::int64_t parse_integer(std::string_view text, std::int64_t min, std::int64_t max,
                                         int base = 10);
// k, m, g and t are powers of 1000; kb, mb, gb and tb are powers of 1024.
[[nodiscard]] std::int64_t parse_size(std::string_view text, std::int64_t min, std::int64_t max);

// Uses the largest unit that is exact: "256mb".
[[nodiscard]] std::string format_size(std::uint64_t bytes);

}  // namespace dewar::server::config
