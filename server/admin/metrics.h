// The one table of metrics, shown as INFO and as Prometheus's text format.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace dewar::server {

class Server;
struct CommandStats;

// `sections` are INFO's arguments.
[[nodiscard]] std::string info_text(Server& server, std::span<const std::string_view> sections);
[[nodiscard]] std::string prometheus_text(Server& server);

// As INFO's *_human fields: "1.50M".
[[nodiscard]] std::string human_bytes(std::uint64_t bytes);
// Returns microseconds, interpolated within a bucket of the histogram. `percent` is 0 to 100.
[[nodiscard]] double latency_percentile(const CommandStats& stats, double percent);

}  // namespace dewar::server
