// Starts the loads that transactions are about to wait for, so that their cache misses overlap.
// These need the gate, change nothing, and never wait for a lock.
#pragma once

#include <span>

#include "storage/base/listener.h"

namespace dewar::storage {

class SessionState;
struct SlotLocation;

// Index lines, and then what they lead to.
void prefetch_keys(const SessionState& session, std::span<const Lookup> lookups);
// For a long value, whose copy or checksum hides the wait if no batch has prefetched the key: its
// index lines, and the header and the word of its new slot.
void prefetch_before_write(const SessionState& session, const Lookup& lookup,
                           const SlotLocation& location);
// For a key whose index line is on its way already.
void prefetch_record(const SessionState& session, const Lookup& lookup);

}  // namespace dewar::storage
