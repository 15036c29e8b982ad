#include "server/clients/pubsub.h"

#include "server/base/text.h"
#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

void recount_subscriptions(Client& client) {
  bool any = false;
  for (std::size_t i = 0; i < client.topics.size(); ++i) {
    client.subscription_counts[i] = static_cast<std::uint32_t>(client.topics[i].size());
    any = any || !client.topics[i].empty();
  }
  client.set_modes(kSubscribed, any);
}

void send_to_subscribers(const std::unordered_set<Client*>& subscribers,
                         std::initializer_list<std::string_view> parts) {
  proto::Buffer encoded;
  const bool written = best_effort([&] {
    proto::Writer out(encoded);
    out.array(parts.size());
    for (const std::string_view part : parts) out.bulk(part);
  });
  for (Client* const client : subscribers) {
    if (!written) {
      client->close_for_lost_output();
      continue;
    }
    // A push of bulk strings differs from an array of them in its first byte alone.
    encoded.data()[0] = client->protocol == proto::Version::Resp3 ? '>' : '*';
    client->send(encoded.view());
  }
}

}  // namespace

void PubSub::subscribe(Client& client, Subscription kind, NameSet topics) {
  const auto index = static_cast<std::size_t>(kind);
  const std::lock_guard lock(mutex_);
  ScopeExit undo([&] {
    for (const std::string& topic : topics) remove(client, kind, topic);
  });
  for (const std::string& topic : topics) {
    add_under_name(tables_[index], topic, [&client](Subscribers& all) { all.insert(&client); });
    subscriptions_ += 1;
  }
  undo.cancel();
  for (const std::string& topic : topics) client.topic_bytes += name_footprint(topic);
  client.topics[index].merge(topics);
  recount_subscriptions(client);
}

void PubSub::remove(Client& client, Subscription kind, std::string_view topic) noexcept {
  NameMap<Subscribers>& topics = tables_[static_cast<std::size_t>(kind)];
  const auto found = topics.find(topic);
  if (found == topics.end() || found->second.erase(&client) == 0) return;
  subscriptions_ -= 1;
  if (found->second.empty()) topics.erase(found);
}

void PubSub::unsubscribe(Client& client, Subscription kind, std::string_view topic) noexcept {
  const auto index = static_cast<std::size_t>(kind);
  const auto own = client.topics[index].find(topic);
  if (own == client.topics[index].end()) return;
  {
    const std::lock_guard lock(mutex_);
    remove(client, kind, topic);
  }
  client.topic_bytes -= name_footprint(topic);
  client.topics[index].erase(own);
  recount_subscriptions(client);
}

void PubSub::unsubscribe_all(Client& client) noexcept {
  for (std::size_t i = 0; i < client.topics.size(); ++i) {
    while (!client.topics[i].empty()) {
      unsubscribe(client, static_cast<Subscription>(i), *client.topics[i].begin());
    }
  }
}

std::size_t PubSub::publish(Subscription kind, std::string_view channel,
                            std::string_view message) const noexcept {
  return reach(kind, channel, message);
}

std::size_t PubSub::count_receivers(Subscription kind, std::string_view channel) const noexcept {
  return reach(kind, channel, std::nullopt);
}

std::size_t PubSub::reach(Subscription kind, std::string_view channel,
                          std::optional<std::string_view> message) const noexcept {
  if (empty()) return 0;
  const bool shard = kind == Subscription::Shard;
  std::size_t receivers = 0;
  const std::shared_lock lock(mutex_);
  if (const auto found = table(kind).find(channel); found != table(kind).end()) {
    receivers += found->second.size();
    if (message) {
      send_to_subscribers(found->second, {shard ? "smessage" : "message", channel, *message});
    }
  }
  if (shard) return receivers;
  for (const auto& [pattern, subscribers] : table(Subscription::Pattern)) {
    if (!glob_match(pattern, channel)) continue;
    receivers += subscribers.size();
    if (message) send_to_subscribers(subscribers, {"pmessage", pattern, channel, *message});
  }
  return receivers;
}

std::size_t PubSub::subscribers(Subscription kind, std::string_view topic) const {
  const std::shared_lock lock(mutex_);
  const auto found = table(kind).find(topic);
  return found == table(kind).end() ? 0 : found->second.size();
}

std::vector<std::string> PubSub::topics(Subscription kind) const {
  const std::shared_lock lock(mutex_);
  std::vector<std::string> names;
  names.reserve(table(kind).size());
  for (const auto& entry : table(kind)) names.push_back(entry.first);
  return names;
}

void PubSub::for_each_subscription(
    storage::Visitor<void(Client&, Subscription, std::string_view topic)> visit) const {
  const std::shared_lock lock(mutex_);
  for (const auto kind : {Subscription::Channel, Subscription::Pattern, Subscription::Shard}) {
    for (const auto& [topic, subscribers] : table(kind)) {
      for (Client* const client : subscribers) visit(*client, kind, topic);
    }
  }
}

std::size_t PubSub::topic_count(Subscription kind) const {
  const std::shared_lock lock(mutex_);
  return table(kind).size();
}

}  // namespace dewar::server
