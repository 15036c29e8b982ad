// A stream as Redis serialises it.
//
//   nodes, each: its first id, and a listpack of
//       | entries | deleted | F | F field names | 0 |
//       and for each entry: | flags | id less the first | [fields] | its texts | how many items |
//   the length, the last id, and from type 19 the first id, the greatest deleted id, entries added
//   groups, each: name, last id, from type 19 entries read,
//       pending entries: id, delivery time, deliveries
//       consumers: name, seen time, from type 21 active time, its pending ids
//       from type 27, the pending ids that have no consumer
//   from type 26, the ids of idempotent producers
#pragma once

#include "server/rdb/packed.h"
#include "server/rdb/payload.h"
#include "storage/types/stream.h"

namespace dewar::server::rdb {

// An entry's flags.
inline constexpr std::int64_t kStreamEntryDeleted = 1;
inline constexpr std::int64_t kStreamEntrySameFields = 2;  // as the node's, so they are left out

// Writes type 19, which Redis 7.0 and everything later reads. That type has no room for consumers'
// active times, so they follow the value. Redis and Valkey ignore them there.
//
// The dialect matters only for the rare listpack that older servers would misread. It then gets a
// version that they refuse.
[[nodiscard]] std::string encode_stream(const storage::Stream& stream, Dialect dialect);

// For a file: appends the value alone, as type 19 or 21, and calls `flush` every so often.
void append_stream(std::string& out, const storage::Stream& stream, Encoding encoding,
                   ListpackWriter::Sizes sizes, storage::Visitor<void()> flush);

// These two are for decode_value().
[[nodiscard]] bool is_stream(Encoding encoding, std::uint64_t version);
[[nodiscard]] Outcome decode_stream(ByteReader& in, Encoding encoding, std::uint64_t max_bytes,
                                    Sink& sink);

}  // namespace dewar::server::rdb
