#include "server/dispatch/context.h"

namespace dewar::server {
namespace {

// `pending` is the number of topics that the client is about to add to those that it has.
void confirm_subscription(Context& c, Subscription kind, std::optional<std::string_view> topic,
                          std::size_t pending = 0) {
  const Client& client = c.client();
  const std::size_t current = kind == Subscription::Shard
                                  ? client.subscriptions(kind)
                                  : client.subscriptions(Subscription::Channel) +
                                        client.subscriptions(Subscription::Pattern);
  c.reply.push(3);
  c.reply.bulk(c.command.name);
  topic ? c.reply.bulk(*topic) : c.reply.null();
  c.reply.integer(static_cast<std::int64_t>(current + pending));
}

template <Subscription kKind>
void subscribe(Context& c) {
  if (kKind == Subscription::Shard && c.in_exec()) {
    return c.reply.error("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client");
  }
  std::size_t bytes = c.client().topic_bytes;
  for (const std::string_view topic : c.args.subspan(1)) bytes += name_footprint(topic);
  if (bytes > c.settings().client_query_buffer_limit) {
    return c.reply.error("ERR the subscriptions are larger than client-query-buffer-limit");
  }
  const NameSet& current = c.client().topics[static_cast<std::size_t>(kKind)];
  NameSet added;
  for (const std::string_view topic : c.args.subspan(1)) {
    if (!current.contains(topic)) added.emplace(topic);
    confirm_subscription(c, kKind, topic, added.size());
  }
  c.shared().pubsub.subscribe(c.client(), kKind, std::move(added));
  // A change of the user since this request was admitted may have looked for forbidden
  // subscriptions before these were there to be found.
  if (!c.permissions().allow(c.client(), c.command, c.args)) c.client().kill();
}

template <Subscription kKind>
void unsubscribe(Context& c) {
  c.mark_irreversible();
  const auto leave = [&c](std::string_view topic) {
    c.shared().pubsub.unsubscribe(c.client(), kKind, topic);
    // After the last confirmation, a RESP2 client would take a late message for a reply.
    if (!c.in_exec()) c.client().flush_messages(c.reply);
    confirm_subscription(c, kKind, topic);
  };
  for (const std::string_view topic : c.args.subspan(1)) leave(topic);
  if (c.args.size() > 1) return;
  const auto& topics = c.client().topics[static_cast<std::size_t>(kKind)];
  if (topics.empty()) confirm_subscription(c, kKind, std::nullopt);
  while (!topics.empty()) leave(std::string(*topics.begin()));
}

template <Subscription kKind>
void publish(Context& c) {
  c.reply.integer(static_cast<std::int64_t>(c.publish(kKind, c.args[1], c.args[2])));
}

template <Subscription kKind>
void pubsub_channels(Context& c) {
  if (c.args.size() > 3) return c.subcommand_error();
  std::vector<std::string> channels = c.shared().pubsub.topics(kKind);
  if (c.args.size() == 3) {
    std::erase_if(channels, [&c](const std::string& name) { return !glob_match(c.args[2], name); });
  }
  c.reply.array(channels.size());
  for (const std::string& channel : channels) c.reply.bulk(channel);
}

template <Subscription kKind>
void pubsub_numsub(Context& c) {
  c.reply.array(2 * (c.args.size() - 2));
  for (const std::string_view channel : c.args.subspan(2)) {
    c.reply.bulk(channel);
    c.reply.integer(static_cast<std::int64_t>(c.shared().pubsub.subscribers(kKind, channel)));
  }
}

void pubsub_numpat(Context& c) {
  const PubSub& pubsub = c.shared().pubsub;
  c.reply.integer(static_cast<std::int64_t>(pubsub.topic_count(Subscription::Pattern)));
}

constexpr std::uint32_t kAboutChannels = kNoKeyspace | kPubSub;
constexpr std::uint32_t kSubscribing = kAboutChannels | kNoScript | kInSubscribe;
constexpr std::uint32_t kPublishing = kAboutChannels | kFast | kMayWrite | kNamesChannel;

constexpr CommandSpec kPubSubSubcommands[] = {
    {"pubsub|channels", pubsub_channels<Subscription::Channel>, -2, kAboutChannels, kNoKeys,
     Group::PubSub, "2.8.0", "[pattern]", "Lists the channels that have subscribers."},
    {"pubsub|numpat", pubsub_numpat, 2, kAboutChannels, kNoKeys, Group::PubSub, "2.8.0", "",
     "Counts the distinct patterns that have subscribers."},
    {"pubsub|numsub", pubsub_numsub<Subscription::Channel>, -2, kAboutChannels, kNoKeys,
     Group::PubSub, "2.8.0", "[channel [channel ...]]", "Counts each channel's subscribers."},
    {"pubsub|shardchannels", pubsub_channels<Subscription::Shard>, -2, kAboutChannels, kNoKeys,
     Group::PubSub, "7.0.0", "[pattern]", "Lists the shard channels that have subscribers."},
    {"pubsub|shardnumsub", pubsub_numsub<Subscription::Shard>, -2, kAboutChannels, kNoKeys,
     Group::PubSub, "7.0.0", "[shardchannel [shardchannel ...]]",
     "Counts each shard channel's subscribers."},
    {"pubsub|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::PubSub, "6.2.0", "",
     "Lists these subcommands."},
};

constexpr CommandSpec kPubSubCommands[] = {
    {"psubscribe", subscribe<Subscription::Pattern>, -2, kSubscribing | kNamesPatterns, kNoKeys,
     Group::PubSub, "2.0.0", "pattern [pattern ...]",
     "Starts receiving from channels that match the patterns."},
    {"publish", publish<Subscription::Channel>, 3, kPublishing, kNoKeys, Group::PubSub, "2.0.0",
     "channel message", "Sends a message to a channel's subscribers, and counts them."},
    {"pubsub", nullptr, -2, kNoKeyspace, kNoKeys, Group::PubSub, "2.8.0", "",
     "Inspects subscriptions.", kPubSubSubcommands},
    {"punsubscribe", unsubscribe<Subscription::Pattern>, -1, kSubscribing, kNoKeys, Group::PubSub,
     "2.0.0", "[pattern [pattern ...]]", "Gives up these patterns, or all of them."},
    {"spublish", publish<Subscription::Shard>, 3, kPublishing, kOneKey, Group::PubSub, "7.0.0",
     "shardchannel message", "Sends a message to a shard channel's subscribers, and counts them."},
    {"ssubscribe", subscribe<Subscription::Shard>, -2, kSubscribing | kNamesChannels, kAllKeys,
     Group::PubSub, "7.0.0", "shardchannel [shardchannel ...]",
     "Starts receiving from shard channels."},
    {"subscribe", subscribe<Subscription::Channel>, -2, kSubscribing | kNamesChannels, kNoKeys,
     Group::PubSub, "2.0.0", "channel [channel ...]", "Starts receiving from channels."},
    {"sunsubscribe", unsubscribe<Subscription::Shard>, -1, kSubscribing, kAllKeys, Group::PubSub,
     "7.0.0", "[shardchannel [shardchannel ...]]",
     "Gives up these shard channels, or all of them."},
    {"unsubscribe", unsubscribe<Subscription::Channel>, -1, kSubscribing, kNoKeys, Group::PubSub,
     "2.0.0", "[channel [channel ...]]", "Gives up these channels, or all of them."},
};

}  // namespace

CommandFamily pubsub_commands() { return kPubSubCommands; }

}  // namespace dewar::server
