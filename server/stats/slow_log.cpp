#include "server/stats/slow_log.h"

#include <algorithm>

namespace dewar::server {

void SlowLog::add(Entry entry, std::size_t capacity) {
  const std::lock_guard lock(mutex_);
  entry.id = next_id_++;
  entries_.push_front(std::move(entry));
  if (entries_.size() > capacity) entries_.resize(capacity);
}

std::vector<SlowLog::Entry> SlowLog::latest(std::size_t count) const {
  const std::lock_guard lock(mutex_);
  const auto taken = static_cast<std::ptrdiff_t>(std::min(count, entries_.size()));
  return {entries_.begin(), entries_.begin() + taken};
}

std::size_t SlowLog::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

void SlowLog::reset() {
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

}  // namespace dewar::server
