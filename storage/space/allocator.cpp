#include "storage/space/allocator.h"

#include "storage/base/no_fail.h"

namespace dewar::storage {
namespace {

constexpr std::uint32_t kMaxBatchSlots = 64;
constexpr ChunkId kReserveShare = 128;
constexpr unsigned kEvacuationCandidates = 64;
constexpr std::uint32_t kScatteredShare = 4;
constexpr ChunkId kScatteredChunks = 8;
constexpr std::uint32_t kLargestLeavingSlot = 512;

}  // namespace

Allocator::Allocator(Pool& pool, SlotMap& map)
    : pool_(pool),
      map_(map),
      geometry_(map.geometry()),
      // A slot that was just freed is still in the cache, so it is the best one to reuse. But a
      // sync costs by the page, and then it is better to fill slots in address order.
      reuse_at_once_(pool.durability() == Durability::Ordered ||
                     pool.durability() == Durability::Flush),
      chunks_(geometry_.chunks()),
      free_chunks_(geometry_.chunks()) {
  for (std::size_t id = 0; id < map.class_count_with_wide(); ++id) {
    batch_slots_.push_back(
        std::clamp(map.size_class(static_cast<ClassId>(id)).slots / 4, 1U, kMaxBatchSlots));
  }
}

void Allocator::open_heap(Heap& heap, KeyspaceId keyspace) {
  heap.keyspace = keyspace;
  heap.bins.resize(map_.class_count_with_wide());
  const std::lock_guard guard(lock_);
  reserve_more(heaps_);
  heap.number =
      static_cast<std::uint32_t>(std::find(heaps_.begin(), heaps_.end(), nullptr) - heaps_.begin());
  if (heap.number == heaps_.size()) heaps_.emplace_back();
  heaps_[heap.number] = &heap;
  heap.first_free_list = static_cast<std::uint32_t>(heap.number * map_.class_count_with_wide());
}

void Allocator::close_heap(Heap& heap, Persister& out) {
  drain(out);
  Emptied emptied;
  {
    const std::lock_guard guard(lock_);
    for (ChunkId id = 0; id < geometry_.chunks(); ++id) {
      const Chunk& chunk = chunks_[id];
      if (chunk.heap != &heap) continue;
      if (holds_.any()) holds_.lose(id);
      const std::uint64_t capacity = map_.capacity(geometry_.slot(id, 0));
      const bool run = map_.class_of(id) == kRunClass;
      taken_bytes_ -=
          run ? capacity : capacity * (map_.size_class(map_.class_of(id)).slots - chunk.free_slots);
      retire(id, emptied);
    }
    heaps_[heap.number] = nullptr;
  }
  release(emptied, out);
}

void Allocator::prepare_free_list(SlotCache& cache, const Heap& heap, ClassId size_class) const {
  if (heap.first_free_list >= cache.free_lists_.size())
    cache.free_lists_.resize(heap.first_free_list + map_.class_count_with_wide());
  reserve_more(cache.in_use_);
  cache.free_lists_[heap.first_free_list + size_class].reserve(2 * batch_slots_[size_class] + 1);
  cache.in_use_.push_back(heap.first_free_list + size_class);
}

// An older release would take a later database's chunks for free ones. If the bit cannot be synced,
// the pool has failed, and nothing more is acknowledged.
void Allocator::before_adding_to(const Heap& heap) {
  if (is_implied(heap.keyspace)) static_cast<void>(pool_.use_features(kFeatureMoreDatabases));
}

SlotRef Allocator::take(SlotCache& cache, Persister& out, Heap& heap, ClassId size_class,
                        Reserve reserve) {
  if (over_limit() && reserve == Reserve::Keep) return SlotRef::None;
  const std::uint32_t slot_bytes = map_.size_class(size_class).slot_bytes;
  do {
    const std::lock_guard guard(cache.lock_);
    if (!has_free_list(cache, heap, size_class)) prepare_free_list(cache, heap, size_class);
    SlotCache::FreeList& free_list = cache.free_lists_[heap.first_free_list + size_class];
    if (free_list.empty() && refill(free_list, heap, size_class))
      cache.bytes_ += free_list.size() * slot_bytes;
    if (cache.pages_.active() && !next_is_ready(cache, free_list)) [[unlikely]] {
      return SlotRef::None;
    }
    if (!free_list.empty()) {
      const SlotRef slot = free_list.back();
      free_list.pop_back();
      cache.bytes_ -= slot_bytes;
      return slot;
    }
  } while (add_chunk(cache.pages_, out, heap, size_class, reserve));
  return SlotRef::None;
}

// Storing to part of a page reads it first. A slot that cannot be read is never handed out again.
bool Allocator::next_is_ready(SlotCache& cache, SlotCache::FreeList& free_list) {
  while (!free_list.empty() && !is_ready(cache.pages_, map_.locate(free_list.back()), true)) {
    if (cache.pages_.missed()) {
      for (const SlotRef later : std::span(free_list).first(free_list.size() - 1))
        cache.pages_.want(map_.offset(later), map_.capacity(later));
      return false;
    }
    cache.bytes_ -= map_.capacity(free_list.back());
    free_list.pop_back();
  }
  return true;
}

bool Allocator::refill(SlotCache::FreeList& free_list, Heap& heap, ClassId size_class) {
  const std::lock_guard guard(lock_);
  if (!reuse_at_once_ && scattered(heap, size_class)) return false;
  while (free_list.size() < batch_slots_[size_class] && heap.bins[size_class].first != 0) {
    free_list.push_back(pop(heap, size_class));
  }
  std::reverse(free_list.begin(), free_list.end());  // so that a chunk fills in order
  return !free_list.empty();
}

SlotRef Allocator::take_spare(Heap& heap, ClassId size_class) {
  const std::lock_guard guard(lock_);
  return heap.bins[size_class].first != 0 ? pop(heap, size_class) : SlotRef::None;
}

void Allocator::give_spare(Persister& out, SlotRef slot) noexcept {
  Emptied emptied;
  {
    const std::lock_guard guard(lock_);
    push(slot, emptied);
  }
  release(emptied, out);
}

// The chunk's word area may hold bytes of old values. It is durably zeroed before the table entry
// is stored, or recovery could read those bytes as commit words.
bool Allocator::add_chunk(PageWatch& pages, Persister& out, Heap& heap, ClassId size_class,
                          Reserve reserve) {
  if (room(reserve) == 0) return false;
  before_adding_to(heap);
  const SizeClass& shape = map_.size_class(size_class);
  std::vector<std::uint64_t> bits = all_free(shape.slots);
  Owners owners = make_owners(heap, shape);
  ChunkId id = 0;
  ChunkId next = 0;
  {
    const std::lock_guard guard(lock_);
    id = free_chunks_.find(1).value_or(0);
    if (id == 0 || room(reserve) == 0) return false;
    claim(id, 1);
    next = free_chunks_.find(1).value_or(0);
  }
  if (!pages.ready(geometry_.chunk(id), geometry_.chunk_bytes())) {
    if (!pages.missed())
      return add_chunk(pages, out, heap, size_class, reserve);  // it stays claimed
    const std::lock_guard guard(lock_);
    unclaim(id, 1);
    return false;
  }
  for (const ChunkId chunk : {id, next}) {
    if (chunk != 0) pool_.medium().read_ahead(geometry_.chunk(chunk), geometry_.chunk_bytes());
  }
  out.zero(geometry_.chunk(id), shape.first_slot);
  out.barrier(Barrier::ChunkZero);
  const Offset entry = geometry_.format_word(id);
  const auto kind = shape.wide() ? ChunkFormat::Kind::WideSlots : ChunkFormat::Kind::Slots;
  out.store(entry, ChunkFormat{kind, shape.slot_bytes, heap.keyspace}.encode(entry));
  out.barrier(Barrier::ChunkPublish);

  const std::lock_guard guard(lock_);
  map_.set_class(id, size_class);
  install(id, heap, std::move(bits), std::move(owners));
  if (!reuse_at_once_) list_first(id);
  return true;
}

void Allocator::give(SlotCache& cache, Persister& out, SlotRef slot, const Heap* heap) noexcept {
  if (holds_.any() && holds_.defer_freeing(slot)) [[unlikely]] {
    return;
  }
  const ChunkId id = geometry_.chunk_of(slot);
  const ClassId size_class = map_.class_of(id);
  if (size_class == kRunClass) return give_run(slot);
  Emptied emptied;
  bool cached = false;
  if (reuse_at_once_) {
    const Heap& owner = heap != nullptr ? *heap : *chunks_[id].heap;
    const std::lock_guard guard(cache.lock_);
    cached = has_free_list(cache, owner, size_class) ||
             best_effort([&] { prepare_free_list(cache, owner, size_class); });
    if (cached) {
      SlotCache::FreeList& free_list = cache.free_lists_[owner.first_free_list + size_class];
      free_list.push_back(slot);
      cache.bytes_ += map_.size_class(size_class).slot_bytes;
      if (free_list.size() > 2 * std::size_t{batch_slots_[size_class]})
        flush(cache, free_list, batch_slots_[size_class], emptied);
    }
  } else if (const std::uint32_t bytes = map_.size_class(size_class).slot_bytes;
             heap != nullptr && bytes <= kLargestLeavingSlot && !nearly_full()) {
    const std::lock_guard guard(cache.lock_);
    cached = true;
    cache.leaving_[cache.leaving_count_++] = slot;
    cache.bytes_ += bytes;
    if (cache.leaving_count_ == cache.leaving_.size()) flush_leaving(cache, emptied);
  }
  if (!cached) {
    const std::lock_guard guard(lock_);
    push(slot, emptied);
  }
  if (emptied.first != 0) release(emptied, out);
}

void Allocator::give_all(SlotCache& cache, Persister& out, std::span<const SlotRef> slots,
                         const Heap& heap) noexcept {
  if (reuse_at_once_) {
    for (const SlotRef slot : slots) give(cache, out, slot, &heap);
    return;
  }
  Emptied emptied;
  for (const SlotRef slot : slots) {
    const std::lock_guard guard(lock_);
    push(slot, emptied);
  }
  release(emptied, out);
}

// Returns the oldest slots to their chunks, so that no slot stays on a free list for ever and keeps
// its chunk from emptying.
void Allocator::flush(SlotCache& cache, SlotCache::FreeList& free_list, std::size_t keep,
                      Emptied& emptied) {
  const auto going = static_cast<std::ptrdiff_t>(free_list.size() - keep);
  cache.bytes_ -= going * map_.capacity(free_list.front());
  const std::lock_guard guard(lock_);
  std::for_each(free_list.begin(), free_list.begin() + going,
                [&](SlotRef slot) { push(slot, emptied); });
  free_list.erase(free_list.begin(), free_list.begin() + going);
}

void Allocator::flush_leaving(SlotCache& cache, Emptied& emptied) {
  const auto slots = std::span(cache.leaving_).first(std::exchange(cache.leaving_count_, 0));
  for (const SlotRef slot : slots)
    prefetch_lines(&chunks_[geometry_.chunk_of(slot)], sizeof(Chunk));
  const std::lock_guard guard(lock_);
  for (const SlotRef slot : slots)
    prefetch_line(&chunks_[geometry_.chunk_of(slot)].free_bits[geometry_.index_of(slot) / 64]);
  for (const SlotRef slot : slots) {
    cache.bytes_ -= map_.capacity(slot);
    push(slot, emptied);
  }
}

bool Allocator::drain(SlotCache& cache, Emptied& emptied) {
  const std::lock_guard guard(cache.lock_);
  if (cache.bytes_ == 0U) return false;
  flush_leaving(cache, emptied);
  for (const std::uint32_t number : cache.in_use_) {
    SlotCache::FreeList& free_list = cache.free_lists_[number];
    if (!free_list.empty()) flush(cache, free_list, 0, emptied);
  }
  return true;
}

bool Allocator::drain(Persister& out) {
  Emptied emptied;
  bool any = false;
  {
    const std::lock_guard guard(caches_lock_);
    for (SlotCache* cache : caches_) any |= drain(*cache, emptied);
  }
  release(emptied, out);
  return any;
}

// The table durably marks a chunk as free before the chunk can be reused.
void Allocator::release(Emptied emptied, Persister& out) {
  if (emptied.first == 0) return;
  for (ChunkId id = emptied.first; id != 0; id = chunks_[id].next) {
    out.store(geometry_.format_word(id), 0);
    if (map_.class_of(id) == kRunClass) out.store(geometry_.run_word(id), 0);
  }
  out.barrier(Barrier::ChunkFree);
  const std::lock_guard guard(lock_);
  for (ChunkId id = emptied.first; id != 0; id = std::exchange(chunks_[id].next, 0)) {
    free_unless_lent(id);
  }
}

Heap* Allocator::pin(ChunkId chunk) {
  if (map_.class_of(chunk) >= kRunClass) return nullptr;
  const std::lock_guard guard(lock_);
  if (map_.class_of(chunk) >= kRunClass || chunks_[chunk].heap == nullptr) return nullptr;
  ++chunks_[chunk].pins;
  return chunks_[chunk].heap;
}

bool Allocator::unpin(ChunkId chunk, Persister& out) {
  Emptied emptied;
  {
    const std::lock_guard guard(lock_);
    if (--chunks_[chunk].pins > 0) return false;
    chunks_[chunk].evacuating = false;
    list(chunk);
    retire_if_empty(chunk, emptied);
  }
  release(emptied, out);
  return emptied.first != 0;
}

ChunkId Allocator::pin_to_evacuate(std::span<const ChunkId> except) {
  const std::lock_guard guard(lock_);
  ChunkId best = 0;
  std::uint64_t best_free_bytes = 0;
  for (const Heap* heap : heaps_) {
    for (std::size_t size_class = 0; heap != nullptr && size_class < heap->bins.size();
         ++size_class) {
      const SizeClass& shape = map_.size_class(static_cast<ClassId>(size_class));
      if (heap->bins[size_class].free_slots < shape.slots) continue;
      ChunkId id = heap->bins[size_class].last;
      for (unsigned seen = 0; id != 0 && seen < kEvacuationCandidates;
           ++seen, id = chunks_[id].previous) {
        const std::uint64_t free_bytes = std::uint64_t{chunks_[id].free_slots} * shape.slot_bytes;
        if (free_bytes <= best_free_bytes ||
            std::find(except.begin(), except.end(), id) != except.end())
          continue;
        best = id;
        best_free_bytes = free_bytes;
      }
    }
  }
  if (best == 0) return 0;
  unlist(best);
  chunks_[best].evacuating = true;
  ++chunks_[best].pins;
  return best;
}

ChunkId Allocator::reserved_chunks() const {
  return std::min(usable(), std::max<ChunkId>(2, usable_ / kReserveShare));
}

void Allocator::set_limit(std::uint64_t bytes, ChunkId headroom) {
  const std::lock_guard guard(lock_);
  const ChunkId all = usable_ - reserved_chunks();
  const std::uint64_t wanted = bytes == 0 ? usable() : bytes / geometry_.chunk_bytes();
  const auto most = static_cast<ChunkId>(std::min<std::uint64_t>(wanted, all));
  goal_ = std::min(most, all - std::min(all, headroom));
  limit_ = std::clamp<ChunkId>(used(), goal_, most);
  publish_levels();
}

bool Allocator::approach_goal() {
  if (above_goal() == 0) return false;
  const std::lock_guard guard(lock_);
  limit_ = std::clamp<ChunkId>(used(), goal_, limit());
  publish_levels();
  return above_goal() != 0;
}

std::uint64_t Allocator::bytes_in_use() const {
  const std::lock_guard guard(caches_lock_);
  std::uint64_t cached = 0;
  for (const SlotCache* cache : caches_) cached += cache->bytes_;
  const std::uint64_t taken = taken_bytes_;
  return taken - std::min(taken, cached);
}

// Whether to take a new chunk although there are free slots, because those are so far apart that
// each write would dirty a page of its own. Meanwhile more slots become free in the old chunks.
bool Allocator::scattered(const Heap& heap, ClassId size_class) const {
  const Heap::Bin& bin = heap.bins[size_class];
  // With everysec, a page that is stored to is copied as well as written.
  const std::uint64_t few = map_.size_class(size_class).slots / kScatteredShare *
                            (pool_.durability() == Durability::Deferred ? 3 : 1);
  return bin.chunks >= kScatteredChunks && bin.free_slots < bin.chunks * few &&
         chunks_[bin.first].free_slots < few && used() < limit() - limit() / 4;
}

SlotRef Allocator::pop(Heap& heap, ClassId size_class) {
  const ChunkId id = heap.bins[size_class].first;
  Chunk& chunk = chunks_[id];
  while (chunk.free_bits[chunk.search_from] == 0) ++chunk.search_from;
  std::uint64_t& bits = chunk.free_bits[chunk.search_from];
  const std::uint32_t index = chunk.search_from * 64 + std::countr_zero(bits);
  bits &= bits - 1;
  count_free(id, -1);
  if (--chunk.free_slots == 0) unlist(id);
  taken_bytes_ += map_.size_class(size_class).slot_bytes;
  return geometry_.slot(id, index);
}

void Allocator::push(SlotRef slot, Emptied& emptied) {
  const ChunkId id = geometry_.chunk_of(slot);
  const std::uint32_t index = geometry_.index_of(slot);
  Chunk& chunk = chunks_[id];
  chunk.free_bits[index / 64] |= std::uint64_t{1} << index % 64;
  chunk.search_from = std::min(chunk.search_from, index / 64);
  ++chunk.free_slots;
  chunk.listed ? count_free(id, 1) : list(id);
  taken_bytes_ -= map_.capacity(slot);
  retire_if_empty(id, emptied);
}

Allocator::Owners Allocator::make_owners(const Heap& heap, const SizeClass& shape) {
  return heap.holds_parts() ? std::make_unique<std::atomic<void*>[]>(shape.slots) : nullptr;
}

void Allocator::install(ChunkId id, Heap& heap, std::vector<std::uint64_t> free_bits,
                        Owners owners) {
  Chunk& chunk = chunks_[id];
  chunk.owners = std::move(owners);
  chunk.heap = &heap;
  chunk.free_bits = std::move(free_bits);
  for (const std::uint64_t bits : chunk.free_bits) chunk.free_slots += std::popcount(bits);
  list(id);
}

void Allocator::retire_if_empty(ChunkId id, Emptied& emptied) {
  if (chunks_[id].pins > 0 || chunks_[id].free_slots < map_.size_class(map_.class_of(id)).slots)
    return;
  retire(id, emptied);
}

void Allocator::retire(ChunkId id, Emptied& emptied) {
  unlist(id);
  chunks_[id] = {.loans = chunks_[id].loans};
  chunks_[id].next = std::exchange(emptied.first, id);
}

void Allocator::list(ChunkId id) {
  Chunk& chunk = chunks_[id];
  if (chunk.listed || chunk.evacuating || chunk.free_slots == 0) return;
  Heap::Bin& bin = chunk.heap->bins[map_.class_of(id)];
  chunk.listed = true;
  chunk.previous = bin.last;
  chunk.next = 0;
  (bin.last != 0 ? chunks_[bin.last].next : bin.first) = id;
  bin.last = id;
  ++bin.chunks;
  count_free(id, chunk.free_slots);
}

// Moves a chunk from the end of its bin's list to the front.
void Allocator::list_first(ChunkId id) {
  Chunk& chunk = chunks_[id];
  Heap::Bin& bin = chunk.heap->bins[map_.class_of(id)];
  if (bin.first == id) return;
  bin.last = std::exchange(chunk.previous, 0);
  chunks_[bin.last].next = 0;
  chunk.next = std::exchange(bin.first, id);
  chunks_[chunk.next].previous = id;
}

void Allocator::unlist(ChunkId id) {
  Chunk& chunk = chunks_[id];
  if (!chunk.listed) return;
  Heap::Bin& bin = chunk.heap->bins[map_.class_of(id)];
  chunk.listed = false;
  (chunk.previous != 0 ? chunks_[chunk.previous].next : bin.first) = chunk.next;
  (chunk.next != 0 ? chunks_[chunk.next].previous : bin.last) = chunk.previous;
  --bin.chunks;
  count_free(id, -std::int64_t{chunk.free_slots});
}

void Allocator::count_free(ChunkId id, std::int64_t slots) {
  const ClassId size_class = map_.class_of(id);
  std::uint64_t& free_slots = chunks_[id].heap->bins[size_class].free_slots;
  const std::uint32_t whole_chunk = map_.size_class(size_class).slots;
  if (free_slots >= whole_chunk) roomy_bins_ -= 1;
  free_slots += slots;
  if (free_slots >= whole_chunk) roomy_bins_ += 1;
}

void Allocator::claim(ChunkId first, ChunkId count) {
  free_chunks_.mark(first, count, false);
  used_ += count;
  publish_levels();
}

void Allocator::unclaim(ChunkId first, ChunkId count) {
  free_chunks_.mark(first, count, true);
  used_ -= count;
  publish_levels();
}

// Every write reads these, so they are stored only when they change.
void Allocator::publish_levels() {
  const bool over = used() > limit();
  const bool nearly = used() >= limit() - limit() / 10;
  if (over != over_limit()) over_limit_ = over;
  if (nearly != nearly_full()) nearly_full_ = nearly;
}

}  // namespace dewar::storage
