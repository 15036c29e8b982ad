// Starts the loads that transactions are about to wait for, so that their cache misses overlap.
// These functions need the store lock, change nothing, and never wait for a lock.
#pragma once

#include <span>

#include "storage/base/listener.h"

namespace dewar::storage {

class SessionState;
struct SlotLocation;

// Prefetches the keys' index lines, and then the records or copies that those point to.
void prefetch_keys(const SessionState& session, std::span<const Lookup> lookups);
// Asks the session's PageWatch for the keys' records. Returns how many keys come before the first
// that it missed.
std::size_t want_records(SessionState& session, std::span<const Lookup> lookups);
// Prefetches a key's index lines, and the header and commit word of its new slot. Call it before
// copying or checksumming a long value, which hides the wait if no batch has prefetched the key.
void prefetch_before_write(const SessionState& session, const Lookup& lookup,
                           const SlotLocation& location);
// Prefetches the record of a key whose index line has already been requested.
void prefetch_record(const SessionState& session, const Lookup& lookup);

}  // namespace dewar::storage
