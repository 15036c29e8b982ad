#include "proto/numbers.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>

namespace dewar::proto {
namespace {

// This is enough for any long double written without an exponent.
constexpr std::size_t kMaxFloatText = 5 * 1024;

template <class Float>
std::optional<Float> parse_with_libc(std::string_view text, Float (*convert)(const char*, char**)) {
  if (text.empty() || std::isspace(static_cast<unsigned char>(text[0])) != 0) return std::nullopt;
  const std::string terminated(text);
  char* end = nullptr;
  errno = 0;
  const Float value = convert(terminated.c_str(), &end);
  if (end != terminated.c_str() + terminated.size() || std::isnan(value)) return std::nullopt;
  if (errno == ERANGE && (std::isinf(value) || value == 0)) return std::nullopt;
  return value;
}

void append_text(NumberText& out, std::string_view text) {
  std::copy(text.begin(), text.end(), out.bytes.begin() + out.size);
  out.size += text.size();
}

void append_zeros(NumberText& out, int count) {
  for (; count > 0; --count) out.bytes[out.size++] = '0';
}

// Writes the number in plain or scientific notation, whichever Redis would choose. The number is
// `digits`, with a point after the first digit, times ten to the `exponent`.
void lay_out_digits(NumberText& out, std::string_view digits, int exponent) {
  const int count = static_cast<int>(digits.size());
  const int decimals = count - 1 - exponent;
  if (decimals <= 0 && decimals > -8) {
    append_text(out, digits);
    append_zeros(out, -decimals);
  } else if (decimals > 0 && (decimals < 7 || std::abs(exponent) < 4)) {
    const std::size_t whole = std::max(exponent + 1, 0);
    append_text(out, whole == 0 ? "0" : digits.substr(0, whole));
    append_text(out, ".");
    append_zeros(out, -exponent - 1);
    append_text(out, digits.substr(whole));
  } else {
    append_text(out, digits.substr(0, 1));
    if (count > 1) append_text(out, ".");
    append_text(out, digits.substr(1));
    append_text(out, exponent < 0 ? "e-" : "e+");
    append_text(out, format_integer(std::abs(exponent)));
  }
}

}  // namespace

std::optional<std::int64_t> parse_integer(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const std::size_t first_digit = text[0] == '-' ? 1 : 0;
  if (text.size() > 1 && text[first_digit] == '0') return std::nullopt;
  std::int64_t value = 0;
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

std::optional<double> parse_double(std::string_view text) {
  double value = 0;
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec == std::errc() && result.ptr == end && std::isnormal(value)) return value;
  return parse_with_libc<double>(text, std::strtod);
}

std::optional<long double> parse_long_double(std::string_view text) {
  if (text.size() >= kMaxFloatText) return std::nullopt;
  return parse_with_libc<long double>(text, std::strtold);
}

NumberText format_integer(std::int64_t value) {
  NumberText out;
  out.size = std::to_chars(out.bytes.begin(), out.bytes.end(), value).ptr - out.bytes.begin();
  return out;
}

NumberText format_double(double value) {
  constexpr double kLargestPlainInteger = 0x1p62;
  NumberText out;
  if (std::isnan(value)) {
    append_text(out, "nan");
    return out;
  }
  if (std::signbit(value)) append_text(out, "-");
  value = std::fabs(value);
  if (std::isinf(value)) {
    append_text(out, "inf");
  } else if (value <= kLargestPlainInteger && value == std::floor(value)) {
    append_text(out, format_integer(static_cast<std::int64_t>(value)));
  } else {
    std::array<char, 32> text{};
    char* const end =
        std::to_chars(text.begin(), text.end(), value, std::chars_format::scientific).ptr;
    char* const mark = std::find(text.begin(), end, 'e');
    int exponent = 0;
    std::from_chars(mark + (mark[1] == '+' ? 2 : 1), end, exponent);
    lay_out_digits(out, {text.begin(), std::remove(text.begin(), mark, '.')}, exponent);
  }
  return out;
}

std::string format_long_double(long double value) {
  std::array<char, kMaxFloatText> buffer;
  std::string_view text(buffer.data(),
                        std::snprintf(buffer.data(), buffer.size(), "%.17Lf", value));
  if (std::isfinite(value)) {
    text = text.substr(0, text.find_last_not_of('0') + 1);
    if (text.ends_with('.')) text.remove_suffix(1);
  }
  return std::string(text == "-0" ? "0" : text);
}

}  // namespace dewar::proto
