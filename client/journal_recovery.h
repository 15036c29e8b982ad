// How a journal is stored in Dewar, and how a file is completed from that. This header is not
// installed.
//
// A journal is one hash. Each opening of it is a run with a random id, and has these fields:
//   RUN          present from the run's start until all its records are in the file
//   RUN:OFFSET   a record that belongs at that offset of the file
// A record's field holds its offset, so storing or replaying it twice changes nothing. A run never
// touches a later run's fields, so a command that arrives after its sender has died does no harm.
// At worst it adds a record whose RUN field is gone, and recovery ignores such records.
#pragma once

#include "client/file.h"
#include "dewar/client.h"

namespace dewar::client {

// Puts what earlier runs left under `key` into the file, syncs it, and only then removes that from
// Dewar. Returns the number of records that the file lacked.
std::uint64_t recover_journal(Connection& server, const std::string& key, const File& file);

}  // namespace dewar::client
