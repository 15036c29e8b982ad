#include "storage/engine/engine.h"

#include <fmt/core.h>

namespace dewar::storage {
namespace {

// This covers an entry in a table that has just grown, its share of the probation queue, and a
// ghost.
constexpr std::uint64_t kIndexBytesPerKey = 16;
constexpr std::uint64_t kLeastIndexBytes = std::uint64_t{16} << 20;
constexpr std::uint64_t kDamageLogged = 20;

bool is_slower_than_dram(const Medium& medium) {
  return medium.traits().is_pmem || medium.traits().is_device || medium.traits().name == "kmem";
}

}  // namespace

Engine::Engine(const Options& options, std::unique_ptr<Medium> medium)
    : clock_(*options.clock),
      log_(options.log),
      pool_(std::move(medium), options),
      base_(pool_.at(Offset{0})),
      hasher_(pool_.super()),
      map_(pool_.geometry(),
           Geometry(pool_.super(), std::min(pool_.medium().reach(), kMaxPoolBytes)).chunks()),
      max_key_bytes_(std::min<std::size_t>(
          kMaxKeyBytes, geometry().chunk_bytes() - kWordAreaAlignment - kLoggedKeyOffset)),
      writes_parts_(!options.logged_collections),
      served_databases_(options.databases),
      preload_bytes_(options.preload_bytes),
      allocator_(pool_, map_),
      lanes_(geometry()),
      parts_(allocator_, map_),
      databases_(allocator_, options.shape.shard_bits),
      deadlines_(geometry().chunks()),
      field_deadlines_(geometry().chunks()),
      ghosts_(pool_.size() / kMinSlotBytes),
      hot_(databases_, clock_, is_slower_than_dram(pool_.medium()), pool_.paging()) {}

void Engine::destroy(std::unique_ptr<Keyspace> keyspace, Persister& out) {
  if (snapshot_ != nullptr) snapshot_->forget(*keyspace);
  const auto shards = keyspace->shards();
  for (const Shard& shard : shards) {
    if (!shard.large) continue;
    for (auto& [head, directory] : shard.large->directories)
      parts_.discard_later(std::move(directory));
  }
  allocator_.close_heap(keyspace->heap, out);
  if (std::none_of(shards.begin(), shards.end(),
                   [](const Shard& shard) { return shard.loaded != nullptr; }))
    return;
  for (Shard& shard : shards) shard.index.clear(databases_.arena());
  best_effort([&] { hot_.free_later(std::move(keyspace)); });
}

// All that needs memory comes before the pool's header changes, and is harmless if that never does.
void Engine::grow(std::uint64_t size) {
  const std::lock_guard growing(growth_lock_);
  if (size <= pool_.size()) return;
  if (size > kMaxPoolBytes) throw OpenError("a pool has 2tb at most");
  pool_.make_room_to_grow(size);

  const std::lock_guard resizing(size_lock_);
  store_lock_.lock_exclusive();
  const ScopeExit unlock([this] { store_lock_.unlock_exclusive(); });
  const ChunkId chunks = Geometry(pool_.super(), size).chunks();
  allocator_.prepare_to_grow(chunks);
  deadlines_.grow(chunks);
  field_deadlines_.grow(chunks);
  pool_.grow_while_serving(size);
  if (pool_.failed()) refuse(pool_.medium(), "the medium failed to sync");
  map_.grow(pool_.geometry());
  allocator_.grow();
  ghosts_.grow(size / kMinSlotBytes);
}

void Engine::set_limits(const Limits& limits) {
  {
    const std::lock_guard guard(limits_lock_);
    limits_ = limits;
  }
  apply_limits();
  const std::uint64_t index_bytes =
      limits.index_bytes != 0 ? limits.index_bytes : std::max(pool_.size() / 8, kLeastIndexBytes);
  databases_.set_max_keys(std::max<std::uint64_t>(index_bytes / kIndexBytesPerKey, 1));
  hot_.set_limits(limits);
}

void Engine::keep_headroom(ChunkId ring_chunks) {
  {
    const std::lock_guard guard(limits_lock_);
    if (std::exchange(wanted_ring_chunks_, ring_chunks) == ring_chunks) return;
  }
  apply_limits();
}

// The backlog does not count against maxmemory.
void Engine::apply_limits() noexcept {
  const std::lock_guard guard(limits_lock_);
  const bool follows = backlog_.follows();
  const std::uint64_t ring_bytes = std::uint64_t{backlog_.chunks()} * geometry().chunk_bytes();
  policy_ = follows ? Policy::NoEviction : limits_.policy;
  max_bytes_ = follows || limits_.max_bytes == 0 ? 0 : limits_.max_bytes + ring_bytes;
  const auto share =
      static_cast<ChunkId>(std::uint64_t{allocator_.usable()} * limits_.headroom_percent / 100);
  const ChunkId lacking = wanted_ring_chunks_ - std::min(wanted_ring_chunks_, backlog_.chunks());
  allocator_.set_limit(max_bytes_, wanted_ring_chunks_ != 0 && !follows ? share + lacking : 0);
}

bool Engine::over_limit() const {
  if (allocator_.limit() == 0) return true;
  return allocator_.over_limit() && policy_ == Policy::NoEviction && max_bytes_ != 0U &&
         bytes_in_use() > max_bytes_;
}

Stats Engine::stats() const {
  Stats stats;
  stats.pool_size = pool_.size();
  stats.pool_used = bytes_in_use();
  stats.quarantined_bytes = pool_.quarantined_bytes();
  stats.dram_used = hot_.bytes();
  stats.pending_frees = hot_.pending_frees();
  stats.index_bytes = ghosts_.bytes() + probation_.size() * sizeof(KeyRef);
  stats.corrupt_records = damaged_.load();
  stats.all_in_memory = !pool_.paging().may_miss();
  stats.disk_reads = disk_reads_.load();
  stats.disk_read_bytes = disk_read_bytes_.load();
  stats.disk_read_errors = disk_read_errors_.load();
  databases_.add_to(stats);
  parts_.add_to(stats);
  sessions_.add_to(stats);
  return stats;
}

void Engine::log(Severity severity, std::string_view message) const {
  if (log_) log_(severity, message);
}

void Engine::report_read_error(PageRange range) noexcept {
  pool_.paging().note_read_error(pool_.medium(), range);
  if (disk_read_errors_.fetch_add(1) >= kDamageLogged) return;
  best_effort([&] {
    log(Severity::Warning, fmt::format("the disk cannot read {} bytes of the pool at offset {}; "
                                       "keys there are dropped as they are used",
                                       range.bytes, range.at));
  });
}

void Engine::report_damage(std::string_view what) {
  pool_.count_loss();
  const std::uint64_t count = damaged_.fetch_add(1) + 1;
  if (count > kDamageLogged && !std::has_single_bit(count)) return;
  best_effort(
      [&] { log(Severity::Warning, fmt::format("pool damage ({} so far): {}", count, what)); });
}

}  // namespace dewar::storage
