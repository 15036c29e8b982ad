#include "storage/engine.h"

#include <fmt/core.h>

namespace dewar::storage {
namespace {

// An entry in a table that has just grown, its share of the probation queue, and a ghost.
constexpr std::uint64_t kIndexBytesPerKey = 16;
constexpr std::uint64_t kLeastIndexBytes = std::uint64_t{16} << 20;
constexpr std::uint64_t kDamageLogged = 20;

}  // namespace

Engine::Engine(const Options& options, std::unique_ptr<Medium> medium)
    : clock(*options.clock),
      pool(std::move(medium), options),
      base(pool.at(Offset{0})),
      geometry(pool.geometry()),
      hasher(pool.super()),
      max_key_bytes(std::min<std::size_t>(
          kMaxKeyBytes, geometry.chunk_bytes() - kWordAreaAlignment - kLoggedKeyOffset)),
      groups(pool.durability() == Durability::Msync),
      slower_than_dram(pool.medium().traits().is_pmem || pool.medium().traits().name == "kmem"),
      map(geometry),
      allocator(pool, map),
      lanes(geometry),
      deadlines(geometry.chunks()),
      ghosts(pool.size() / kMinSlotBytes),
      hot(*this),
      log_(options.log),
      shard_bits_(options.shape.shard_bits) {}

std::unique_ptr<Keyspace> Engine::make_keyspace(KeyspaceId id) {
  auto made = std::make_unique<Keyspace>(shard_bits_, arena);
  allocator.open_heap(made->heap, id != 0 ? id : ++highest_keyspace);
  return made;
}

std::unique_ptr<Keyspace> Engine::replace(Db db, std::unique_ptr<Keyspace> keyspace) {
  count_keys(
      static_cast<std::int64_t>(keyspace->size() - (keyspaces_[db] ? keyspaces_[db]->size() : 0)));
  const std::lock_guard guard(roster_);
  keyspaces_[db].swap(keyspace);
  return keyspace;
}

void Engine::swap(Db a, Db b) {
  const std::lock_guard guard(roster_);
  keyspaces_[a].swap(keyspaces_[b]);
}

void Engine::destroy(std::unique_ptr<Keyspace> keyspace, Persister& out) {
  allocator.close_heap(keyspace->heap, out);
  const auto shards = keyspace->shards();
  if (std::none_of(shards.begin(), shards.end(),
                   [](const Shard& shard) { return shard.live != nullptr; }))
    return;
  for (Shard& shard : shards) shard.index.clear(arena);
  best_effort([&] { hot.bury(std::move(keyspace)); });
}

void Engine::count_keys(std::int64_t change) {
  keys_.fetch_add(change, std::memory_order_relaxed);
  const bool full = keys() >= max_keys;
  const bool nearly = keys() >= max_keys - max_keys / 10;
  if (full != index_full_) index_full_ = full;
  if (nearly != index_nearly_full) index_nearly_full = nearly;
}

void Engine::set_limits(const Limits& limits) {
  policy = limits.policy;
  spill_threshold = limits.spill_threshold;
  max_bytes_ = limits.max_bytes;
  const std::uint64_t index_bytes =
      limits.index_bytes != 0 ? limits.index_bytes : std::max(pool.size() / 8, kLeastIndexBytes);
  max_keys = std::max<std::uint64_t>(index_bytes / kIndexBytesPerKey, 1);
  count_keys(0);
  allocator.set_limit(limits.max_bytes);
  hot.set_budget(limits.dram_bytes);
}

bool Engine::over_limit() const {
  if (allocator.limit() == 0) return true;
  return allocator.over_limit() && policy == Policy::NoEviction && max_bytes_ != 0U &&
         allocator.bytes_in_use() > max_bytes_;
}

Stats Engine::stats() const {
  Stats stats;
  const std::lock_guard guard(roster_);
  for (Db db = 0; db < kDatabases; ++db) {
    if (!keyspaces_[db]->used) continue;
    for (const Shard& shard : keyspaces_[db]->shards()) {
      stats.databases[db].keys += shard.index.size();
      stats.databases[db].expiring += shard.expiring;
      stats.dram_keys += shard.copies + shard.objects;
    }
  }
  for (const Counters& seat : std::span(counters.get(), seats_)) {
    stats.dram_hits += seat.dram_hits;
    stats.pool_hits += seat.pool_hits;
    stats.misses += seat.misses;
    stats.expired += seat.expired;
    stats.evicted += seat.evicted;
    stats.relocated += seat.relocated;
    stats.verified_records += seat.verified;
    stats.syncs += seat.syncs;
  }
  stats.pool_size = pool.size();
  stats.pool_used = allocator.bytes_in_use();
  stats.quarantined_bytes = pool.quarantined_bytes();
  stats.dram_used = hot.bytes();
  stats.pending_frees = hot.buried();
  stats.index_bytes = arena.bytes() + ghosts.bytes() + probation.size() * sizeof(Ticket);
  stats.max_keys = max_keys;
  stats.corrupt_records = damaged_.load();
  return stats;
}

unsigned Engine::take_seat() {
  const std::lock_guard guard(roster_);
  unsigned seat = 0;
  while (seat < kMaxSessions && counters[seat].taken) ++seat;
  if (seat == kMaxSessions)
    throw std::length_error(fmt::format("a store has at most {} sessions", kMaxSessions));
  counters[seat].taken = true;
  seats_ = std::max(seats_, seat + 1);
  gate.add_seat(seat);
  return seat;
}

void Engine::leave_seat(unsigned seat) {
  const std::lock_guard guard(roster_);
  counters[seat].taken = false;
}

void Engine::log(Severity severity, std::string_view message) const {
  if (log_) log_(severity, message);
}

void Engine::report_damage(std::string_view what) {
  const std::uint64_t count = damaged_.fetch_add(1) + 1;
  if (count <= kDamageLogged || std::has_single_bit(count)) {
    best_effort(
        [&] { log(Severity::Warning, fmt::format("pool damage ({} so far): {}", count, what)); });
  }
}

}  // namespace dewar::storage
