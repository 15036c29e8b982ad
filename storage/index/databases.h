// Which keyspace each database has, and how many keys they hold together.
#pragma once

#include <mutex>

#include "storage/base/reports.h"
#include "storage/index/keyspace.h"
#include "storage/index/probation.h"

namespace dewar::storage {

class Databases {
 public:
  Databases(Allocator& allocator, unsigned shard_bits)
      : allocator_(allocator), shard_bits_(shard_bits) {}

  // These need the store lock.
  [[nodiscard]] Keyspace& keyspace(Db db) const { return *keyspaces_[db]; }
  [[nodiscard]] Place place(Db db, KeyHash hash) const {
    Keyspace& in = keyspace(db);
    return {in, in.shard(hash), in.tag(hash), db};
  }
  // Nothing if the key's database has been flushed.
  [[nodiscard]] std::optional<Db> db_of(KeyRef key) const {
    for (Db db = 0; db <= kSystemDb; ++db) {
      if (key.in_heap(keyspaces_[db]->heap.number)) return db;
    }
    return std::nullopt;
  }
  // The keys that have a deadline. It looks at every shard.
  [[nodiscard]] std::uint64_t expiring_keys() const;
  [[nodiscard]] IndexArena& arena() { return arena_; }

  // These need the store lock exclusively. An id of zero asks for an unused one, and throws
  // std::bad_alloc if there is none. A keyspace that is not expected to get any key has a single
  // shard, which saves 64 KiB.
  enum class Expect : bool { NoKeys, Keys };
  [[nodiscard]] std::unique_ptr<Keyspace> make_keyspace(KeyspaceId id = 0,
                                                        Expect expect = Expect::Keys);
  [[nodiscard]] std::size_t most_shards() const { return std::size_t{1} << shard_bits_; }
  void set_unused_ids(KeyspaceIds ids) { unused_ids_ = ids; }
  // Returns the keyspace that the database had.
  std::unique_ptr<Keyspace> replace(Db db, std::unique_ptr<Keyspace> keyspace);
  void swap(Db a, Db b);

  // The rest are safe from any thread. Sessions report their keys a few dozen at a time, so the
  // count may be off by that much for each.
  [[nodiscard]] std::uint64_t keys() const {
    return std::max<std::int64_t>(keys_.load(std::memory_order_relaxed), 0);
  }
  void count_keys(std::int64_t change);
  void set_max_keys(std::uint64_t keys);
  [[nodiscard]] std::uint64_t max_keys() const { return max_keys_; }
  [[nodiscard]] bool full() const { return full_; }
  [[nodiscard]] bool nearly_full() const { return nearly_full_; }
  void add_to(Stats& stats) const;

 private:
  Allocator& allocator_;
  const unsigned shard_bits_;
  IndexArena arena_;
  KeyspaceIds unused_ids_;
  // Every request reads these, so they have cache lines that are seldom written.
  alignas(kCacheLine) std::array<std::unique_ptr<Keyspace>, kSystemDb + 1> keyspaces_;
  Relaxed<std::uint64_t> max_keys_;
  Relaxed<bool> full_;
  Relaxed<bool> nearly_full_;
  alignas(kCacheLine) std::atomic<std::int64_t> keys_{0};
  mutable std::mutex mutex_;  // lets add_to() read keyspaces_ without the store lock
};

}  // namespace dewar::storage
