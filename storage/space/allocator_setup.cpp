// How the allocator comes by its sessions, and by its chunks in recovery and when the pool grows.
#include "storage/space/allocator.h"

namespace dewar::storage {

std::vector<std::uint64_t> all_free(std::uint32_t slots) {
  std::vector<std::uint64_t> bits((slots + 63) / 64, ~std::uint64_t{0});
  if (slots % 64 != 0) bits.back() = low_bits(slots % 64);
  return bits;
}

void Allocator::attach(SlotCache& cache) {
  const std::lock_guard guard(caches_lock_);
  caches_.push_back(&cache);
}

void Allocator::detach(SlotCache& cache, Persister& out) {
  Emptied emptied;
  {
    const std::lock_guard guard(caches_lock_);
    drain(cache, emptied);
    std::erase(caches_, &cache);
  }
  release(emptied, out);
}

void Allocator::restore_slots(ChunkId chunk, Heap& heap, std::vector<std::uint64_t> free_bits) {
  const SizeClass& shape = map_.size_class(map_.class_of(chunk));
  install(chunk, heap, std::move(free_bits), make_owners(heap, shape));
  taken_bytes_ += std::uint64_t{shape.slots - chunks_[chunk].free_slots} * shape.slot_bytes;
}

void Allocator::restore_run(ChunkId chunk, Heap& heap) {
  chunks_[chunk].heap = &heap;
  taken_bytes_ += map_.capacity(geometry_.slot(chunk, 0));
}

void Allocator::finish_restoring() {
  for (ChunkId id = 0; id < geometry_.chunks();) {
    const ChunkId count = map_.class_of(id) == kRunClass ? map_.run_chunks(id) : 1;
    if (id != geometry_.table_of(id) && !pool_.quarantined()[id]) {
      usable_ += count;
      chunks_[id].heap != nullptr ? used_ += count : free_chunks_.mark(id, 1, true);
    }
    id += count;
  }
}

void Allocator::prepare_to_grow(ChunkId chunks) {
  const std::lock_guard guard(lock_);
  chunks_.resize(std::max<std::size_t>(chunks, chunks_.size()));
  free_chunks_ = free_chunks_.extended(chunks);
}

void Allocator::grow() noexcept {
  const std::lock_guard guard(lock_);
  ChunkId first = std::exchange(geometry_, map_.geometry()).chunks();
  for (ChunkId id = first; id <= geometry_.chunks(); ++id) {
    if (id < geometry_.chunks() && id != geometry_.table_of(id) && !pool_.quarantined()[id])
      continue;
    if (id != first) free_chunks_.mark(first, id - first, true);
    usable_ += id - first;
    first = id + 1;
  }
}

}  // namespace dewar::storage
