// Removes expired hash fields in the background.
//
// Commit words say which heads have fields with deadlines, and each such head says when the
// earliest is. So after a restart too, no part of a hash is read until one of its fields is due.
#pragma once

#include "storage/transactions/txn_core.h"

namespace dewar::storage {

class FieldExpirer {
 public:
  explicit FieldExpirer(TxnCore& txn) : txn_(txn), session_(txn.session()), engine_(txn.engine()) {}

  // Does a millisecond or so of work, or less if it misses a page. True if there is more to do at
  // once. Throws std::bad_alloc.
  bool step();
  // Whether the next step only looks for work, so that what it misses is in no hurry.
  [[nodiscard]] bool is_searching() const { return due_.empty(); }
  // Call it when a transaction has rolled back. What that found expired is removed again, since its
  // client may learn of it, and a clock that steps back must not then revive it.
  void repeat_after_rollback() noexcept;

 private:
  // A hash that was due when its chunk was looked at. It may have moved or gone since.
  struct Due {
    KeyRef key;
    SlotRef head;
    unsigned turns = 0;
  };
  struct Visited {
    Due due;
    Db db;
    std::string name{};
    Collections::FieldExpiry done{};
  };

  std::uint64_t collect(ChunkId chunk);
  std::uint64_t expire_batch();
  std::uint64_t expire(Visited& visited, std::uint64_t most);

  TxnCore& txn_;
  SessionState& session_;
  Engine& engine_;
  std::vector<Due> due_;
  ChunkId awaited_ = 0;        // it was not in memory at its turn
  Millis rolled_back_at_ = 0;  // the transaction's time
};

}  // namespace dewar::storage
