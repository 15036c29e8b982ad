// Which clients have WATCHed which keys. Safe from any thread.
//
// A watch is added, touched and checked while its key is locked in storage, so an EXEC cannot come
// between a write and the mark that it leaves. A client that becomes dirty can learn nothing more
// from its watches. They all leave the table at once, and later writes do no work for them.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "server/clients/client.h"
#include "server/clients/key_filter.h"

namespace dewar::server {

class Watches {
 public:
  explicit Watches(Observers& observers) : observers_(observers) {}

  // These three are for the client's own worker. If add() throws, nothing has changed.
  void add(Client& client, storage::Db db, std::string_view key, bool exists);
  void make_dirty(Client& client) noexcept;
  void clear(Client& client) noexcept;

  [[nodiscard]] bool may_concern(FilterKey key) const noexcept { return filter_.may_contain(key); }
  // Makes the key's watchers dirty.
  void touch(storage::Db db, std::string_view key) noexcept;
  // The same for a key that storage has removed. It spares those who found the key gone already.
  void touch_removed(storage::Db db, std::string_view key) noexcept;
  // The same for every key of a database that has been emptied.
  void touch_all_removed(storage::Db db) noexcept;

  [[nodiscard]] std::vector<std::string> keys_in(storage::Db db) const;
  // The number of key names that clients who are not dirty watch.
  [[nodiscard]] std::size_t size() const;

 private:
  struct Watch {
    Client* client;
    bool existed;  // the key did when it was watched, and still does since the client is not dirty
  };
  using Watchers = std::map<std::pair<storage::Db, ClientId>, Watch>;
  using Table = NameMap<Watchers>;

  // These need mutex_.
  void touch_locked(storage::Db db, std::string_view key, bool only_if_existed) noexcept;
  void make_dirty_locked(Client& client) noexcept;
  Table::iterator erase_if_unwatched(Table::iterator entry) noexcept;

  Observers& observers_;
  KeyFilter filter_{16};
  mutable std::mutex mutex_;
  Table table_;
};

}  // namespace dewar::server
