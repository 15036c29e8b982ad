#include "server/base/log.h"

#include <fcntl.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "storage/base/descriptor.h"
#include "storage/base/no_fail.h"

namespace dewar::server::log {
namespace {

constexpr const char* kLinePattern = "%Y-%m-%dT%H:%M:%S.%eZ [%P] %l: %v";

spdlog::level::level_enum to_spdlog(Level level) {
  switch (level) {
    case Level::Debug: return spdlog::level::trace;
    case Level::Verbose: return spdlog::level::debug;
    case Level::Notice: return spdlog::level::info;
    case Level::Warning: return spdlog::level::warn;
    case Level::Nothing: break;
  }
  return spdlog::level::off;
}

spdlog::logger& process_logger() {
  static spdlog::logger logger = [] {
    spdlog::logger made("dewar", std::make_shared<spdlog::sinks::stdout_sink_mt>());
    made.set_pattern(kLinePattern, spdlog::pattern_time_type::utc);
    return made;
  }();
  return logger;
}

}  // namespace

void open(const std::string& path) {
  if (path.empty()) return;
  // In append mode, so that logrotate's copytruncate works.
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file || ::dup2(file.get(), STDOUT_FILENO) < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot open logfile " + path);
  }
}

void set_level(Level level) { process_logger().set_level(to_spdlog(level)); }

bool enabled(Level level) { return process_logger().should_log(to_spdlog(level)); }

void write(Level level, std::string_view message) noexcept {
  best_effort([&] {
    if (!enabled(level)) return;
    const std::string line = one_line(message);
    process_logger().log(to_spdlog(level), spdlog::string_view_t(line.data(), line.size()));
  });
}

void vwrite(Level level, fmt::string_view format, fmt::format_args args) noexcept {
  best_effort([&] {
    if (enabled(level)) write(level, fmt::vformat(format, args));
  });
}

std::string one_line(std::string_view text) {
  std::string line;
  line.reserve(text.size());
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      line += fmt::format("\\x{:02x}", byte);
    } else {
      line += c;
    }
  }
  return line;
}

}  // namespace dewar::server::log
