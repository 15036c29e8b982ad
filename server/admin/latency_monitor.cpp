#include "server/admin/latency_monitor.h"

#include <algorithm>
#include <utility>

namespace dewar::server {

void LatencyMonitor::add(std::string_view event, Spike spike) {
  const std::lock_guard lock(mutex_);
  History& history = histories_[std::string(event)];
  history.worst_ever = std::max(history.worst_ever, spike.milliseconds);
  std::deque<Spike>& spikes = history.spikes;
  if (!spikes.empty() && spikes.back().unix_seconds == spike.unix_seconds) {
    spikes.back().milliseconds = std::max(spikes.back().milliseconds, spike.milliseconds);
    return;
  }
  if (spikes.size() == kMaxSpikes) spikes.pop_front();
  spikes.push_back(spike);
}

LatencyMonitor::Histories LatencyMonitor::histories() const {
  const std::lock_guard lock(mutex_);
  return histories_;
}

std::size_t LatencyMonitor::reset(std::string_view event) {
  const std::lock_guard lock(mutex_);
  return histories_.erase(std::string(event));
}

std::size_t LatencyMonitor::reset_all() {
  const std::lock_guard lock(mutex_);
  return std::exchange(histories_, {}).size();
}

}  // namespace dewar::server
