// Reads the keys of a whole database: SCAN, RANDOMKEY, DBSIZE and MEMORY BIGKEYS.
//
// Under the exclusive lock it works inside the transaction. Otherwise it locks one shard at a time,
// and commits the removal of the dead keys that it met there before it moves on.
#pragma once

#include "storage/transactions/txn_core.h"

namespace dewar::storage {

class KeyScanner {
 public:
  KeyScanner(TxnCore& txn, Db db);

  [[nodiscard]] std::uint64_t size() const;
  std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                     Visitor<void(std::string_view key, Type type)> visit);
  [[nodiscard]] std::optional<std::string> random_key();
  // Adds the `count` largest keys that it finds in about `looks` at each shard.
  void add_largest(std::vector<SizedKey>& keys, std::size_t count, std::size_t looks);

 private:
  class ShardLock;

  [[nodiscard]] Shard* random_shard() const;
  void sample_heads(const Shard& shard, std::size_t looks, Visitor<void(SlotRef)> visit) const;
  bool remove_if_dead(Shard& shard, Entry& entry);

  TxnCore& txn_;
  SessionState& session_;
  Db db_;
  Keyspace& keyspace_;
};

}  // namespace dewar::storage
