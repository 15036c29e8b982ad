// Starts the loads that commands on collections are about to wait for, once prefetch_keys() has
// found their heads. It needs the store lock, changes nothing, and never waits for a lock.
#pragma once

#include <span>

#include "storage/base/basics.h"

namespace dewar::storage {

class SessionState;

void prefetch_members(SessionState& session, std::span<const MemberLookup> lookups);

}  // namespace dewar::storage
