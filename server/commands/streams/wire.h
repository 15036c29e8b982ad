// Stream ids and entries, as arguments and in replies.
#pragma once

#include "server/dispatch/context.h"
#include "storage/types/stream_progress.h"

namespace dewar::server::streams {

using storage::Key;
using storage::Millis;
using storage::Order;
using storage::PendingEntry;
using storage::Stream;
using storage::StreamConsumer;
using storage::StreamFields;
using storage::StreamGroup;
using storage::StreamHistory;
using storage::StreamId;
using storage::StreamProgress;
using storage::StreamRange;

inline constexpr std::string_view kInvalidId =
    "ERR Invalid stream ID specified as stream command argument";

// "millis-sequence", or "millis" alone, which gets `sequence`.
[[nodiscard]] std::optional<StreamId> parse_id(std::string_view text, std::uint64_t sequence = 0);

// These have answered with an error if they return nothing.

[[nodiscard]] std::optional<StreamId> id_argument(Context& c, std::size_t position);
[[nodiscard]] std::optional<std::vector<StreamId>> id_arguments(Context& c, std::size_t first,
                                                                std::size_t count);
// An id, or "-" or "+" for the least or the greatest.
[[nodiscard]] std::optional<StreamId> bound_argument(Context& c, std::size_t position,
                                                     std::uint64_t sequence = 0);
// The same, or "(" and an id that is left out.
[[nodiscard]] std::optional<StreamId> range_start(Context& c, std::size_t position);
[[nodiscard]] std::optional<StreamRange> range_arguments(Context& c, std::size_t from,
                                                         std::size_t to);

struct IdText {
  explicit IdText(StreamId id);
  [[nodiscard]] std::string_view view() const { return {bytes.data(), size}; }

  std::array<char, 41> bytes;
  std::size_t size;
};

inline void write_id(proto::Writer& reply, StreamId id) { reply.bulk(IdText(id).view()); }
void write_entry(proto::Writer& reply, StreamId id, StreamFields fields);
// False, with nothing written, if the stream lacks the entry.
bool write_entry(proto::Writer& reply, const Stream& stream, StreamId id);
// Writes an array of at most `most` entries, and returns how many. The visitor sees each one's id.
std::uint64_t write_entries(
    proto::Writer& reply, const Stream& stream, StreamRange range, Order order, std::uint64_t most,
    storage::Visitor<void(StreamId)> visit = [](StreamId /*id*/) {});

// For a COUNT where zero or less means all.
constexpr std::uint64_t limit_of(std::int64_t count) { return count > 0 ? count : UINT64_MAX; }

// Both answer NOGROUP. Redis words it one way for XGROUP and XINFO, and another for the rest.
void no_such_group(Context& c, std::string_view key, std::string_view group);
void no_such_key_or_group(Context& c, std::string_view key, std::string_view group,
                          std::string_view suffix = {});

}  // namespace dewar::server::streams
