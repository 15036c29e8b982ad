#include "server/clients/watches.h"

#include <algorithm>

#include "storage/base/no_fail.h"

namespace dewar::server {

void Watches::add(Client& client, storage::Db db, std::string_view key, bool exists) {
  const std::lock_guard lock(mutex_);
  if (client.dirty) return;
  const auto inserted = client.watched.emplace(db, key);
  if (!inserted.second) return;
  ScopeExit undo([&] { client.watched.erase(inserted.first); });
  const bool is_new = add_under_name(table_, key, [&](Watchers& watchers) {
    watchers.insert({{db, client.id}, {&client, exists}});
  });
  undo.cancel();
  client.watched_bytes += name_footprint(key);
  if (!is_new) return;
  filter_.add(FilterKey(key));
  ++observers_;
}

void Watches::make_dirty(Client& client) noexcept {
  const std::lock_guard lock(mutex_);
  make_dirty_locked(client);
}

void Watches::clear(Client& client) noexcept {
  if (client.watched.empty() && !client.dirty) return;
  const std::lock_guard lock(mutex_);
  make_dirty_locked(client);
  client.watched.clear();
  client.watched_bytes = 0;
  client.dirty = false;
}

// It leaves client.watched alone, because the client's own worker reads that without the mutex.
void Watches::make_dirty_locked(Client& client) noexcept {
  if (client.dirty.exchange(true)) return;
  for (const auto& [db, key] : client.watched) {
    const auto entry = table_.find(key);
    entry->second.erase({db, client.id});
    erase_if_unwatched(entry);
  }
}

Watches::Table::iterator Watches::erase_if_unwatched(Table::iterator entry) noexcept {
  if (!entry->second.empty()) return std::next(entry);
  filter_.remove(FilterKey(entry->first));
  --observers_;
  return table_.erase(entry);
}

void Watches::touch(storage::Db db, std::string_view key) noexcept {
  const std::lock_guard lock(mutex_);
  touch_locked(db, key, false);
}

void Watches::touch_removed(storage::Db db, std::string_view key) noexcept {
  const std::lock_guard lock(mutex_);
  touch_locked(db, key, true);
}

// Making a client dirty may erase the key's entry, so each step looks the key up again.
void Watches::touch_locked(storage::Db db, std::string_view key, bool only_if_existed) noexcept {
  Watchers::key_type from{db, 0};
  for (auto entry = table_.find(key); entry != table_.end(); entry = table_.find(key)) {
    const auto next = entry->second.lower_bound(from);
    if (next == entry->second.end() || next->first.first != db) return;
    from.second = next->first.second + 1;
    if (next->second.existed || !only_if_existed) make_dirty_locked(*next->second.client);
  }
}

void Watches::touch_all_removed(storage::Db db) noexcept {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : table_) {
    for (const auto& [place, watch] : entry.second) {
      if (place.first == db && watch.existed) watch.client->dirty = true;
    }
  }
  for (auto entry = table_.begin(); entry != table_.end(); entry = erase_if_unwatched(entry)) {
    std::erase_if(entry->second,
                  [](const auto& watch) { return watch.second.client->dirty.load(); });
  }
}

std::vector<std::string> Watches::keys_in(storage::Db db) const {
  std::vector<std::string> keys;
  const std::lock_guard lock(mutex_);
  for (const auto& [key, watchers] : table_) {
    const auto first = watchers.lower_bound({db, 0});
    if (first != watchers.end() && first->first.first == db) keys.push_back(key);
  }
  return keys;
}

std::size_t Watches::size() const {
  const std::lock_guard lock(mutex_);
  return table_.size();
}

}  // namespace dewar::server
