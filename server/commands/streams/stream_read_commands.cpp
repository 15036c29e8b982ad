// Reading a stream's entries, alone or as one of a group.
#include <fmt/core.h>

#include "server/commands/streams/groups.h"
#include "server/commands/streams/replicated.h"

namespace dewar::server {
namespace streams::read_family {
namespace {

void xlen(Context& c) {
  const Found<const Stream> stream = c.view<Stream>(c.key(1));
  if (!stream.refused) c.reply.integer(stream ? stream->size() : 0);
}

template <Order kOrder>
void xrange(Context& c) {
  const auto range = kOrder == Order::Forward ? range_arguments(c, 2, 3) : range_arguments(c, 3, 2);
  if (!range) return;
  std::optional<std::int64_t> count = INT64_MAX;
  for (std::size_t i = 4; i < c.args.size(); i += 2) {
    if (!c.is(i, "count") || i + 1 == c.args.size()) return c.syntax_error();
    count = c.integer(i + 1);
    if (!count) return;
  }
  const Found<const Stream> stream = c.view<Stream>(c.key(1));
  if (stream.refused) return;
  if (!stream) return c.reply.array(0);
  if (*count <= 0) return c.reply.null_array();
  write_entries(c.reply, *stream, *range, kOrder, *count);
}

// The arguments of XREAD and XREADGROUP.
struct ReadRequest {
  std::uint64_t most = UINT64_MAX;
  std::optional<Millis> timeout;
  std::size_t group = 0;  // its position, and the consumer follows it
  bool acknowledges = false;
  std::size_t first_key = 0;
  std::size_t keys = 0;

  [[nodiscard]] std::size_t id_position(std::size_t key) const { return first_key + keys + key; }
};

std::optional<Millis> parse_timeout(Context& c, std::size_t position) {
  const auto millis = c.integer(position, "ERR timeout is not an integer or out of range");
  if (!millis || (*millis >= 0 && *millis <= INT64_MAX - c.txn().now())) return millis;
  c.reply.error(*millis < 0 ? "ERR timeout is negative" : "ERR timeout is out of range");
  return std::nullopt;
}

std::optional<ReadRequest> parse_read(Context& c, bool in_group) {
  const auto refuse = [&c](std::string_view error) {
    c.reply.error(error);
    return std::nullopt;
  };
  ReadRequest request;
  std::size_t i = 1;
  for (; i + 1 >= c.args.size() || !c.is(i, "streams"); ++i) {
    if (i == c.args.size()) return refuse(errors::kSyntax);
    const std::size_t left = c.args.size() - i - 1;
    const bool names_group = left >= 2 && c.is(i, "group");
    if (left >= 1 && c.is(i, "block")) {
      request.timeout = parse_timeout(c, ++i);
      if (!request.timeout) return std::nullopt;
    } else if (left >= 1 && c.is(i, "count")) {
      const auto count = c.integer(++i);
      if (!count) return std::nullopt;
      request.most = limit_of(*count);
    } else if (!names_group && !c.is(i, "noack")) {
      return refuse(errors::kSyntax);
    } else if (!in_group) {
      return refuse(fmt::format(
          "ERR The {} option is only supported by XREADGROUP. You called XREAD instead.",
          to_upper(c.args[i])));
    } else if (names_group) {
      request.group = i + 1;
      i += 2;
    } else {
      request.acknowledges = true;
    }
  }
  request.first_key = i + 1;
  request.keys = (c.args.size() - request.first_key) / 2;
  if (request.id_position(request.keys) != c.args.size()) {
    return refuse(fmt::format(
        "ERR Unbalanced '{}' list of streams: for each stream key an ID or '{}' must be specified.",
        c.command.name, in_group ? '>' : '$'));
  }
  if (in_group && request.group == 0) return refuse("ERR Missing GROUP option for XREADGROUP");
  return request;
}

void find_read_keys(Args args, KeyList& keys) {
  for (std::size_t i = 1; i < args.size(); ++i) {
    if (equals_ignoring_case(args[i], "streams")) {
      const std::size_t rest = args.size() - i - 1;
      for (std::size_t key = 0; rest % 2 == 0 && key < rest / 2; ++key) keys.add(i + 1 + key);
      return;
    }
    if (equals_ignoring_case(args[i], "group")) {
      i += 2;
    } else if (!equals_ignoring_case(args[i], "noack")) {
      ++i;
    }
  }
}

// The reply to either command: each stream that has something to say, by its name.
class ReadReply {
 public:
  explicit ReadReply(Context& c) : c_(c), start_(c.reply.mark()) {}

