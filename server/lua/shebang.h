// The "#!lua ..." line that may start a script and must start a library, and script flags.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace dewar::server::lua {

// A flag's bit is its place in this list. The last two concern clusters: they are accepted and
// listed, and change nothing.
inline constexpr std::array<std::string_view, 5> kScriptFlagNames = {
    "no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"};

using ScriptFlags = std::uint8_t;
inline constexpr ScriptFlags kNoWrites = 1U << 0;
inline constexpr ScriptFlags kAllowOom = 1U << 1;
inline constexpr ScriptFlags kAllowStale = 1U << 2;

// Returns zero if there is no such flag.
[[nodiscard]] ScriptFlags script_flag_named(std::string_view name);

// In both, `error` is a reply's text or empty, and `body` keeps the first line's newline so that
// line numbers stay right.
struct ScriptHeader {
  std::string error{};
  std::string_view body{};
  std::optional<ScriptFlags> flags{};  // none without a shebang
};
[[nodiscard]] ScriptHeader parse_script_header(std::string_view source);

struct LibraryHeader {
  std::string error{};
  std::string_view body{};
  std::string name{};
};
[[nodiscard]] LibraryHeader parse_library_header(std::string_view source);

// For libraries and for functions.
[[nodiscard]] bool is_valid_name(std::string_view name);
inline constexpr std::string_view kBadName =
    "ERR Library names can only contain letters, numbers, or underscores(_) and must be at least "
    "one character long";

}  // namespace dewar::server::lua
