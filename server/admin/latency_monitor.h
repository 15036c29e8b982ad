// Remembers the events that took latency-monitor-threshold or longer, for LATENCY. Safe from any
// thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace dewar::server {

class LatencyMonitor {
 public:
  static constexpr std::size_t kMaxSpikes = 160;

  struct Spike {
    std::int64_t unix_seconds = 0;
    std::int64_t milliseconds = 0;
  };
  struct History {
    std::deque<Spike> spikes;  // oldest first, never empty, and the worst of each second
    std::int64_t worst_ever = 0;
  };
  using Histories = std::map<std::string, History, std::less<>>;

  void add(std::string_view event, Spike spike);
  [[nodiscard]] Histories histories() const;
  // These return how many events they removed.
  std::size_t reset(std::string_view event);
  std::size_t reset_all();

 private:
  mutable std::mutex mutex_;
  Histories histories_;
};

}  // namespace dewar::server
