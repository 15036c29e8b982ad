#include "server/core/tracking.h"

#include <algorithm>
#include <bit>

namespace dewar::server {

void Tracking::enable(Client& client, std::uint8_t flags, ClientId redirect, Args prefixes) {
  if (!client.tracks(kTracking)) {
    ++client_count_;
    ++observers_;
  }
  client.redirect = redirect;
  client.redirect_broken = false;
  client.tracking = flags | kTracking;
  if ((flags & kBroadcast) == 0) return;

  const std::string_view everything;
  const std::lock_guard lock(prefixes_mutex_);
  for (const std::string_view prefix : prefixes.empty() ? Args(&everything, 1) : prefixes) {
    client.prefixes.emplace(prefix);
    followers_[std::string(prefix)].insert(&client);
  }
  prefix_count_ = followers_.size();
}

void Tracking::disable(Client& client) {
  if (!client.tracks(kTracking)) return;
  client.tracking = 0;
  client.caching = false;
  client.redirect_broken = false;
  --client_count_;
  --observers_;

  const std::lock_guard lock(prefixes_mutex_);
  for (const std::string& prefix : client.prefixes) {
    std::set<Client*>& followers = followers_[prefix];
    followers.erase(&client);
    if (followers.empty()) followers_.erase(prefix);
  }
  client.prefixes.clear();
  prefix_count_ = followers_.size();
}

void Tracking::remember(const Client& client, std::string_view key) {
  Shard& shard = shard_of(key);
  const std::lock_guard lock(shard.mutex);
  Readers& readers = find_or_add(shard.readers, key);
  if (readers.empty()) ++key_count_;
  const auto place = std::lower_bound(readers.begin(), readers.end(), client.id);
  if (place != readers.end() && *place == client.id) return;
  readers.insert(place, client.id);
  ++shard.items;

  // A key that never changes would otherwise collect every connection that has ever read it.
  constexpr std::size_t kFewReaders = 64;
  if (readers.size() >= kFewReaders && std::has_single_bit(readers.size())) {
    shard.items -= std::erase_if(
        readers, [&](ClientId id) { return id != client.id && clients_.find(id) == nullptr; });
  }
}

void Tracking::invalidate(std::string_view key, const Client* writer) {
  if (key_count_ == 0) return;
  Shard& shard = shard_of(key);
  const std::lock_guard lock(shard.mutex);
  const auto entry = shard.readers.find(key);
  if (entry != shard.readers.end()) forget(shard, entry, writer);
}

void Tracking::forget(Shard& shard, NameMap<Readers>::iterator entry, const Client* writer) {
  const std::string_view key = entry->first;
  for (const ClientId id : entry->second) {
    const std::shared_ptr<Client> client = clients_.find(id);
    if (!client || !client->tracks(kTracking) || client->tracks(kBroadcast)) continue;
    if (client.get() != writer || !client->tracks(kNoLoop)) notify(*client, {&key, 1});
  }
  shard.items -= entry->second.size();
  shard.readers.erase(entry);
  --key_count_;
}

void Tracking::broadcast(std::vector<std::string_view> keys, const Client* writer) const {
  std::sort(keys.begin(), keys.end());
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  const std::shared_lock lock(prefixes_mutex_);
  for (const auto& [prefix, followers] : followers_) {
    const auto first = std::lower_bound(keys.begin(), keys.end(), prefix);
    auto last = first;
    while (last != keys.end() && last->starts_with(prefix)) ++last;
    if (first == last) continue;
    for (Client* const client : followers) {
      if (client != writer || !client->tracks(kNoLoop)) notify(*client, {first, last});
    }
  }
}

void Tracking::invalidate_everything() {
  for (Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    key_count_ -= shard.readers.size();
    shard.readers.clear();
    shard.items = 0;
  }
  if (client_count_ == 0) return;
  for (const std::shared_ptr<Client>& client : clients_.all()) {
    if (client->tracks(kTracking)) notify(*client, {});
  }
}

void Tracking::trim(std::uint64_t max_keys) {
  while (max_keys != 0 && key_count_ > max_keys) {
    Shard& shard = shards_[next_to_trim_++ % shards_.size()];
    const std::lock_guard lock(shard.mutex);
    if (!shard.readers.empty()) forget(shard, shard.readers.begin(), nullptr);
  }
}

std::size_t Tracking::items() const {
  std::size_t count = 0;
  for (const Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    count += shard.items;
  }
  return count;
}

void Tracking::notify(Client& client, Args keys) const {
  const ClientId redirect = client.redirect;
  const std::shared_ptr<Client> other = redirect != 0 ? clients_.find(redirect) : nullptr;
  Client& target = other ? *other : client;
  proto::Buffer encoded;
  proto::Writer out(encoded, target.protocol);

  if (redirect != 0 && !other) {
    client.redirect_broken = true;
    if (!out.resp3()) return;
    out.push(2);
    out.bulk("tracking-redir-broken");
    out.integer(redirect);
    return client.send(encoded.view());
  }
  if (out.resp3()) {
    out.push(2);
    out.bulk("invalidate");
  } else if (other && target.subscribed) {
    out.array(3);
    out.bulk("message");
    out.bulk("__redis__:invalidate");
  } else {
    return;  // RESP2 has no other way to say something unasked
  }
  keys.empty() ? out.null() : out.array(keys.size());
  for (const std::string_view key : keys) out.bulk(key);
  target.send(encoded.view());
}

}  // namespace dewar::server
