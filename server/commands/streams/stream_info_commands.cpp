// XINFO, which describes a stream, its groups and their consumers.
#include "server/commands/streams/groups.h"
#include "server/config/settings.h"

namespace dewar::server {
namespace streams::info_family {
namespace {

using proto::Writer;

// Writes the name of a map's field. Its value must follow.
Writer& field(Writer& reply, std::string_view name) {
  reply.bulk(name);
  return reply;
}

// Null, having answered, unless the key holds a stream.
const Stream* subject(Context& c) {
  const Found<const Stream> stream = c.view<Stream>(c.key(2));
  if (!stream && !stream.refused) c.reply.error(errors::kNoSuchKey);
  return stream.value;
}

// Three fields.
void write_progress(Writer& reply, const StreamProgress& progress, const StreamGroup& group) {
  write_id(field(reply, "last-delivered-id"), group.last_delivered);
  field(reply, "entries-read");
  group.entries_read != StreamGroup::kUnknown ? reply.integer(group.entries_read) : reply.null();
  field(reply, "lag");
  const std::optional<std::int64_t> lag = progress.lag(group);
  lag ? reply.integer(*lag) : reply.null();
}

void groups(Context& c) {
  const Stream* const stream = subject(c);
  if (stream == nullptr) return;
  const StreamProgress progress(*stream);
  const std::vector<StreamGroup> all = stream->groups();
  c.reply.array(all.size());
  for (const StreamGroup& group : all) {
    c.reply.map(6);
    field(c.reply, "name").bulk(group.name);
    field(c.reply, "consumers").integer(stream->consumer_count(group));
    field(c.reply, "pending").integer(stream->pending_count(group));
    write_progress(c.reply, progress, group);
  }
}

void consumers(Context& c) {
  const Stream* const stream = subject(c);
  if (stream == nullptr) return;
  const std::optional<StreamGroup> group = stream->group(c.args[3]);
  if (!group) return no_such_group(c, c.args[2], c.args[3]);
  const Millis now = c.txn().now();
  const std::vector<StreamConsumer> all = stream->consumers(*group);
  c.reply.array(all.size());
  for (const StreamConsumer& consumer : all) {
    c.reply.map(4);
    field(c.reply, "name").bulk(consumer.name);
    field(c.reply, "pending").integer(stream->pending_count(consumer));
    field(c.reply, "idle").integer(elapsed(consumer.seen, now));
    field(c.reply, "inactive")
        .integer(consumer.active == StreamConsumer::kNever ? -1 : elapsed(consumer.active, now));
  }
}

// Two fields. The list is the group's, or with a consumer that consumer's.
void write_pending(Writer& reply, const Stream& stream, const StreamGroup& group,
                   const StreamConsumer* consumer, std::uint64_t most) {
  const std::uint64_t count =
      consumer != nullptr ? stream.pending_count(*consumer) : stream.pending_count(group);
  field(reply, "pel-count").integer(count);
  field(reply, "pending").array(std::min(count, most));
  const auto write = [&](const PendingEntry& pending) {
    reply.array(consumer != nullptr ? 3 : 4);
    write_id(reply, pending.id);
    if (consumer == nullptr) reply.bulk(stream.consumer_name(pending.consumer));
    reply.integer(pending.delivered);
    reply.integer(pending.deliveries);
    return --most != 0;
  };
  consumer != nullptr ? stream.walk_pending(group, *consumer, {}, write)
                      : stream.walk_pending(group, {}, Order::Forward, write);
}

void write_whole_group(Writer& reply, const Stream& stream, const StreamProgress& progress,
                       const StreamGroup& group, std::uint64_t most) {
  reply.map(7);
  field(reply, "name").bulk(group.name);
  write_progress(reply, progress, group);
  write_pending(reply, stream, group, nullptr, most);
  const std::vector<StreamConsumer> all = stream.consumers(group);
  field(reply, "consumers").array(all.size());
  for (const StreamConsumer& consumer : all) {
    reply.map(5);
    field(reply, "name").bulk(consumer.name);
    field(reply, "seen-time").integer(consumer.seen);
    field(reply, "active-time").integer(consumer.active);
    write_pending(reply, stream, group, &consumer, most);
  }
}

// Seven fields. There is no radix tree here, so its two give the number of runs of entries.
void write_counters(Context& c, const StreamProgress& progress) {
  const std::uint64_t run =
      limit_of(static_cast<std::int64_t>(c.settings().stream_node_max_entries));
  const std::uint64_t runs = progress.size == 0 ? 0 : (progress.size - 1) / run + 1;
  field(c.reply, "length").integer(progress.size);
  field(c.reply, "radix-tree-keys").integer(runs);
  field(c.reply, "radix-tree-nodes").integer(runs + 1);
  write_id(field(c.reply, "last-generated-id"), progress.history.last_id);
  write_id(field(c.reply, "max-deleted-entry-id"), progress.history.max_deleted);
  field(c.reply, "entries-added").integer(progress.history.added);
  write_id(field(c.reply, "recorded-first-entry-id"), progress.first_id);
}

void summarise(Context& c, const Stream& stream) {
  const StreamProgress progress(stream);
  c.reply.map(10);
  write_counters(c, progress);
  field(c.reply, "groups").integer(stream.group_count());
  for (const bool first : {true, false}) {
    field(c.reply, first ? "first-entry" : "last-entry");
    if (progress.size == 0) {
      c.reply.null();
    } else {
      write_entry(c.reply, stream, stream.id_at(first ? 0 : progress.size - 1));
    }
  }
}

void describe_stream(Context& c) {
  constexpr std::int64_t kDefaultCount = 10;
  const Stream* const stream = subject(c);
  if (stream == nullptr) return;
  if (c.args.size() == 3) return summarise(c, *stream);
  const bool counted = c.args.size() == 6 && c.is(4, "count");
  if (!c.is(3, "full") || (c.args.size() != 4 && !counted)) return c.subcommand_error();
  const auto count = counted ? c.integer(5) : kDefaultCount;
  if (!count) return;
  const std::uint64_t most = limit_of(*count < 0 ? kDefaultCount : *count);

  const StreamProgress progress(*stream);
  c.reply.map(9);
  write_counters(c, progress);
  write_entries(field(c.reply, "entries"), *stream, {}, Order::Forward, most);
  const std::vector<StreamGroup> all = stream->groups();
  field(c.reply, "groups").array(all.size());
  for (const StreamGroup& group : all) write_whole_group(c.reply, *stream, progress, group, most);
}

constexpr KeyPositions kKey{2, 2, 1};

constexpr CommandSpec kSubcommands[] = {
    {"xinfo|stream", describe_stream, -3, kReadOnly, kKey, Group::Stream, "5.0.0",
     "key [FULL [COUNT count]]", "Describes a stream."},
    {"xinfo|groups", groups, 3, kReadOnly, kKey, Group::Stream, "5.0.0", "key",
     "Describes a stream's groups."},
    {"xinfo|consumers", consumers, 4, kReadOnly, kKey, Group::Stream, "5.0.0", "key group",
     "Describes a group's consumers."},
    {"xinfo|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Stream, "5.0.0", "",
     "Lists the subcommands."},
};

constexpr CommandSpec kCommands[] = {
    {"xinfo", nullptr, -2, 0, kNoKeys, Group::Stream, "5.0.0", "", "Looks at a stream.",
     kSubcommands},
};

}  // namespace
}  // namespace streams::info_family

CommandFamily stream_info_commands() { return streams::info_family::kCommands; }

}  // namespace dewar::server
