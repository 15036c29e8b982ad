#include "client/tool/text.h"

#include <fmt/core.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>

namespace dewar::client::tool {

std::uint64_t parse_size(std::string_view text) {
  constexpr std::array<std::pair<const char*, std::uint64_t>, 10> kUnits{{{"", 1},
                                                                          {"b", 1},
                                                                          {"k", 1'000},
                                                                          {"kb", 1ULL << 10},
                                                                          {"m", 1'000'000},
                                                                          {"mb", 1ULL << 20},
                                                                          {"g", 1'000'000'000},
                                                                          {"gb", 1ULL << 30},
                                                                          {"t", 1'000'000'000'000},
                                                                          {"tb", 1ULL << 40}}};
  std::uint64_t number = 0;
  const char* end = text.data() + text.size();
  const std::string unit(std::from_chars(text.data(), end, number).ptr, end);
  for (const auto& [name, factor] : kUnits) {
    if (strcasecmp(unit.c_str(), name) == 0 && number != 0 && number <= UINT64_MAX / factor) {
      return number * factor;
    }
  }
  throw std::invalid_argument("--size takes a whole number and a unit, such as 512mb or 8gb");
}

std::string human_bytes(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.1f} TiB", bytes / 1024);
}

std::string human_count(double count) {
  if (count < 1e4) return fmt::format("{:.0f}", count);
  if (count < 1e6) return fmt::format("{:.1f}k", count / 1e3);
  if (count < 1e9) return fmt::format("{:.2f}M", count / 1e6);
  return fmt::format("{:.2f}G", count / 1e9);
}

std::string human_duration(double seconds) {
  if (seconds < 120) return fmt::format("{:.0f} s", seconds);
  if (seconds < 2 * 3600) return fmt::format("{:.0f} min", seconds / 60);
  if (seconds < 2 * 86400) return fmt::format("{:.0f} h", seconds / 3600);
  return fmt::format("{:.0f} days", seconds / 86400);
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string printable(std::string_view text) {
  constexpr std::size_t kLimit = 200;
  std::string safe;
  for (const unsigned char byte : text.substr(0, kLimit)) {
    if (byte < ' ' || byte > '~' || byte == '\\' || byte == '"') {
      safe += fmt::format("\\x{:02x}", byte);
    } else {
      safe += static_cast<char>(byte);
    }
  }
  return text.size() > kLimit ? safe + "..." : safe;
}

std::string bar(double fraction, std::size_t width) {
  const double share = fraction > 0 ? std::min(fraction, 1.0) : 0;
  const std::size_t full = std::lround(share * static_cast<double>(width));
  return "[" + std::string(full, '#') + std::string(width - full, '.') + "]";
}

Progress::Progress(std::string label)
    : label_(std::move(label)), on_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::update(std::uint64_t done, std::uint64_t total) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_draw_ || done >= total) return;  // finish() draws the end
  next_draw_ = now + std::chrono::milliseconds(on_terminal_ ? 100 : 5'000);
  draw(static_cast<double>(done) / static_cast<double>(total));
}

void Progress::hide() {
  if (showing_) fmt::print(stderr, "\r\x1b[K");
  showing_ = false;
}

void Progress::finish() {
  draw(1);
  if (showing_) fmt::print(stderr, "\n");
  showing_ = false;
}

void Progress::draw(double fraction) {
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - started_;
  std::string line = fmt::format("{} {} {:3.0f}%", label_, bar(fraction, 30), fraction * 100);
  if (spent.count() > 1 && fraction > 0 && fraction < 1) {
    line += "  " + human_duration(spent.count() * (1 - fraction) / fraction) + " left";
  }
  fmt::print(stderr, "{}{}{}", on_terminal_ ? "\r" : "", line, on_terminal_ ? "\x1b[K" : "\n");
  showing_ = on_terminal_;
}

}  // namespace dewar::client::tool
