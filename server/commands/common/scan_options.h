// The arguments and the reply that SCAN, HSCAN, SSCAN and ZSCAN share. A parser that returns
// nothing has answered with the error.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace dewar::server {

class Context;

// The option that a command takes besides MATCH and COUNT.
enum class ScanExtra : std::uint8_t { None, Type, NoValues };

struct ScanOptions {
  std::size_t count = 10;
  std::optional<std::string_view> pattern;
  std::optional<std::string_view> type;  // as the client spelled it
  bool no_values = false;

  [[nodiscard]] bool matches(std::string_view name) const;
};

[[nodiscard]] std::optional<std::uint64_t> parse_scan_cursor(Context& c, std::size_t position);
// Parses the options from args[first] to the end.
[[nodiscard]] std::optional<ScanOptions> parse_scan_options(Context& c, std::size_t first,
                                                            ScanExtra extra);

// Writes all of the reply except the elements, which the caller writes next.
void begin_scan_reply(Context& c, std::uint64_t cursor, std::size_t elements);

}  // namespace dewar::server
