#include "storage/index/databases.h"

namespace dewar::storage {

std::unique_ptr<Keyspace> Databases::make_keyspace(KeyspaceId id, Expect expect) {
  if (id == 0 && unused_ids_.next == unused_ids_.end) throw std::bad_alloc();
  auto made = std::make_unique<Keyspace>(expect == Expect::Keys ? shard_bits_ : 0, arena_);
  allocator_.open_heap(made->heap, id != 0 ? id : unused_ids_.next++);
  return made;
}

std::unique_ptr<Keyspace> Databases::replace(Db db, std::unique_ptr<Keyspace> keyspace) {
  count_keys(
      static_cast<std::int64_t>(keyspace->size() - (keyspaces_[db] ? keyspaces_[db]->size() : 0)));
  const std::lock_guard guard(mutex_);
  keyspaces_[db].swap(keyspace);
  return keyspace;
}

void Databases::swap(Db a, Db b) {
  const std::lock_guard guard(mutex_);
  keyspaces_[a].swap(keyspaces_[b]);
}

std::uint64_t Databases::expiring_keys() const {
  std::uint64_t keys = 0;
  for (const auto& keyspace : std::span(keyspaces_).first(kDatabases)) {
    if (!keyspace->used) continue;
    for (const Shard& shard : keyspace->shards()) keys += shard.expiring;
  }
  return keys;
}

void Databases::count_keys(std::int64_t change) {
  keys_.fetch_add(change, std::memory_order_relaxed);
  const bool full = keys() >= max_keys_;
  const bool nearly = keys() >= max_keys_ - max_keys_ / 10;
  if (full != full_) full_ = full;
  if (nearly != nearly_full_) nearly_full_ = nearly;
}

void Databases::set_max_keys(std::uint64_t keys) {
  max_keys_ = keys;
  count_keys(0);
}

void Databases::add_to(Stats& stats) const {
  stats.index_bytes += arena_.bytes();
  stats.max_keys = max_keys_;
  const std::lock_guard guard(mutex_);
  for (Db db = 0; db < kDatabases; ++db) {
    if (!keyspaces_[db]->used) continue;
    stats.databases[db].with_expiring_fields =
        std::max<std::int64_t>(keyspaces_[db]->heap.hashes_with_deadlines.load(), 0);
    for (const Shard& shard : keyspaces_[db]->shards()) {
      stats.databases[db].keys += shard.index.size();
      stats.databases[db].expiring += shard.expiring;
      stats.dram_keys += shard.copies + shard.objects;
    }
  }
}

}  // namespace dewar::storage
