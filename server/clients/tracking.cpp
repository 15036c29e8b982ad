#include "server/clients/tracking.h"

#include <algorithm>
#include <bit>

#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

void write_invalidation(proto::Writer& out, Args keys) {
  if (out.resp3()) {
    out.push(2);
    out.bulk("invalidate");
  } else {
    out.array(3);
    out.bulk("message");
    out.bulk("__redis__:invalidate");
  }
  keys.empty() ? out.null() : out.array(keys.size());
  for (const std::string_view key : keys) out.bulk(key);
}

void write_broken_redirect(proto::Writer& out, ClientId redirect) {
  out.push(2);
  out.bulk("tracking-redir-broken");
  out.integer(redirect);
}

}  // namespace

void Tracking::enable(Client& client, Modes options, ClientId redirect, Args prefixes) {
  NameSet added(prefixes.begin(), prefixes.end());
  if ((options & kBroadcast) != 0 && added.empty()) added.emplace();  // it matches every key
  std::erase_if(added, [&](const std::string& prefix) { return client.prefixes.contains(prefix); });

  const std::lock_guard lock(clients_mutex_);
  ScopeExit undo([&] {
    for (const std::string& prefix : added) remove_prefix(client, prefix);
  });
  for (const std::string& prefix : added) add_prefix(client, prefix);
  if (tracking_clients_.insert(&client).second) ++observers_;
  undo.cancel();

  for (const std::string& prefix : added) client.prefix_bytes += name_footprint(prefix);
  client.prefixes.merge(added);
  client.redirect = redirect;
  client.redirect_broken = false;
  client.replace_modes(kTrackingModes, options | kTracking);
}

void Tracking::disable(Client& client) noexcept {
  if (!client.has(kTracking)) return;
  client.set_modes(kTrackingModes | kCaching, false);
  client.redirect_broken = false;
  --observers_;

  const std::lock_guard lock(clients_mutex_);
  tracking_clients_.erase(&client);
  for (const std::string& prefix : client.prefixes) remove_prefix(client, prefix);
  client.prefixes.clear();
  client.prefix_bytes = 0;
}

// If this throws, it may leave an empty entry, which remove_prefix() takes away.
void Tracking::add_prefix(Client& client, const std::string& prefix) {
  const auto [entry, is_new] = clients_by_prefix_.try_emplace(prefix);
  if (is_new) prefix_filter_.add(prefix);
  entry->second.insert(&client);
}

void Tracking::remove_prefix(Client& client, const std::string& prefix) noexcept {
  const auto entry = clients_by_prefix_.find(prefix);
  if (entry == clients_by_prefix_.end()) return;
  entry->second.erase(&client);
  if (!entry->second.empty()) return;
  clients_by_prefix_.erase(entry);
  prefix_filter_.remove(prefix);
}

void Tracking::remember(Client& client, std::string_view key) noexcept {
  Shard& shard = shard_of(key);
  const std::lock_guard lock(shard.mutex);
  const bool remembered = best_effort([&] {
    if (const auto entry = shard.readers.find(key); entry != shard.readers.end()) {
      return add_reader(shard, entry->second, client.id);
    }
    shard.readers.emplace(key, Readers{client.id});
    ++shard.items;
    keys_filter_.add(FilterKey(key));
    ++key_count_;
  });
  if (!remembered) send_invalidation(client, {&key, 1});
}

void Tracking::add_reader(Shard& shard, Readers& readers, ClientId reader) {
  const auto place = std::lower_bound(readers.begin(), readers.end(), reader);
  if (place != readers.end() && *place == reader) return;
  readers.insert(place, reader);
  ++shard.items;

  // A key that never changes would otherwise collect every connection that has ever read it.
  constexpr std::size_t kFewReaders = 64;
  if (readers.size() >= kFewReaders && std::has_single_bit(readers.size())) {
    shard.items -= std::erase_if(
        readers, [&](ClientId id) { return id != reader && clients_.find(id) == nullptr; });
  }
}

void Tracking::invalidate(std::string_view key, const Client* writer) noexcept {
  Shard& shard = shard_of(key);
  const std::lock_guard lock(shard.mutex);
  const auto entry = shard.readers.find(key);
  if (entry != shard.readers.end()) invalidate_entry(shard, entry, writer);
}

void Tracking::invalidate_entry(Shard& shard, NameMap<Readers>::iterator entry,
                                const Client* writer) noexcept {
  const std::string_view key = entry->first;
  for (const ClientId id : entry->second) {
    const std::shared_ptr<Client> client = clients_.find(id);
    if (!client || !client->has(kTracking) || client->has(kBroadcast)) continue;
    if (client.get() != writer || !client->has(kNoLoop)) send_invalidation(*client, {&key, 1});
  }
  keys_filter_.remove(FilterKey(key));
  shard.items -= entry->second.size();
  shard.readers.erase(entry);
  --key_count_;
}

void Tracking::broadcast(std::span<std::string_view> keys, const Client* writer) const noexcept {
  std::sort(keys.begin(), keys.end());
  const auto end = std::unique(keys.begin(), keys.end());
  const std::shared_lock lock(clients_mutex_);
  for (const auto& [prefix, clients] : clients_by_prefix_) {
    const auto first = std::lower_bound(keys.begin(), end, prefix);
    auto last = first;
    while (last != end && last->starts_with(prefix)) ++last;
    if (first == last) continue;
    for (Client* const client : clients) {
      if (client != writer || !client->has(kNoLoop)) send_invalidation(*client, {first, last});
    }
  }
}

void Tracking::invalidate_everything() noexcept {
  for (Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    for (const auto& entry : shard.readers) keys_filter_.remove(FilterKey(entry.first));
    key_count_ -= shard.readers.size();
    shard.readers.clear();
    shard.items = 0;
  }
  const std::shared_lock lock(clients_mutex_);
  for (Client* const client : tracking_clients_) send_invalidation(*client, {});
}

void Tracking::trim(std::uint64_t max_keys) noexcept {
  while (max_keys != 0 && key_count_ > max_keys) {
    Shard& shard = shards_[next_to_trim_++ % shards_.size()];
    const std::lock_guard lock(shard.mutex);
    if (!shard.readers.empty()) invalidate_entry(shard, shard.readers.begin(), nullptr);
  }
}

std::size_t Tracking::clients() const {
  const std::shared_lock lock(clients_mutex_);
  return tracking_clients_.size();
}

std::size_t Tracking::prefixes() const {
  const std::shared_lock lock(clients_mutex_);
  return clients_by_prefix_.size();
}

std::size_t Tracking::items() const {
  std::size_t count = 0;
  for (const Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    count += shard.items;
  }
  return count;
}

void Tracking::send_invalidation(Client& client, Args keys) const noexcept {
  const ClientId redirect = client.redirect;
  const std::shared_ptr<Client> other = redirect != 0 ? clients_.find(redirect) : nullptr;
  const bool broken = redirect != 0 && !other;
  if (broken) client.redirect_broken = true;
  Client& target = other ? *other : client;
  proto::Buffer encoded;
  proto::Writer out(encoded, target.protocol);
  // RESP2 has no pushes, so there only a subscribed connection can be sent something unasked.
  if (!out.resp3() && !(other && target.has(kSubscribed))) return;
  const bool written = best_effort(
      [&] { broken ? write_broken_redirect(out, redirect) : write_invalidation(out, keys); });
  written ? target.send(encoded.view()) : target.close_for_lost_output();
}

}  // namespace dewar::server
