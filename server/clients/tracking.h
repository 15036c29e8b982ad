// CLIENT TRACKING: which clients may have cached which keys. As in Redis, a key's database is
// ignored. Safe from any thread.
//
// A read is remembered, and a write invalidates, while the key is locked in storage. So a client
// hears of every change that follows the value that it was given.
#pragma once

#include "server/clients/client.h"
#include "server/clients/key_filter.h"

namespace dewar::server {

class Tracking {
 public:
  Tracking(Observers& observers, const ClientRegistry& clients)
      : observers_(observers), clients_(clients) {}

  // These two are for the client's own worker. Enabling again adds to the client's prefixes. If
  // enable() throws, nothing has changed.
  void enable(Client& client, Modes options, ClientId redirect, Args prefixes);
  void disable(Client& client) noexcept;

  // If there is no memory to remember the read, it invalidates the client's copy at once.
  void remember(Client& client, std::string_view key) noexcept;

  [[nodiscard]] bool may_concern(FilterKey key) const noexcept {
    return key_count_ != 0 && keys_filter_.may_contain(key);
  }
  // Tells the clients that have read the key. `writer` is null for expiry and eviction.
  void invalidate(std::string_view key, const Client* writer) noexcept;

  [[nodiscard]] bool may_broadcast(std::string_view key) const noexcept {
    return prefix_filter_.may_match(key);
  }
  // Tells the clients that track a prefix of these keys, with one message for each prefix. It
  // reorders the keys.
  void broadcast(std::span<std::string_view> keys, const Client* writer) const noexcept;

  void invalidate_everything() noexcept;
  // Invalidates keys until at most `max_keys` are remembered; 0 is no limit.
  void trim(std::uint64_t max_keys) noexcept;

  [[nodiscard]] std::size_t clients() const;
  [[nodiscard]] std::size_t keys() const { return key_count_; }
  [[nodiscard]] std::size_t prefixes() const;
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
  // These two need the shard's mutex.
  void add_reader(Shard& shard, Readers& readers, ClientId reader);
  void invalidate_entry(Shard& shard, NameMap<Readers>::iterator entry,
                        const Client* writer) noexcept;
  // These two need clients_mutex_.
  void add_prefix(Client& client, const std::string& prefix);
  void remove_prefix(Client& client, const std::string& prefix) noexcept;
  // No keys means all of them.
  void send_invalidation(Client& client, Args keys) const noexcept;

  Observers& observers_;
  const ClientRegistry& clients_;
  KeyFilter keys_filter_{20};  // about as many counters as tracking-table-max-keys has by default
  PrefixFilter prefix_filter_;
  alignas(64) std::atomic<std::size_t> key_count_{0};
  std::atomic<std::size_t> next_to_trim_{0};
  std::array<Shard, 64> shards_;

  mutable std::shared_mutex clients_mutex_;  // guards what follows
  std::set<Client*> tracking_clients_;
  std::map<std::string, std::set<Client*>, std::less<>> clients_by_prefix_;
};

}  // namespace dewar::server
