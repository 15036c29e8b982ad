// Channels, patterns and shard channels. Safe from any thread.
#pragma once

#include <optional>
#include <unordered_set>

#include "server/core/client.h"
#include "server/core/name_map.h"

namespace dewar::server {

class PubSub {
 public:
  // These three are for the client's own worker. After unsubscribe(), no more of that topic's
  // messages reach the client's mail.
  void subscribe(Client& client, Subscription kind, std::string_view topic);
  void unsubscribe(Client& client, Subscription kind, std::string_view topic);
  void unsubscribe_all(Client& client);

  // `kind` is Channel, which reaches patterns too, or Shard. Both return the number of receivers.
  std::size_t publish(Subscription kind, std::string_view channel, std::string_view message) const;
  [[nodiscard]] std::size_t audience(Subscription kind, std::string_view channel) const;

  [[nodiscard]] std::size_t subscribers(Subscription kind, std::string_view topic) const;
  [[nodiscard]] std::vector<std::string> topics(Subscription kind) const;
  [[nodiscard]] std::size_t topic_count(Subscription kind) const;
  [[nodiscard]] bool empty() const { return subscriptions_ == 0; }

 private:
  using Subscribers = std::unordered_set<Client*>;

  std::size_t reach(Subscription kind, std::string_view channel,
                    std::optional<std::string_view> message) const;
  [[nodiscard]] const NameMap<Subscribers>& table(Subscription kind) const {
    return tables_[static_cast<std::size_t>(kind)];
  }

  mutable std::shared_mutex mutex_;
  std::array<NameMap<Subscribers>, 3> tables_;
  Relaxed<std::size_t> subscriptions_;
};

}  // namespace dewar::server
