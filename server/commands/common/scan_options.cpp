#include "server/commands/common/scan_options.h"

#include <charconv>
#include <string>

#include "server/dispatch/context.h"

namespace dewar::server {

bool ScanOptions::matches(std::string_view name) const {
  return !pattern || *pattern == "*" || glob_match(*pattern, name);
}

// As in Redis, an empty cursor is 0, and a sign is allowed.
std::optional<std::uint64_t> parse_scan_cursor(Context& c, std::size_t position) {
  std::string_view text = c.args[position];
  if (text.empty()) return 0;
  const bool negative = text[0] == '-';
  if (negative || text[0] == '+') text.remove_prefix(1);
  std::uint64_t cursor = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, cursor);
  if (parsed.ec == std::errc() && parsed.ptr == end) return negative ? -cursor : cursor;
  c.reply.error("ERR invalid cursor");
  return std::nullopt;
}

std::optional<ScanOptions> parse_scan_options(Context& c, std::size_t first, ScanExtra extra) {
  ScanOptions options;
  for (std::size_t i = first; i < c.args.size(); ++i) {
    const bool has_value = i + 1 < c.args.size();
    bool sound = true;
    if (has_value && c.is(i, "count")) {
      const auto count = c.integer(++i);
      if (!count) return std::nullopt;
      sound = *count > 0;
      options.count = *count;
    } else if (has_value && c.is(i, "match")) {
      options.pattern = c.args[++i];
    } else if (has_value && extra == ScanExtra::Type && c.is(i, "type")) {
      options.type = c.args[++i];
    } else {
      sound = options.no_values = extra == ScanExtra::NoValues && c.is(i, "novalues");
    }
    if (!sound) {
      c.syntax_error();
      return std::nullopt;
    }
  }
  return options;
}

void begin_scan_reply(Context& c, std::uint64_t cursor, std::size_t elements) {
  c.reply.array(2);
  c.reply.bulk(std::to_string(cursor));
  c.reply.array(elements);
}

}  // namespace dewar::server