  // `write` writes an array, and returns whether to keep it.
  template <class Write>
  void add(std::string_view key, const Write& write) {
    const auto before = c_.reply.mark();
    if (!c_.reply.resp3()) c_.reply.array(2);
    c_.reply.bulk(key);
    write() ? void(++streams_) : c_.reply.truncate(before);
  }

  // Returns null unless the client has been blocked.
  BlockRequest* finish(const ReadRequest& request) {
    if (streams_ != 0) {
      c_.reply.resp3() ? c_.reply.map_at(start_, streams_) : c_.reply.array_at(start_, streams_);
      return nullptr;
    }
    BlockRequest* const block =
        request.timeout ? c_.block(request.first_key, request.keys, Stream::kType, *request.timeout)
                        : nullptr;
    c_.reply.null_array();
    return block;
  }

 private:
  Context& c_;
  const proto::Writer::Mark start_;
  std::size_t streams_ = 0;
};

// The id after which XREAD starts. The stream is null if the key is missing.
std::optional<StreamId> start_of_read(Context& c, std::size_t position, const Stream* stream) {
  const std::string_view text = c.args[position];
  if (text == "$") return stream != nullptr ? stream->history().last_id : StreamId{};
  if (text == "+") {
    const std::uint64_t size = stream != nullptr ? stream->size() : 0;
    return size != 0 ? stream->id_at(size - 1).previous().value_or(StreamId{}) : StreamId{};
  }
  if (text != ">") return id_argument(c, position);
  c.reply.error(
      "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> "
      "<consumer> option.");
  return std::nullopt;
}

// A client that waits for what comes after "$" must be woken with the id that "$" meant at first.
std::shared_ptr<const StoredRequest> with_ids(const Context& c, const ReadRequest& request,
                                              std::span<const StreamId> ids) {
  const std::vector<IdText> texts(ids.begin(), ids.end());
  std::vector<std::string_view> args(c.args.begin(), c.args.end());
  for (std::size_t i = 0; i < request.keys; ++i) {
    if (std::string_view& id = args[request.id_position(i)]; id == "$") id = texts[i].view();
  }
  return std::make_shared<const StoredRequest>(c.command, args);
}

void xread(Context& c) {
  const auto request = parse_read(c, false);
  if (!request) return;
  std::vector<StreamId> starts;
  std::vector<storage::Item> items;
  for (std::size_t i = 0; i < request->keys; ++i) {
    const storage::Item item = c.find(c.key(request->first_key + i));
    if (c.wrong_type(item, Stream::kType)) return;
    const Stream* const stream = item ? &c.txn().view<Stream>(item) : nullptr;
    const auto after = start_of_read(c, request->id_position(i), stream);
    if (!after) return;
    if (item) c.txn().release(*stream);
    starts.push_back(*after);
    items.push_back(item);
  }
  ReadReply reply(c);
  for (std::size_t i = 0; i < request->keys; ++i) {
    const std::optional<StreamId> first = starts[i].next();
    if (!items[i] || !first) continue;
    const auto& stream = c.txn().view<Stream>(items[i]);
    reply.add(c.args[request->first_key + i], [&] {
      return write_entries(c.reply, stream, {*first}, Order::Forward, request->most) != 0;
    });
    c.txn().release(stream);
  }
  if (BlockRequest* const block = reply.finish(*request))
    block->request = with_ids(c, *request, starts);
}

// One of the streams that XREADGROUP names.
struct Source {
  Key key;
  Stream* stream;
  StreamGroup group;
  StreamId after;  // the greatest id stands for ">"
};

std::optional<Source> find_source(Context& c, const ReadRequest& request, std::size_t index) {
  const Key key = c.key(request.first_key + index);
  const Found<Stream> stream = c.edit<Stream>(key);
  if (stream.refused) return std::nullopt;
  std::optional<StreamGroup> group = stream ? stream->group(c.args[request.group]) : std::nullopt;
  if (!group) {
    no_such_key_or_group(c, key.name, c.args[request.group], " in XREADGROUP with GROUP option");
    return std::nullopt;
  }
  const std::size_t position = request.id_position(index);
  const std::string_view text = c.args[position];
  if (text == "$" || text == "+") {
    c.reply.error(fmt::format(
        "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the history "
        "of this consumer by specifying a proper ID, or use the > ID to get new messages. The {0} "
        "ID would just return an empty result set.",
        text));
    return std::nullopt;
  }
  const auto after = text == ">" ? storage::kLastStreamId : id_argument(c, position);
  if (!after) return std::nullopt;
  return Source{key, stream.value, std::move(*group), *after};
}

// Delivers entries that the group has not yet seen. False if there are none.
bool deliver_new(Context& c, const ReadRequest& request, Source& source, Visit& visit) {
  Stream& stream = *source.stream;
  const std::optional<StreamId> first = source.group.last_delivered.next();
  if (!first) return false;
  std::vector<StreamId> ids;
  write_entries(c.reply, stream, {*first}, Order::Forward, request.most,
                [&](StreamId id) { ids.push_back(id); });
  if (ids.empty()) return false;
  const StreamProgress progress(stream);
  for (const StreamId id : ids) {
    progress.advance(source.group, id);
    if (!request.acknowledges) visit.hand_over(id, c.txn().now(), 1);
  }
  stream.update(source.group);
  replicate_progress(c, source.key, source.group);
  c.changed_bookkeeping(source.key);
  return true;
}

// Delivers again what is pending for the consumer. An entry that has been deleted has no fields.
void deliver_again(Context& c, const ReadRequest& request, const Source& source, StreamId first,
                   const StreamConsumer& consumer) {
  Stream& stream = *source.stream;
  std::vector<PendingEntry> found;
  stream.walk_pending(source.group, consumer, {first}, [&](const PendingEntry& pending) {
    found.push_back(pending);
    return found.size() < request.most;
  });
  c.reply.array(found.size());
  bool changed = false;
  for (const PendingEntry& pending : found) {
    if (write_entry(c.reply, stream, pending.id)) {
      const PendingEntry again{pending.id, pending.consumer, c.txn().now(), pending.deliveries + 1};
      stream.set_pending(source.group, again);
      replicate_pending(c, source.key, source.group, consumer.name, again);
      changed = true;
    } else {
      c.reply.array(2);
      write_id(c.reply, pending.id);
      c.reply.null_array();
    }
  }
  if (changed) c.changed_bookkeeping(source.key);
}

void xreadgroup(Context& c) {
  const auto request = parse_read(c, true);
  if (!request) return;
  std::vector<Source> sources;
  for (std::size_t i = 0; i < request->keys; ++i) {
    std::optional<Source> source = find_source(c, *request, i);
    if (!source) return;
    sources.push_back(std::move(*source));
  }
  ReadReply reply(c);
  for (Source& source : sources) {
    // The request may name a stream twice, and its group has then moved on.
    if (&source != sources.data())
      source.group = source.stream->group(source.group.name).value_or(source.group);
    Visit visit(c, source.key, *source.stream, source.group, c.args[request->group + 1]);
    reply.add(source.key.name, [&] {
      const std::optional<StreamId> first = source.after.next();
      if (!first) return deliver_new(c, *request, source, visit);
      deliver_again(c, *request, source, *first, visit.consumer());
      return true;
    });
    visit.finish();
  }
  if (BlockRequest* const block = reply.finish(*request)) block->needs_keys = true;
}

constexpr KeyPositions kReadKeys = KeyPositions{0, 0, 0, find_read_keys}.with(kReads);

constexpr CommandSpec kCommands[] = {
    {"xlen", xlen, 2, kReadOnly | kFast, kOneKey.with(kPeeks), Group::Stream, "5.0.0", "key",
     "Counts a stream's entries."},
    {"xrange", xrange<Order::Forward>, -4, kReadOnly, kOneKey, Group::Stream, "5.0.0",
     "key start end [COUNT count]", "Returns the entries between two ids."},
    {"xrevrange", xrange<Order::Backward>, -4, kReadOnly, kOneKey, Group::Stream, "5.0.0",
     "key end start [COUNT count]", "Returns the entries between two ids, newest first."},
    {"xread", xread, -4, kReadOnly | kBlocking, kReadKeys, Group::Stream, "5.0.0",
     "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
     "Returns the entries after an id in each stream, and may wait for some."},
    {"xreadgroup", xreadgroup, -7, kWrite | kBlocking, kReadKeys, Group::Stream, "5.0.0",
     "GROUP group consumer [COUNT count] [BLOCK milliseconds] [NOACK] STREAMS key [key ...] id [id "
     "...]",
     "Delivers new entries to one of a group's consumers, or its pending ones again."},
};

}  // namespace
}  // namespace streams::read_family

CommandFamily stream_read_commands() { return streams::read_family::kCommands; }

}  // namespace dewar::server
