// The server's log, safe from any thread. Control characters in a message are escaped, so users'
// text cannot forge a line. A line for which there is no memory is left out.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace dewar::server::log {

// Redis's levels, in its order.
enum class Level : std::uint8_t { Debug, Verbose, Notice, Warning, Nothing };

// Makes the file standard output, which is where the log goes. An empty path changes nothing. Other
// threads may log meanwhile. Throws std::runtime_error, and then the log stays where it was.
void open(const std::string& path);
void set_level(Level level);
[[nodiscard]] bool enabled(Level level);

void write(Level level, std::string_view message) noexcept;
void vwrite(Level level, fmt::string_view format, fmt::format_args args) noexcept;

// `text` with control characters spelled as \xNN.
[[nodiscard]] std::string one_line(std::string_view text);

template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  vwrite(Level::Debug, format, fmt::make_format_args(args...));
}

template <class... Args>
void verbose(fmt::format_string<Args...> format, Args&&... args) {
  vwrite(Level::Verbose, format, fmt::make_format_args(args...));
}

template <class... Args>
void notice(fmt::format_string<Args...> format, Args&&... args) {
  vwrite(Level::Notice, format, fmt::make_format_args(args...));
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  vwrite(Level::Warning, format, fmt::make_format_args(args...));
}

}  // namespace dewar::server::log
