// XGROUP, which creates and removes groups and their consumers.
#include "server/commands/streams/groups.h"

namespace dewar::server {
namespace streams::group_family {
namespace {

constexpr std::string_view kNeedsKey =
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use "
    "the MKSTREAM option to create an empty stream automatically.";

struct Options {
  bool creates_stream = false;
  std::int64_t entries_read = StreamGroup::kUnknown;
};

std::optional<Options> parse_options(Context& c, bool for_create) {
  Options options;
  for (std::size_t i = 5; i < c.args.size(); ++i) {
    if (for_create && c.is(i, "mkstream")) {
      options.creates_stream = true;
    } else if (c.is(i, "entriesread") && i + 1 < c.args.size()) {
      const auto count = c.integer(++i);
      if (!count) return std::nullopt;
      if (*count < StreamGroup::kUnknown) {
        c.reply.error("ERR value for ENTRIESREAD must be positive or -1");
        return std::nullopt;
      }
      options.entries_read = *count;
    } else {
      c.subcommand_error();
      return std::nullopt;
    }
  }
  return options;
}

// Null, having answered, unless the key holds a stream.
Stream* existing_stream(Context& c) {
  const Found<Stream> stream = c.edit<Stream>(c.key(2));
  if (!stream && !stream.refused) c.reply.error(kNeedsKey);
  return stream.value;
}

struct Target {
  Stream& stream;
  StreamGroup group;
};

std::optional<Target> existing_group(Context& c) {
  Stream* const stream = existing_stream(c);
  if (stream == nullptr) return std::nullopt;
  if (auto group = stream->group(c.args[3])) return Target{*stream, std::move(*group)};
  no_such_group(c, c.args[2], c.args[3]);
  return std::nullopt;
}

void create(Context& c) {
  constexpr std::size_t kMostArguments = 8;
  const auto options = parse_options(c, true);
  if (!options) return;
  const Key key = c.key(2);
  const Found<Stream> found = c.edit<Stream>(key);
  if (found.refused) return;
  if (!found && !options->creates_stream) return c.reply.error(kNeedsKey);
  if (c.args.size() > kMostArguments) return c.subcommand_error();
  const StreamId last = found ? found->history().last_id : StreamId{};
  const auto id = c.args[4] == "$" ? last : id_argument(c, 4);
  if (!id) return;
  if (found && found->group(c.args[3]))
    return c.reply.error("BUSYGROUP Consumer Group name already exists");

  Stream& stream = found ? *found : c.txn().create<Stream>(c.db, key);
  stream.add({std::string(c.args[3]), *id, options->entries_read});
  if (found) {
    c.changed_bookkeeping(key, "xgroup-create");
  } else {
    c.created(key);
    c.changed(key, Event::Stream, "xgroup-create");
  }
  c.reply.ok();
}

void set_id(Context& c) {
  constexpr std::size_t kMostArguments = 7;
  const auto options = parse_options(c, false);
  if (!options) return;
  auto target = existing_group(c);
  if (!target) return;
  if (c.args.size() > kMostArguments) return c.subcommand_error();
  const auto id = c.args[4] == "$" ? target->stream.history().last_id : bound_argument(c, 4);
  if (!id) return;
  target->group.last_delivered = *id;
  target->group.entries_read = options->entries_read;
  target->stream.update(target->group);
  c.changed_bookkeeping(c.key(2), "xgroup-setid");
  c.reply.ok();
}

void destroy(Context& c) {
  Stream* const stream = existing_stream(c);
  if (stream == nullptr) return;
  const std::optional<StreamGroup> group = stream->group(c.args[3]);
  if (!group) return c.reply.integer(0);
  stream->erase(*group);
  c.changed_bookkeeping(c.key(2), "xgroup-destroy");
  c.wake(c.key(2));
  c.reply.integer(1);
}

void create_consumer(Context& c) {
  const auto target = existing_group(c);
  if (!target) return;
  if (target->stream.consumer(target->group, c.args[4])) return c.reply.integer(0);
  add_consumer(c, c.key(2), target->stream, target->group, c.args[4]);
  c.reply.integer(1);
}

void delete_consumer(Context& c) {
  const auto target = existing_group(c);
  if (!target) return;
  const auto consumer = target->stream.consumer(target->group, c.args[4]);
  if (!consumer) return c.reply.integer(0);
  c.reply.integer(target->stream.pending_count(*consumer));
  target->stream.erase(target->group, *consumer);
  c.changed_bookkeeping(c.key(2), "xgroup-delconsumer");
}

constexpr KeyPositions kKey{2, 2, 1};

constexpr CommandSpec kSubcommands[] = {
    {"xgroup|create", create, -5, kWrite | kDenyOom, kKey.with(kInserts), Group::Stream, "5.0.0",
     "key group <id | $> [MKSTREAM] [ENTRIESREAD entries-read]",
     "Creates a group that delivers the entries after an id."},
    {"xgroup|setid", set_id, -5, kWrite, kKey.with(kUpdates), Group::Stream, "5.0.0",
     "key group <id | $> [ENTRIESREAD entries-read]", "Sets the id after which a group goes on."},
    {"xgroup|destroy", destroy, 4, kWrite, kKey.with(kDeletesFrom), Group::Stream, "5.0.0",
     "key group", "Removes a group with its consumers and pending entries."},
    {"xgroup|createconsumer", create_consumer, 5, kWrite | kDenyOom, kKey.with(kInserts),
     Group::Stream, "6.2.0", "key group consumer", "Adds a consumer to a group."},
    {"xgroup|delconsumer", delete_consumer, 5, kWrite, kKey.with(kDeletesFrom), Group::Stream,
     "5.0.0", "key group consumer", "Removes a consumer with its pending entries."},
    {"xgroup|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Stream, "5.0.0", "",
     "Lists the subcommands."},
};

constexpr CommandSpec kCommands[] = {
    {"xgroup", nullptr, -2, 0, kNoKeys, Group::Stream, "5.0.0", "",
     "Manages a stream's consumer groups.", kSubcommands},
};

}  // namespace
}  // namespace streams::group_family

CommandFamily stream_group_commands() { return streams::group_family::kCommands; }

}  // namespace dewar::server
