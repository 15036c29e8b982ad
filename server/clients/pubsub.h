// Channels, patterns and shard channels. Safe from any thread.
#pragma once

#include <optional>
#include <unordered_set>

#include "server/clients/client.h"
#include "server/clients/name_map.h"
#include "storage/base/visitor.h"

namespace dewar::server {

class PubSub {
 public:
  // These three are for the client's own worker. subscribe() takes topics that are new to the
  // client, and adds all of them or none. After unsubscribe(), no more of that topic's messages
  // reach the client's mail.
  void subscribe(Client& client, Subscription kind, NameSet topics);
  void unsubscribe(Client& client, Subscription kind, std::string_view topic) noexcept;
  void unsubscribe_all(Client& client) noexcept;

  // `kind` is Channel, which reaches patterns too, or Shard. Both return the number of receivers.
  // A subscriber whose message cannot be allocated is closed.
  std::size_t publish(Subscription kind, std::string_view channel,
                      std::string_view message) const noexcept;
  [[nodiscard]] std::size_t count_receivers(Subscription kind,
                                            std::string_view channel) const noexcept;

  [[nodiscard]] std::size_t subscribers(Subscription kind, std::string_view topic) const;
  [[nodiscard]] std::vector<std::string> topics(Subscription kind) const;
  [[nodiscard]] std::size_t topic_count(Subscription kind) const;
  // No subscription is added or removed meanwhile.
  void for_each_subscription(
      storage::Visitor<void(Client&, Subscription, std::string_view topic)> visit) const;
  [[nodiscard]] bool empty() const { return subscriptions_ == 0; }

 private:
  using Subscribers = std::unordered_set<Client*>;

  // It needs mutex_.
  void remove(Client& client, Subscription kind, std::string_view topic) noexcept;
  // Counts the receivers, and sends them the message if there is one.
  std::size_t reach(Subscription kind, std::string_view channel,
                    std::optional<std::string_view> message) const noexcept;
  [[nodiscard]] const NameMap<Subscribers>& table(Subscription kind) const {
    return tables_[static_cast<std::size_t>(kind)];
  }

  mutable std::shared_mutex mutex_;
  std::array<NameMap<Subscribers>, 3> tables_;
  Relaxed<std::size_t> subscriptions_;
};

}  // namespace dewar::server
