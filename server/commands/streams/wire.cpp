#include "server/commands/streams/wire.h"

#include <fmt/core.h>

#include <charconv>

namespace dewar::server::streams {
namespace {

constexpr std::size_t kLongestId = 127;

// Unlike other integers, these may have a plus sign and leading zeros.
std::optional<std::uint64_t> parse_half(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

std::optional<StreamId> or_error(Context& c, std::optional<StreamId> id, std::string_view error) {
  if (!id) c.reply.error(error);
  return id;
}

std::optional<StreamId> range_end(Context& c, std::size_t position) {
  const std::string_view text = c.args[position];
  if (!text.starts_with('(')) return bound_argument(c, position, UINT64_MAX);
  const auto id = or_error(c, parse_id(text.substr(1), UINT64_MAX), kInvalidId);
  return id ? or_error(c, id->previous(), "ERR invalid end ID for the interval") : id;
}

}  // namespace

std::optional<StreamId> parse_id(std::string_view text, std::uint64_t sequence) {
  if (text.size() > kLongestId) return std::nullopt;
  const std::size_t dash = text.find('-');
  const auto first = parse_half(text.substr(0, dash));
  const auto second = dash == std::string_view::npos ? sequence : parse_half(text.substr(dash + 1));
  return first && second ? std::optional(StreamId{*first, *second}) : std::nullopt;
}

std::optional<StreamId> id_argument(Context& c, std::size_t position) {
  return or_error(c, parse_id(c.args[position]), kInvalidId);
}

std::optional<std::vector<StreamId>> id_arguments(Context& c, std::size_t first,
                                                  std::size_t count) {
  std::vector<StreamId> ids;
  ids.reserve(count);
  for (std::size_t i = first; i < first + count; ++i) {
    const auto id = id_argument(c, i);
    if (!id) return std::nullopt;
    ids.push_back(*id);
  }
  return ids;
}

std::optional<StreamId> bound_argument(Context& c, std::size_t position, std::uint64_t sequence) {
  const std::string_view text = c.args[position];
  if (text == "-") return StreamId{};
  if (text == "+") return storage::kLastStreamId;
  return or_error(c, parse_id(text, sequence), kInvalidId);
}

std::optional<StreamId> range_start(Context& c, std::size_t position) {
  const std::string_view text = c.args[position];
  if (!text.starts_with('(')) return bound_argument(c, position);
  const auto id = or_error(c, parse_id(text.substr(1)), kInvalidId);
  return id ? or_error(c, id->next(), "ERR invalid start ID for the interval") : id;
}

std::optional<StreamRange> range_arguments(Context& c, std::size_t from, std::size_t to) {
  const auto first = range_start(c, from);
  const auto last = first ? range_end(c, to) : std::nullopt;
  return first && last ? std::optional(StreamRange{*first, *last}) : std::nullopt;
}

IdText::IdText(StreamId id) {
  constexpr std::size_t kDigits = 20;
  char* const dash = std::to_chars(bytes.data(), bytes.data() + kDigits, id.millis).ptr;
  *dash = '-';
  size = std::to_chars(dash + 1, dash + 1 + kDigits, id.sequence).ptr - bytes.data();
}

void write_entry(proto::Writer& reply, StreamId id, StreamFields fields) {
  reply.array(2);
  write_id(reply, id);
  reply.array(fields.size());
  fields.for_each([&](std::string_view text) { reply.bulk(text); });
}

bool write_entry(proto::Writer& reply, const Stream& stream, StreamId id) {
  bool found = false;
  stream.walk({id, id}, Order::Forward, [&](StreamId /*id*/, StreamFields fields) {
    write_entry(reply, id, fields);
    found = true;
    return false;
  });
  return found;
}

std::uint64_t write_entries(proto::Writer& reply, const Stream& stream, StreamRange range,
                            Order order, std::uint64_t most,
                            storage::Visitor<void(StreamId)> visit) {
  const auto start = reply.mark();
  std::uint64_t count = 0;
  stream.walk(range, order, [&](StreamId id, StreamFields fields) {
    write_entry(reply, id, fields);
    visit(id);
    return ++count < most;
  });
  reply.array_at(start, count);
  return count;
}

void no_such_group(Context& c, std::string_view key, std::string_view group) {
  c.reply.error(fmt::format("NOGROUP No such consumer group '{}' for key name '{}'", group, key));
}

void no_such_key_or_group(Context& c, std::string_view key, std::string_view group,
                          std::string_view suffix) {
  c.reply.error(
      fmt::format("NOGROUP No such key '{}' or consumer group '{}'{}", key, group, suffix));
}

}  // namespace dewar::server::streams
