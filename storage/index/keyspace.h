// One database's keys in DRAM: shards, each with a lock and an index.
#pragma once

#include <unordered_map>

#include "storage/index/index.h"
#include "storage/logged/logged_object.h"
#include "storage/parts/directory.h"
#include "storage/space/allocator.h"
#include "storage/space/record.h"

namespace dewar::storage {

// A logged record's value, while it is in DRAM.
struct Loaded {
  std::unique_ptr<LoggedObject> object;
  std::int64_t bytes = 0;           // roughly
  std::uint64_t rewrite_after = 0;  // the log's length at which to try again, after finding no room
  bool referenced = true;
};

using LoadedMap = std::unordered_map<SlotRef, Loaded, std::hash<SlotRef>, std::equal_to<>,
                                     dram::Allocator<std::pair<const SlotRef, Loaded>>>;

// Where the rest of each value lies that is larger than its head's slot, by that slot.
struct LargeValues {
  std::unordered_map<SlotRef, Extents> extents;
  std::unordered_map<SlotRef, std::shared_ptr<Directory>> directories;
};

// The lock guards the rest, and the words and bytes of the shard's records. The counts may be read
// without it.
struct alignas(kCacheLine) Shard {
  [[nodiscard]] Extents* extents_of(SlotRef head) const {
    if (!large || large->extents.empty()) return nullptr;
    const auto found = large->extents.find(head);
    return found != large->extents.end() ? &found->second : nullptr;
  }
  [[nodiscard]] Directory* directory_of(SlotRef head) const {
    if (!large || large->directories.empty()) return nullptr;
    const auto found = large->directories.find(head);
    return found != large->directories.end() ? found->second.get() : nullptr;
  }
  Extents& add_extents(SlotRef head) { return large_values().extents[head]; }
  void add_directory(SlotRef head, std::shared_ptr<Directory> directory) {
    large_values().directories.emplace(head, std::move(directory));
  }
  // Forgets a head's extents or its directory, and returns the directory if it had one.
  std::shared_ptr<Directory> detach(SlotRef head) const noexcept {
    if (!large) return nullptr;
    if (!large->extents.empty()) large->extents.erase(head);
    auto node = large->directories.extract(head);
    return node ? std::move(node.mapped()) : nullptr;
  }
  LargeValues& large_values() {
    if (!large) large = std::make_unique<LargeValues>();
    return *large;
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
  std::unique_ptr<LargeValues> large;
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

  // A hash that leads to this shard and tag.
  [[nodiscard]] KeyHash hash_of(const Shard& shard, Tag tag) const {
    const auto number = static_cast<std::uint64_t>(&shard - shards_.get());
    return KeyHash{(number << kTagBits | tag) << (64 - kTagBits - shard_bits_)};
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
