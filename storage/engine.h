// What the sessions of one store share.
#pragma once

#include "storage/deadlines.h"
#include "storage/hot_tier.h"
#include "storage/lanes.h"
#include "storage/no_fail.h"

namespace dewar::storage {

// Scratch vectors keep their room, unless one huge transaction is what they got it for.
template <class T>
void shrink_if_idle(std::vector<T>& items) {
  if (items.capacity() > 16384 && items.empty()) std::vector<T>().swap(items);
}

// One session's. They outlive it, and whoever takes its seat next counts on.
struct alignas(kCacheLine) Counters {
  Relaxed<std::uint64_t> dram_hits;
  Relaxed<std::uint64_t> pool_hits;
  Relaxed<std::uint64_t> misses;
  Relaxed<std::uint64_t> expired;
  Relaxed<std::uint64_t> evicted;
  Relaxed<std::uint64_t> relocated;
  Relaxed<std::uint64_t> verified;
  Relaxed<std::uint64_t> syncs;
  bool taken = false;  // guarded by Engine::roster_
};

class Engine {
 public:
  Engine(const Options& options, std::unique_ptr<Medium> medium);

  // These need the gate, and changing the databases needs it alone.
  [[nodiscard]] Keyspace& keyspace(Db db) const { return *keyspaces_[db]; }
  [[nodiscard]] Place place(Db db, KeyHash hash) const {
    Keyspace& in = keyspace(db);
    return {in, in.shard(hash), in.tag(hash), db};
  }
  // Nothing if its database has been flushed.
  [[nodiscard]] std::optional<Db> db_of(Ticket ticket) const {
    for (Db db = 0; db <= kSystemDb; ++db) {
      if (ticket.in_heap(keyspaces_[db]->heap.number)) return db;
    }
    return std::nullopt;
  }
  // An id of zero takes a new one.
  [[nodiscard]] std::unique_ptr<Keyspace> make_keyspace(KeyspaceId id = 0);
  std::unique_ptr<Keyspace> replace(Db db, std::unique_ptr<Keyspace> keyspace);
  void swap(Db a, Db b);
  void destroy(std::unique_ptr<Keyspace> keyspace, Persister& out);

  [[nodiscard]] std::uint64_t footprint(const Shard& shard, SlotRef head) const {
    const Extents* extents = shard.extents_of(head);
    return map.capacity(head) + (extents != nullptr ? extents->back().end : 0);
  }

  // Within a few dozen for each session.
  [[nodiscard]] std::uint64_t keys() const {
    return std::max<std::int64_t>(keys_.load(std::memory_order_relaxed), 0);
  }
  void count_keys(std::int64_t change);
  [[nodiscard]] bool index_full() const { return index_full_; }

  void set_limits(const Limits& limits);
  [[nodiscard]] bool over_limit() const;
  [[nodiscard]] Stats stats() const;
  [[nodiscard]] unsigned take_seat();
  void leave_seat(unsigned seat);

  void log(Severity severity, std::string_view message) const;
  // Counts it, and logs the first few.
  void report_damage(std::string_view what);

  const Clock& clock;
  Pool pool;
  const char* const base;
  const Geometry geometry;
  const KeyHasher hasher;
  const std::size_t max_key_bytes;
  const bool groups;            // commits are shared by a batch
  const bool slower_than_dram;  // the pool
  SlotMap map;
  Relaxed<Policy> policy;
  Relaxed<std::uint64_t> spill_threshold;
  Relaxed<std::uint64_t> max_keys;
  Relaxed<bool> index_nearly_full;
  StartReport report;

  IndexArena arena;
  Allocator allocator;
  Gate gate;
  Lanes lanes;
  Deadlines deadlines;
  Ghosts ghosts;
  HotTier hot;
  std::unique_ptr<Counters[]> counters = std::make_unique<Counters[]>(kMaxSessions);
  alignas(kCacheLine) Probation probation;
  std::atomic<std::uint64_t> clock_hand{0};  // counts chunks
  KeyspaceId highest_keyspace = 0;

 private:
  std::function<void(Severity, std::string_view)> log_;
  unsigned shard_bits_;
  alignas(kCacheLine) std::array<std::unique_ptr<Keyspace>, kSystemDb + 1> keyspaces_;
  Relaxed<bool> index_full_;
  Relaxed<std::uint64_t> max_bytes_;
  alignas(kCacheLine) std::atomic<std::int64_t> keys_{0};
  std::atomic<std::uint64_t> damaged_{0};
  mutable std::mutex roster_;  // for reading keyspaces_ outside the gate, and for the seats
  unsigned seats_ = 0;
};

// Rebuilds the allocator and the indexes from the commit words. Returns the number of keys.
std::uint64_t recover(Engine& engine, unsigned threads);

}  // namespace dewar::storage
