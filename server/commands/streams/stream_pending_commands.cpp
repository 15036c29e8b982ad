// Listing, acknowledging and claiming the entries that a group has delivered.
#include <fmt/core.h>

#include "server/commands/streams/groups.h"
#include "server/commands/streams/replicated.h"

namespace dewar::server {
namespace streams::pending_family {
namespace {

// The group that args[2] names. Nothing, having answered, if it or the stream is missing.
template <class T>
std::optional<StreamGroup> named_group(Context& c, const Found<T>& stream) {
  auto group = stream ? stream->group(c.args[2]) : std::nullopt;
  if (!group && !stream.refused) no_such_key_or_group(c, c.args[1], c.args[2]);
  return group;
}

void xack(Context& c) {
  const Key key = c.key(1);
  const Found<Stream> stream = c.edit<Stream>(key);
  if (stream.refused) return;
  const auto group = stream ? stream->group(c.args[2]) : std::nullopt;
  if (!group) return c.reply.integer(0);
  const auto ids = id_arguments(c, 3, c.args.size() - 3);
  if (!ids) return;
  std::int64_t acknowledged = 0;
  for (const StreamId id : *ids) acknowledged += stream->erase_pending(*group, id) ? 1 : 0;
  if (acknowledged != 0) c.changed_bookkeeping(key);
  c.reply.integer(acknowledged);
}

void summarise_pending(Context& c) {
  const Found<const Stream> stream = c.view<Stream>(c.key(1));
  const auto group = named_group(c, stream);
  if (!group) return;
  const std::uint64_t count = stream->pending_count(*group);
  c.reply.array(4);
  c.reply.integer(count);
  if (count == 0) {
    c.reply.null();
    c.reply.null();
    return c.reply.null_array();
  }
  for (const Order from_end : {Order::Forward, Order::Backward}) {
    stream->walk_pending(*group, {}, from_end, [&](const PendingEntry& pending) {
      write_id(c.reply, pending.id);
      return false;
    });
  }
  const auto start = c.reply.mark();
  std::size_t listed = 0;
  for (const StreamConsumer& consumer : stream->consumers(*group)) {
    const std::uint64_t own = stream->pending_count(consumer);
    if (own == 0) continue;
    c.reply.array(2);
    c.reply.bulk(consumer.name);
    c.reply.bulk_integer(static_cast<std::int64_t>(own));
    ++listed;
  }
  c.reply.array_at(start, listed);
}

void xpending(Context& c) {
  if (c.args.size() == 3) return summarise_pending(c);
  if (c.args.size() < 6 || c.args.size() > 9) return c.syntax_error();
  const bool by_idle_time = c.is(3, "idle");
  const auto least_idle = by_idle_time ? c.integer(4) : 0;
  if (!least_idle) return;
  const std::size_t first = by_idle_time ? 5 : 3;
  if (c.args.size() < first + 3) return c.syntax_error();
  const auto most = c.integer(first + 2);
  const auto range = most ? range_arguments(c, first, first + 1) : std::nullopt;
  if (!most || !range) return;
  const Found<const Stream> stream = c.view<Stream>(c.key(1));
  const auto group = named_group(c, stream);
  if (!group) return;

  const Millis now = c.txn().now();
  const auto start = c.reply.mark();
  std::int64_t listed = 0;
  const auto list = [&](const PendingEntry& pending) {
    if (elapsed(pending.delivered, now) < *least_idle) return true;
    c.reply.array(4);
    write_id(c.reply, pending.id);
    c.reply.bulk(stream->consumer_name(pending.consumer));
    c.reply.integer(elapsed(pending.delivered, now));
    c.reply.integer(pending.deliveries);
    return ++listed < *most;
  };
  if (*most <= 0) return c.reply.array(0);
  if (c.args.size() == first + 3) {
    stream->walk_pending(*group, *range, Order::Forward, list);
  } else if (const auto consumer = stream->consumer(*group, c.args[first + 3])) {
    stream->walk_pending(*group, *consumer, *range, list);
  }
  c.reply.array_at(start, listed);
}

struct ClaimRequest {
  Millis least_idle = 0;
  std::vector<StreamId> ids{};
  Millis delivered = 0;
  std::int64_t deliveries = -1;  // negative to go on counting
  bool force = false;
  bool ids_only = false;
  StreamId last_delivered{};
};

// Parses one option that has a value. False if it has answered with an error.
bool parse_claim_value(Context& c, std::size_t i, ClaimRequest& request) {
  if (c.is(i, "lastid")) {
    const auto id = id_argument(c, i + 1);
    request.last_delivered = id.value_or(StreamId{});
    return id.has_value();
  }
  const auto value = c.integer(
      i + 1, fmt::format("ERR Invalid {} option argument for XCLAIM", to_upper(c.args[i])));
  if (!value) return false;
  const Millis now = c.txn().now();
  if (c.is(i, "retrycount")) {
    request.deliveries = *value;
  } else if (*value < 0 || *value > now) {
    request.delivered = now;  // it may come from a clock that is ahead of this one
  } else {
    request.delivered = c.is(i, "idle") ? now - *value : *value;
  }
  return true;
}

std::optional<ClaimRequest> parse_claim(Context& c) {
  const auto least_idle = c.integer(4, "ERR Invalid min-idle-time argument for XCLAIM");
  if (!least_idle) return std::nullopt;
  ClaimRequest request{.least_idle = *least_idle, .delivered = c.txn().now()};
  std::size_t i = 5;
  for (; i < c.args.size(); ++i) {
    const auto id = parse_id(c.args[i]);
    if (!id) break;
    request.ids.push_back(*id);
  }
  for (; i < c.args.size(); ++i) {
    const bool takes_value =
        c.is(i, "idle") || c.is(i, "time") || c.is(i, "retrycount") || c.is(i, "lastid");
    if (c.is(i, "force")) {
      request.force = true;
    } else if (c.is(i, "justid")) {
      request.ids_only = true;
    } else if (takes_value && i + 1 < c.args.size()) {
      if (!parse_claim_value(c, i++, request)) return std::nullopt;
    } else {
      c.reply.error(fmt::format("ERR Unrecognized XCLAIM option '{}'", c.args[i]));
      return std::nullopt;
    }
  }
  return request;
}

void write_claimed(Context& c, const Stream& stream, StreamId id, bool ids_only) {
  ids_only ? write_id(c.reply, id) : void(write_entry(c.reply, stream, id));
}

void xclaim(Context& c) {
  const Key key = c.key(1);
  const Found<Stream> stream = c.edit<Stream>(key);
  auto group = named_group(c, stream);
  const auto request = group ? parse_claim(c) : std::nullopt;
  if (!group || !request) return;
  bool changed = request->last_delivered > group->last_delivered;
  if (changed) {
    group->last_delivered = request->last_delivered;
    stream->update(*group);
    replicate_progress(c, key, *group);
  }
  Visit visit(c, key, *stream, *group, c.args[3]);
  const auto start = c.reply.mark();
  std::size_t claimed = 0;
  for (const StreamId id : request->ids) {
    if (!stream->contains(id)) {
      if (!stream->erase_pending(*group, id)) continue;
      changed = true;
      replicate_ack(c, key, *group, id);
      continue;
    }
    const std::optional<PendingEntry> pending = stream->pending(*group, id);
    if (pending ? elapsed(pending->delivered, c.txn().now()) < request->least_idle
                : !request->force)
      continue;
    const std::uint64_t counted = (pending ? pending->deliveries : 1) + (request->ids_only ? 0 : 1);
    visit.hand_over(id, request->delivered,
                    request->deliveries >= 0 ? request->deliveries : counted);
    write_claimed(c, *stream, id, request->ids_only);
    ++claimed;
  }
  c.reply.array_at(start, claimed);
  visit.finish();
  if (changed) c.changed_bookkeeping(key);
}

struct Sweep {
  Millis least_idle = 0;
  StreamId first;
  std::uint64_t most = 100;
  bool ids_only = false;
};

std::optional<Sweep> parse_sweep(Context& c) {
  constexpr std::int64_t kLargestCount = INT64_MAX / 16;
  const auto least_idle = c.integer(4, "ERR Invalid min-idle-time argument for XAUTOCLAIM");
  const auto first = least_idle ? range_start(c, 5) : std::nullopt;
  if (!least_idle || !first) return std::nullopt;
  Sweep sweep{*least_idle, *first};
  for (std::size_t i = 6; i < c.args.size(); ++i) {
    if (c.is(i, "count") && i + 1 < c.args.size()) {
      const auto count = c.integer_in(++i, 1, kLargestCount, "ERR COUNT must be > 0");
      if (!count) return std::nullopt;
      sweep.most = *count;
    } else if (c.is(i, "justid")) {
      sweep.ids_only = true;
    } else {
      c.syntax_error();
      return std::nullopt;
    }
  }
  return sweep;
}

void xautoclaim(Context& c) {
  constexpr std::uint64_t kExaminedForEachClaim = 10;
  const auto sweep = parse_sweep(c);
  if (!sweep) return;
  const Key key = c.key(1);
  const Found<Stream> stream = c.edit<Stream>(key);
  const auto group = named_group(c, stream);
  if (!group) return;

  const Millis now = c.txn().now();
  std::vector<PendingEntry> idle;
  std::vector<StreamId> deleted;
  StreamId cursor;
  std::uint64_t examined = 0;
  stream->walk_pending(*group, {sweep->first}, Order::Forward, [&](const PendingEntry& pending) {
    if (idle.size() + deleted.size() == sweep->most ||
        examined++ == sweep->most * kExaminedForEachClaim) {
      cursor = pending.id;
      return false;
    }
    if (!stream->contains(pending.id)) {
      deleted.push_back(pending.id);
    } else if (elapsed(pending.delivered, now) >= sweep->least_idle) {
      idle.push_back(pending);
    }
    return true;
  });

  Visit visit(c, key, *stream, *group, c.args[3]);
  c.reply.array(3);
  write_id(c.reply, cursor);
  c.reply.array(idle.size());
  for (const PendingEntry& pending : idle) {
    visit.hand_over(pending.id, now, pending.deliveries + (sweep->ids_only ? 0 : 1));
    write_claimed(c, *stream, pending.id, sweep->ids_only);
  }
  c.reply.array(deleted.size());
  for (const StreamId id : deleted) {
    stream->erase_pending(*group, id);
    replicate_ack(c, key, *group, id);
    write_id(c.reply, id);
  }
  visit.finish();
  if (!deleted.empty()) c.changed_bookkeeping(key);
}

constexpr CommandSpec kCommands[] = {
    {"xack", xack, -4, kWrite | kFast, kOneKey.with(kUpdates), Group::Stream, "5.0.0",
     "key group id [id ...]", "Takes entries off a group's pending list."},
    {"xpending", xpending, -3, kReadOnly, kOneKey, Group::Stream, "5.0.0",
     "key group [[IDLE min-idle-time] start end count [consumer]]",
     "Sums up or lists a group's pending entries."},
    {"xclaim", xclaim, -6, kWrite | kFast, kOneKey.with(kUpdates), Group::Stream, "5.0.0",
     "key group consumer min-idle-time id [id ...] [IDLE ms] [TIME unix-time-milliseconds] "
     "[RETRYCOUNT count] [FORCE] [JUSTID] [LASTID lastid]",
     "Hands pending entries to another consumer."},
    {"xautoclaim", xautoclaim, -6, kWrite | kFast, kOneKey.with(kDeletesFrom), Group::Stream,
     "6.2.0", "key group consumer min-idle-time start [COUNT count] [JUSTID]",
     "Finds pending entries that have been idle, and hands them to a consumer."},
};

}  // namespace
}  // namespace streams::pending_family

CommandFamily stream_pending_commands() { return streams::pending_family::kCommands; }

}  // namespace dewar::server
