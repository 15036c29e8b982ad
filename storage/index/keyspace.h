// One database's keys in DRAM: shards, each with a lock and an index.
#pragma once

#include <unordered_map>

#include "storage/index/index.h"
#include "storage/space/allocator.h"
#include "storage/space/record.h"
#include "storage/types/object.h"

namespace dewar::storage {

// A logged record's value, while it is in DRAM.
struct Loaded {
  std::unique_ptr<Object> object;
  std::int64_t bytes = 0;           // roughly
  std::uint64_t rewrite_after = 0;  // the log's length at which to try again, after finding no room
  bool referenced = true;
};

using LoadedMap = std::unordered_map<SlotRef, Loaded, std::hash<SlotRef>, std::equal_to<>,
                                     dram::Allocator<std::pair<const SlotRef, Loaded>>>;

// The lock guards the rest, and the words and bytes of the shard's records. The counts may be read
// without it.
struct alignas(kCacheLine) Shard {
  [[nodiscard]] Extents* extents_of(SlotRef head) const {
    if (!extents_by_head || extents_by_head->empty()) return nullptr;
    const auto found = extents_by_head->find(head);
    return found != extents_by_head->end() ? &found->second : nullptr;
  }
  Extents& add_extents(SlotRef head) {
    if (!extents_by_head)
      extents_by_head = std::make_unique<std::unordered_map<SlotRef, Extents>>();
    return (*extents_by_head)[head];
  }
  [[nodiscard]] Loaded* loaded_at(SlotRef head) const {
    if (objects == 0U) return nullptr;
    const auto found = loaded->find(head);
    return found != loaded->end() ? &found->second : nullptr;
  }

  SpinLock lock;
  Relaxed<std::uint32_t> expiring;
  Relaxed<std::uint32_t> copies;
  Relaxed<std::uint32_t> objects;
  Index index;
  std::unique_ptr<std::unordered_map<SlotRef, Extents>> extents_by_head;
  std::unique_ptr<LoadedMap> loaded;
};
static_assert(sizeof(Shard) == kCacheLine);

// The top bits of a hash choose the shard, and the next ones are the tag.
class Keyspace {
 public:
  Keyspace(unsigned shard_bits, IndexArena& arena)
      : shard_bits_(shard_bits),
        shards_(std::make_unique<Shard[]>(std::size_t{1} << shard_bits)),
        arena_(arena) {}
  ~Keyspace() {
    for (Shard& shard : shards()) shard.index.clear(arena_);
  }

  [[nodiscard]] std::span<Shard> shards() const {
    return {shards_.get(), std::size_t{1} << shard_bits_};
  }
  [[nodiscard]] std::size_t shard_number(KeyHash hash) const {
    return raw(hash) >> 1 >> (63 - shard_bits_);
  }
  [[nodiscard]] Shard& shard(KeyHash hash) const { return shards_[shard_number(hash)]; }
  [[nodiscard]] Tag tag(KeyHash hash) const {
    return static_cast<Tag>(raw(hash) << shard_bits_ >> (64 - kTagBits));
  }

  // Includes the changes of open transactions, so it is exact only under the exclusive lock.
  [[nodiscard]] std::uint64_t size() const {
    std::uint64_t keys = 0;
    for (const Shard& shard : used ? shards() : std::span<Shard>()) keys += shard.index.size();
    return keys;
  }

  // Includes each transaction whole or not at all, and needs no shard's lock.
  [[nodiscard]] std::uint64_t committed_size() const {
    std::int64_t keys = 0;
    for (const Stripe& stripe : committed_) keys += stripe.keys.load(std::memory_order_relaxed);
    return std::max<std::int64_t>(keys, 0);
  }
  void count_committed(unsigned session_id, std::int64_t change) {
    committed_[session_id % committed_.size()].keys.fetch_add(change, std::memory_order_relaxed);
  }

  Heap heap;
  Relaxed<bool> used;  // false until it first holds a key

 private:
  struct alignas(kCacheLine) Stripe {
    std::atomic<std::int64_t> keys{0};
  };

  unsigned shard_bits_;
  std::unique_ptr<Shard[]> shards_;
  IndexArena& arena_;
  std::array<Stripe, 64> committed_;  // sessions count apart, so that they share no cache line
};

// Where a key belongs.
struct Place {
  [[nodiscard]] Index::Lines lines() const { return shard.index.lines_of(tag); }

  Keyspace& keyspace;
  Shard& shard;
  Tag tag;
  Db db;
};

}  // namespace dewar::storage
