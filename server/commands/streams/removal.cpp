#include "server/commands/streams/removal.h"

#include "server/commands/streams/replicated.h"
#include "server/config/settings.h"

namespace dewar::server::streams {
namespace {

constexpr std::uint64_t kRunsInOneTrim = 100;
constexpr std::uint64_t kLargestDefaultLimit = 1'000'000;
constexpr std::uint64_t kDefaultLimitWithoutRuns = 10'000;

// The most entries that one approximate trim removes.
std::uint64_t limit_for(const Trim& trim, const Settings& settings) {
  if (trim.limit) return *trim.limit != 0 ? *trim.limit : UINT64_MAX;
  const std::uint64_t run = settings.stream_node_max_entries;
  if (run == 0) return kDefaultLimitWithoutRuns;
  return std::min(run, kLargestDefaultLimit / kRunsInOneTrim) * kRunsInOneTrim;
}

// Redis keeps entries in nodes, and ~ removes only whole ones. To leave as much as it does, this
// rounds down to runs of the same length, counted from the first entry ever added. A node also
// closes when it has enough bytes, so an excess of large entries is removed whole.
std::uint64_t round_to_runs(const Stream& stream, std::uint64_t count, const Settings& settings) {
  const std::uint64_t size = stream.size();
  if (count == 0 || count == size) return count;
  const std::uint64_t run = settings.stream_node_max_entries;
  const std::uint64_t rest =
      run == 0 ? count : std::min(count, (stream.history().added - size + count) % run);
  const std::uint64_t most_bytes = settings.stream_node_max_bytes;
  const bool large = most_bytes != 0 && rest * stream.bytes_at(count - 1) >= most_bytes;
  return large ? count : count - rest;
}

// Removes up to `count` entries that the rule lets go, from those with an index below `end`.
std::uint64_t trim_released(Context& c, const Key& key, Stream& stream, ReferenceRule& rule,
                            std::uint64_t count, std::uint64_t end) {
  std::uint64_t removed = 0;
  std::uint64_t run = 0;  // of released entries that are still there
  std::uint64_t kept = 0;
  const auto remove_run = [&] {
    // No trim that older replicas know can leave a gap.
    for (std::uint64_t i = 0; kept != 0 && i < run && c.replicate_instead() != nullptr; ++i)
      replicate_deletion(c, key, stream.id_at(kept + i));
    if (run != 0) stream.trim(kept, run);
    if (run != 0 && kept == 0) replicate_trim(c, key, stream.size());
    removed += std::exchange(run, 0);
  };
  while (removed + run < count && removed + kept + run < end) {
    const StreamId id = stream.id_at(kept + run);
    if (rule.keeps_all_from(id)) break;
    if (rule.release(id)) {
      ++run;
    } else {
      remove_run();
      ++kept;
    }
  }
  remove_run();
  return removed;
}

Parsed refuse(Context& c, std::string_view error) {
  c.reply.error(error);
  return Parsed::Refused;
}

Parsed parse_threshold(Context& c, std::size_t& position, Trim& trim) {
  if (trim.wanted()) {
    return refuse(c,
                  "ERR syntax error, MAXLEN and MINID options at the same time are not compatible");
  }
  const bool by_length = c.is(position++, "maxlen");
  if (position + 1 < c.args.size() && (c.args[position] == "~" || c.args[position] == "="))
    trim.approximate = c.args[position++] == "~";
  if (by_length) {
    const auto length = c.integer(position);
    if (length && *length < 0) return refuse(c, "ERR The MAXLEN argument must be >= 0.");
    trim.max_length = length;
  } else {
    trim.min_id = id_argument(c, position);
  }
  return trim.wanted() ? Parsed::Option : Parsed::Refused;
}

}  // namespace

std::optional<References> parse_references(const Context& c, std::size_t position) {
  if (c.is(position, "keepref")) return References::Keep;
  if (c.is(position, "delref")) return References::Delete;
  if (c.is(position, "acked")) return References::Acked;
  return std::nullopt;
}

ReferenceRule::ReferenceRule(Context& c, const Key& key, Stream& stream, References rule)
    : c_(c), key_(key), stream_(stream), rule_(rule) {
  if (rule != References::Keep) groups_ = stream.groups();
  if (rule != References::Acked) return;
  for (const StreamGroup& group : groups_)
    delivered_by_all_ = std::min(delivered_by_all_, group.last_delivered);
}

bool ReferenceRule::release(StreamId id) {
  if (keeps_all_from(id)) return false;
  for (const StreamGroup& group : groups_) {
    if (rule_ == References::Delete) {
      if (!stream_.erase_pending(group, id)) continue;
      erased_any_ = true;
      replicate_ack(c_, key_, group, id);
    } else if (stream_.pending(group, id)) {
      return false;
    }
  }
  return true;
}

Parsed parse_trim_option(Context& c, std::size_t& position, Trim& trim) {
  const bool has_value = position + 1 < c.args.size();
  if (has_value && (c.is(position, "maxlen") || c.is(position, "minid")))
    return parse_threshold(c, position, trim);
  if (has_value && c.is(position, "limit")) {
    const auto limit = c.integer(++position);
    if (limit && *limit < 0) return refuse(c, "ERR The LIMIT argument must be >= 0.");
    trim.limit = limit;
    return limit ? Parsed::Option : Parsed::Refused;
  }
  if (trim.references) return Parsed::NotAnOption;
  trim.references = parse_references(c, position);
  return trim.references ? Parsed::Option : Parsed::NotAnOption;
}

bool check_trim(Context& c, const Trim& trim) {
  if (trim.limit.value_or(0) != 0 && !trim.wanted()) {
    c.reply.error("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy");
  } else if (!trim.wanted() && c.command.name == "xtrim") {
    c.reply.error("ERR syntax error, XTRIM must be called with a trimming strategy");
  } else if (trim.limit && !trim.approximate) {
    c.reply.error("ERR syntax error, LIMIT cannot be used without the special ~ option");
  } else {
    return true;
  }
  return false;
}

std::uint64_t count_excess(const Stream& stream, const Trim& trim) {
  if (trim.min_id) return stream.count_below(*trim.min_id);
  const std::uint64_t size = stream.size();
  return size - std::min(size, trim.max_length.value_or(size));
}

std::uint64_t apply_trim(Context& c, const Key& key, Stream& stream, const Trim& trim) {
  const std::uint64_t excess = count_excess(stream, trim);
  std::uint64_t count = excess;
  if (trim.approximate)
    count = round_to_runs(stream, std::min(count, limit_for(trim, c.settings())), c.settings());
  if (count == 0) return 0;
  if (ReferenceRule rule(c, key, stream, trim.references.value_or(References::Keep));
      rule.has_effect()) {
    count = trim_released(c, key, stream, rule, count, trim.min_id ? excess : stream.size());
  } else {
    stream.trim(0, count);
    replicate_trim(c, key, stream.size());
  }
  if (count != 0) c.changed(key, Event::Stream, "xtrim");
  return count;
}

}  // namespace dewar::server::streams
