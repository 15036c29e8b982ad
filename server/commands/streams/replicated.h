// How replicas are told of changes to a stream, in commands that Redis 7.0 has. After any of these,
// the request itself is not sent.
#pragma once

#include "server/commands/streams/wire.h"

namespace dewar::server::streams {

void replicate_entry(Context& c, const Key& key, StreamId id, Args fields_and_values);
void replicate_deletion(Context& c, const Key& key, StreamId id);
// The oldest entries have gone, and this many are left.
void replicate_trim(Context& c, const Key& key, std::uint64_t size);

// Where a group has got to.
void replicate_progress(Context& c, const Key& key, const StreamGroup& group);
void replicate_pending(Context& c, const Key& key, const StreamGroup& group,
                       std::string_view consumer, const storage::PendingEntry& entry);
// The entry is no longer pending.
void replicate_ack(Context& c, const Key& key, const StreamGroup& group, StreamId id);

}  // namespace dewar::server::streams
