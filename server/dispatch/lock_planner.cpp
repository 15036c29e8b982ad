#include "server/dispatch/lock_planner.h"

#include "proto/numbers.h"

namespace dewar::server {

const KeyList& LockPlanner::keys_of(const Command& command, Args args) {
  keys_.entries.clear();
  keys_.whole_store = false;
  find_keys(command, args, keys_);
  return keys_;
}

bool LockPlanner::cover(const Context& c, const Command& command, Args args, storage::Db db) {
  if (command.has(kNoKeyspace)) return true;
  if (command.has(kWholeStore | kScansShards)) return false;
  const KeyList& keys = keys_of(command, args);
  return !keys.whole_store && std::ranges::all_of(keys.entries, [&](const KeyList::Entry& key) {
    return c.txn().has_locked(key.db == KeyList::kSelectedDb ? db : key.db,
                              c.key_named(args[key.position]));
  });
}

// EXEC needs the watched keys, and those of each command in the database that is selected by then.
void LockPlanner::declare_queue(const Context& c) {
  const Client& client = c.client();
  if ((client.multi.flags() & (kWholeStore | kScript | kScansShards)) != 0) {
    return c.txn().declare_all();
  }
  for (const auto& [db, key] : client.watched) c.txn().declare(db, c.key_named(key));
  storage::Db db = c.db;
  for (const StoredRequest& request : client.multi.requests()) {
    if (&request.command() == select_) {
      const std::int64_t index = proto::parse_integer(request.args()[1]).value_or(-1);
      if (index >= 0 && index < c.settings().databases) db = static_cast<storage::Db>(index);
    }
    declare_request(c, request.command(), request.args(), db);
  }
}

void LockPlanner::declare_request(const Context& c, const Command& command, Args args,
                                  storage::Db db) {
  if (command.has(kNoKeyspace)) return;
  if (command.has(kWholeStore | kScript) && !c.has_keys_only()) return c.txn().declare_all();
  const KeyList& keys = keys_of(command, args);
  // Even a script with no keys has to keep SCRIPT FLUSH out.
  if (c.has_keys_only() && keys.entries.empty()) c.txn().declare(db, c.key(1));
  if (keys.whole_store) return c.txn().declare_all();
  for (const KeyList::Entry& key : keys.entries) {
    c.txn().declare(key.db == KeyList::kSelectedDb ? db : key.db, c.key_named(args[key.position]));
  }
}

}  // namespace dewar::server
