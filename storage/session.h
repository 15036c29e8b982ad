// One thread's way into a Store.
#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "storage/basics.h"

namespace dewar::storage {

class Store;
class Worker;

class Listener {
 public:
  virtual ~Listener() = default;
  // Called on the session's thread with the key's shard locked: it must not call into storage.
  // If the transaction that found the key expired is rolled back, the call will come again.
  virtual void removed(Db db, std::string_view key, Removal why) = 0;
};

struct Lookup {
  Db db = 0;
  Key key;
  bool writes = false;
};

// Used by one thread at a time, for one Txn at a time.
class Session {
 public:
  explicit Session(Store& store, Listener* listener = nullptr);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  [[nodiscard]] Key key(std::string_view name) const;

  // Transactions between these two share the cost of entering the store and, with `pool-sync
  // always`, one commit: what they did or read may be revealed only once end_batch() says Ok.
  // An open batch can hold up other threads, so never wait for anything inside one.
  void begin_batch();
  [[nodiscard]] Status end_batch();

  // Starts loading the index lines and records of keys that are about to be used. Call it inside
  // a batch and outside a transaction; 16 to 64 keys at a time work best.
  void prefetch(std::span<const Lookup> lookups);

  // One short slice of background work: expiry, scrubbing, prefaulting, keeping to the limits.
  // Returns how long to rest before the next. Give it a thread and a Session of its own.
  std::chrono::milliseconds maintain();

 private:
  friend class Txn;
  std::unique_ptr<Worker> worker_;
};

}  // namespace dewar::storage
