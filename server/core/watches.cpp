#include "server/core/watches.h"

#include <algorithm>

#include "server/core/client.h"

namespace dewar::server {

void Watches::add(Client& client, storage::Db db, std::string_view key, bool exists) {
  if (!client.watched.emplace(db, key).second) return;
  client.watched_bytes += name_footprint(key);
  const std::lock_guard lock(mutex_);
  find_or_add(watches_, key).push_back({&client, db, exists});
  filter_.add(key);
}

void Watches::clear(Client& client) {
  if (client.watched.empty() && !client.watch_broken) return;
  const std::lock_guard lock(mutex_);
  for (const auto& [db, key] : client.watched) {
    filter_.remove(key);
    const auto found = watches_.find(key);
    if (found == watches_.end()) continue;  // it went with the same name in another database
    std::erase_if(found->second, [&client](const Watch& watch) { return watch.client == &client; });
    if (found->second.empty()) watches_.erase(found);
  }
  client.watched.clear();
  client.watched_bytes = 0;
  client.watch_broken = false;
}

void Watches::touch(storage::Db db, std::string_view key) {
  if (!filter_.may_hold(key)) return;
  const std::lock_guard lock(mutex_);
  const auto found = watches_.find(key);
  if (found == watches_.end()) return;
  for (const Watch& watch : found->second) {
    if (watch.db == db) watch.client->watch_broken = true;
  }
}

void Watches::touch_existing(storage::Db db) {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : watches_) {
    for (const Watch& watch : entry.second) {
      if (watch.db == db && watch.existed) watch.client->watch_broken = true;
    }
  }
}

std::vector<std::string> Watches::keys_in(storage::Db db) const {
  const auto in_db = [db](const Watch& watch) { return watch.db == db; };
  std::vector<std::string> keys;
  const std::lock_guard lock(mutex_);
  for (const auto& [key, watches] : watches_) {
    if (std::any_of(watches.begin(), watches.end(), in_db)) keys.push_back(key);
  }
  return keys;
}

std::size_t Watches::size() const {
  const std::lock_guard lock(mutex_);
  return watches_.size();
}

}  // namespace dewar::server
