// Owns the parts that all the sessions of one store share. Each part guards its own state.
#pragma once

#include "storage/base/no_fail.h"
#include "storage/engine/backlog_ring.h"
#include "storage/engine/conversion_queue.h"
#include "storage/engine/hot_tier.h"
#include "storage/engine/session_registry.h"
#include "storage/engine/snapshot_marks.h"
#include "storage/index/databases.h"
#include "storage/index/deadlines.h"
#include "storage/parts/part_store.h"
#include "storage/space/lanes.h"

namespace dewar::storage {

class Engine {
 public:
  Engine(const Options& options, std::unique_ptr<Medium> medium);

  // These never change, but for the geometry's count of chunks: see grow().
  [[nodiscard]] const Clock& clock() const { return clock_; }
  [[nodiscard]] const char* base() const { return base_; }
  [[nodiscard]] const Geometry& geometry() const { return map_.geometry(); }
  [[nodiscard]] const KeyHasher& hasher() const { return hasher_; }
  [[nodiscard]] std::size_t max_key_bytes() const { return max_key_bytes_; }
  [[nodiscard]] std::uint64_t preload_bytes() const { return preload_bytes_; }
  [[nodiscard]] Db served_databases() const { return served_databases_; }
  // Whether the transactions of a batch share one commit, because each commit costs a sync.
  [[nodiscard]] bool commits_in_groups() const { return pool_.durability() == Durability::Msync; }

  [[nodiscard]] Pool& pool() { return pool_; }
  [[nodiscard]] SlotMap& map() { return map_; }
  [[nodiscard]] Allocator& allocator() { return allocator_; }
  [[nodiscard]] Lanes& lanes() { return lanes_; }
  [[nodiscard]] PartStore& parts() { return parts_; }
  [[nodiscard]] ConversionQueue& conversions() { return conversions_; }
  [[nodiscard]] Databases& databases() { return databases_; }
  [[nodiscard]] Deadlines& deadlines() { return deadlines_; }
  [[nodiscard]] Deadlines& field_deadlines() { return field_deadlines_; }
  [[nodiscard]] Probation& probation() { return probation_; }
  [[nodiscard]] Ghosts& ghosts() { return ghosts_; }
  [[nodiscard]] HotTier& hot() { return hot_; }
  [[nodiscard]] StoreLock& store_lock() { return store_lock_; }
  [[nodiscard]] SessionRegistry& sessions() { return sessions_; }

  [[nodiscard]] BacklogRing& backlog() { return backlog_; }
  // Null unless a snapshot is being taken. It changes only under the exclusive store lock.
  [[nodiscard]] SnapshotMarks* snapshot() const { return snapshot_; }
  void set_snapshot(SnapshotMarks* snapshot) { snapshot_ = snapshot; }

  // Frees a keyspace that no database has any more. It needs the store lock exclusively.
  void destroy(std::unique_ptr<Keyspace> keyspace, Persister& out);
  // The bytes of a record's slots. It needs the shard's lock.
  [[nodiscard]] std::uint64_t footprint(const Shard& shard, SlotRef head) const {
    const Extents* extents = shard.extents_of(head);
    const Directory* directory = shard.directory_of(head);
    return map_.capacity(head) + (extents != nullptr ? extents->back().end : 0) +
           (directory != nullptr ? directory->bytes : 0);
  }
  // The bytes of all keys' slots. Parts that only wait to be freed are left out.
  [[nodiscard]] std::uint64_t bytes_in_use() const {
    const std::uint64_t taken = allocator_.bytes_in_use();
    return taken - std::min(taken, parts_.garbage_bytes());
  }
  // False only in tests that play the first release.
  [[nodiscard]] bool writes_parts() const { return writes_parts_; }
  void convert_later(KeyRef logged) noexcept {
    if (writes_parts_) conversions_.push(logged);
  }

  // See Store::grow(). The calling thread must not hold the store lock.
  void grow(std::uint64_t size);
  // Background work holds this, because it looks at chunks without the store lock.
  [[nodiscard]] SpinLock& size_lock() { return size_lock_; }

  void set_limits(const Limits& limits);
  // See Backlog for these two.
  void keep_headroom(ChunkId ring_chunks);
  [[nodiscard]] Relaxed<std::uint64_t>& failures_to_make_room() { return failures_to_make_room_; }
  // Call it when the backlog or the store's role has changed.
  void apply_limits() noexcept;
  // Until then only writes expire or evict keys.
  void pause_removals(Millis until) { paused_until_ = until; }
  [[nodiscard]] Millis removals_paused_until() const { return paused_until_; }
  [[nodiscard]] Policy policy() const { return policy_; }
  [[nodiscard]] bool over_limit() const;
  // Moves eviction's CLOCK hand on by a chunk. Returns how many chunks it had passed before.
  [[nodiscard]] std::uint64_t advance_clock_hand() {
    return clock_hand_.fetch_add(1, std::memory_order_relaxed);
  }
  // Moves it past chunks that have nothing to evict, unless another session has moved it.
  [[nodiscard]] bool skip_clock_hand(std::uint64_t from, std::uint64_t chunks) {
    return clock_hand_.compare_exchange_strong(from, from + chunks, std::memory_order_relaxed);
  }

  [[nodiscard]] Stats stats() const;
  void log(Severity severity, std::string_view message) const;
  // Counts a finding of damage. The first few are logged, and later ones ever more rarely.
  void report_damage(std::string_view what);
  void report_read_error(PageRange range) noexcept;
  void count_disk_reads(std::uint64_t reads, std::uint64_t bytes) {
    disk_reads_.fetch_add(reads, std::memory_order_relaxed);
    disk_read_bytes_.fetch_add(bytes, std::memory_order_relaxed);
  }

 private:
  const Clock& clock_;
  const std::function<void(Severity, std::string_view)> log_;
  Pool pool_;
  const char* const base_;
  const KeyHasher hasher_;
  SlotMap map_;
  const std::size_t max_key_bytes_;
  const bool writes_parts_;
  const Db served_databases_;
  const std::uint64_t preload_bytes_;
  Relaxed<Policy> policy_;
  Relaxed<std::uint64_t> max_bytes_;
  Relaxed<Millis> paused_until_;
  Relaxed<std::uint64_t> failures_to_make_room_;
  SnapshotMarks* snapshot_ = nullptr;
  SpinLock limits_lock_;  // guards the next two
  Limits limits_;
  ChunkId wanted_ring_chunks_ = 0;  // 0 if no headroom is kept

  Allocator allocator_;
  Lanes lanes_;
  PartStore parts_;
  Databases databases_;
  Deadlines deadlines_;
  Deadlines field_deadlines_;  // of hash fields, by the chunk of their hash's head
  Ghosts ghosts_;
  HotTier hot_;
  SpinLock growth_lock_;  // taken before the next two
  SpinLock size_lock_;
  StoreLock store_lock_;
  SessionRegistry sessions_;
  ConversionQueue conversions_;
  BacklogRing backlog_{pool_.medium(), base_, map_};
  alignas(kCacheLine) Probation probation_;
  std::atomic<std::uint64_t> clock_hand_{0};
  std::atomic<std::uint64_t> damaged_{0};
  std::atomic<std::uint64_t> disk_reads_{0};
  std::atomic<std::uint64_t> disk_read_bytes_{0};
  std::atomic<std::uint64_t> disk_read_errors_{0};
};

// Rebuilds the allocator and the indexes from the commit words. Returns the number of keys.
std::uint64_t recover(Engine& engine, unsigned threads);

}  // namespace dewar::storage
