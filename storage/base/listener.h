// How storage tells its caller of changes that the caller did not ask for.
#pragma once

#include "storage/base/basics.h"

namespace dewar::storage {

// Hears of the keys that storage removes unasked. It is called on the session's thread with the
// key's shard locked, and must not call into storage.
class Listener {
 public:
  virtual ~Listener() = default;
  // If not, it is not told, which saves reading the keys.
  [[nodiscard]] virtual bool listens() const noexcept { return true; }
  // The removal is durable, whatever becomes of the open transaction.
  virtual void removed(Db db, std::string_view key, Removal why) noexcept = 0;
  // The open transaction has found the key expired or damaged, and the removal is part of it. After
  // a rollback the key is back, and the call will come again.
  virtual void removed_in_txn(Db db, std::string_view key, Removal why) noexcept {
    removed(db, key, why);
  }
  // The same two for fields of a hash that have expired. If they were its last, the key has gone.
  virtual void fields_expired(Db /*db*/, std::string_view /*key*/, bool /*last*/) noexcept {}
  virtual void fields_expired_in_txn(Db db, std::string_view key, bool last) noexcept {
    fields_expired(db, key, last);
  }
};

}  // namespace dewar::storage
