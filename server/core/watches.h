// Who has WATCHed which keys.
//
// A watch is added, broken and checked while the key is locked in storage, so EXEC cannot slip
// between a write and the mark that it leaves.
#pragma once

#include <mutex>
#include <vector>

#include "server/core/name_map.h"
#include "storage/base/basics.h"

namespace dewar::server {

struct Client;

class Watches {
 public:
  explicit Watches(Observers& observers) : filter_(observers) {}

  // These two are for the client's own worker.
  void add(Client& client, storage::Db db, std::string_view key, bool exists);
  void clear(Client& client);

  void touch(storage::Db db, std::string_view key);
  // Breaks the watches on keys that existed in a database that has been emptied.
  void touch_existing(storage::Db db);

  [[nodiscard]] std::vector<std::string> keys_in(storage::Db db) const;
  [[nodiscard]] std::size_t size() const;

 private:
  struct Watch {
    Client* client;
    storage::Db db;
    bool existed;  // and so still does, unless the watch is broken already
  };

  NameFilter filter_;
  mutable std::mutex mutex_;
  NameMap<std::vector<Watch>> watches_;
};

}  // namespace dewar::server
