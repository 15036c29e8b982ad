#include "server/acl/denial_log.h"

#include <algorithm>

namespace dewar::server::acl {

void DenialLog::add(Entry entry, std::size_t max_entries) {
  // As in Redis, a repeat is looked for among this many entries, and within this time.
  constexpr std::size_t kSearched = 10;
  constexpr std::int64_t kRepeatMillis = 60'000;
  const auto is_repeated = [&entry](const Entry& earlier) {
    return earlier.reason == entry.reason && earlier.context == entry.context &&
           earlier.object == entry.object && earlier.username == entry.username &&
           entry.updated - earlier.updated <= kRepeatMillis;
  };
  const std::lock_guard lock(mutex_);
  const auto end = std::next(entries_.begin(), std::min(kSearched, entries_.size()));
  if (const auto earlier = std::find_if(entries_.begin(), end, is_repeated); earlier != end) {
    earlier->client_info = std::move(entry.client_info);
    earlier->updated = entry.updated;
    ++earlier->count;
    entries_.splice(entries_.begin(), entries_, earlier);
  } else {
    entry.created = entry.updated;
    entry.id = next_id_++;
    entries_.push_front(std::move(entry));
  }
  while (entries_.size() > max_entries) entries_.pop_back();
}

std::vector<DenialLog::Entry> DenialLog::latest(std::size_t count) const {
  const std::lock_guard lock(mutex_);
  return {entries_.begin(), std::next(entries_.begin(), std::min(count, entries_.size()))};
}

void DenialLog::clear() noexcept {
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

}  // namespace dewar::server::acl
