// CLIENT TRACKING: who may have cached which keys. As in Redis, databases are not told apart.
//
// A read is remembered, and a write invalidates, while the key is locked in storage. So a client
// hears of every change that follows the value that it was given. Safe from any thread.
#pragma once

#include "server/core/client.h"
#include "server/core/name_map.h"

namespace dewar::server {

class Tracking {
 public:
  Tracking(Observers& observers, const ClientRegistry& clients)
      : observers_(observers), clients_(clients) {}

  // These two are for the client's own worker. Enabling again adds to its prefixes.
  void enable(Client& client, std::uint8_t flags, ClientId redirect, Args prefixes);
  void disable(Client& client);

  void remember(const Client& client, std::string_view key);
  // Tells those who read the key. `writer` is null for expiry and eviction.
  void invalidate(std::string_view key, const Client* writer);
  // Tells those who follow a prefix of these keys, with one message for each prefix.
  void broadcast(std::vector<std::string_view> keys, const Client* writer) const;
  void invalidate_everything();
  // Invalidates keys until at most `max_keys` are remembered; 0 is no limit.
  void trim(std::uint64_t max_keys);

  [[nodiscard]] bool broadcasting() const { return prefix_count_ != 0; }
  [[nodiscard]] std::size_t clients() const { return client_count_; }
  [[nodiscard]] std::size_t keys() const { return key_count_; }
  [[nodiscard]] std::size_t prefixes() const { return prefix_count_; }
  [[nodiscard]] std::size_t items() const;

 private:
  using Readers = std::vector<ClientId>;  // sorted; some may have gone or stopped tracking
  struct alignas(64) Shard {
    mutable std::mutex mutex;
    NameMap<Readers> readers;
    std::size_t items = 0;
  };

  Shard& shard_of(std::string_view key) {
    return shards_[(NameHash{}(key) >> 32) % shards_.size()];
  }
  void forget(Shard& shard, NameMap<Readers>::iterator entry, const Client* writer);
  // No keys means all of them.
  void notify(Client& client, Args keys) const;

  Observers& observers_;
  const ClientRegistry& clients_;
  std::atomic<std::size_t> client_count_{0};
  std::atomic<std::size_t> key_count_{0};
  std::atomic<std::size_t> next_to_trim_{0};
  std::array<Shard, 64> shards_;

  mutable std::shared_mutex prefixes_mutex_;
  std::map<std::string, std::set<Client*>, std::less<>> followers_;
  Relaxed<std::size_t> prefix_count_;
};

}  // namespace dewar::server
