// Whole chunks: runs, those that are set aside for values in transit, and lanes' overflow.
#include "storage/space/allocator.h"

namespace dewar::storage {

SlotRef Allocator::claim_run(ChunkId chunks, Reserve reserve) {
  const ChunkId count = std::min({chunks, room(reserve), free_chunks_.longest()});
  if (count == 0) return SlotRef::None;
  const ChunkId id = *free_chunks_.find(count);
  claim(id, count);
  map_.set_run(id, count);
  taken_bytes_ += std::uint64_t{count} * geometry_.chunk_bytes();
  return geometry_.slot(id, 0);
}

SlotRef Allocator::take_run(Heap& heap, ChunkId chunks, Reserve reserve) {
  before_adding_to(heap);
  const std::lock_guard guard(lock_);
  const SlotRef run = claim_run(chunks, reserve);
  if (run != SlotRef::None) chunks_[geometry_.chunk_of(run)].heap = &heap;
  return run;
}

void Allocator::give_run(SlotRef run) noexcept {
  const std::lock_guard guard(lock_);
  const ChunkId id = geometry_.chunk_of(run);
  taken_bytes_ -= map_.capacity(run);
  if (std::exchange(chunks_[id].heap, nullptr) == nullptr) staged_ -= map_.run_chunks(id);
  free_unless_lent(id);
}

void Allocator::free_unless_lent(ChunkId id) {
  chunks_[id].awaits_loans = chunks_[id].loans != 0;
  if (chunks_[id].awaits_loans) return;
  unclaim(id, map_.class_of(id) == kRunClass ? map_.run_chunks(id) : 1);
  map_.set_class(id, kNoClass);
}

SlotRef Allocator::stage_run(ChunkId chunks) {
  const std::lock_guard guard(lock_);
  const SlotRef run = claim_run(std::min(chunks, room_for_transit()), Reserve::Keep);
  if (run != SlotRef::None) staged_ += map_.run_chunks(geometry_.chunk_of(run));
  return run;
}

void Allocator::assign_run(SlotRef run, Heap& heap) noexcept {
  before_adding_to(heap);
  const std::lock_guard guard(lock_);
  chunks_[geometry_.chunk_of(run)].heap = &heap;
  staged_ -= map_.run_chunks(geometry_.chunk_of(run));
}

bool Allocator::lend_run(SlotRef run) noexcept {
  const std::lock_guard guard(lock_);
  const ChunkId id = geometry_.chunk_of(run);
  if (chunks_[id].loans == 0) {
    if (map_.run_chunks(id) > room_for_transit()) return false;
    lent_ += map_.run_chunks(id);
  }
  ++chunks_[id].loans;
  return true;
}

void Allocator::end_loan(SlotRef run) noexcept {
  const std::lock_guard guard(lock_);
  const ChunkId id = geometry_.chunk_of(run);
  if (--chunks_[id].loans != 0) return;
  lent_ -= map_.run_chunks(id);
  if (chunks_[id].awaits_loans) free_unless_lent(id);
}

ChunkId Allocator::chunks_in_use_at(ChunkId id) {
  const std::lock_guard guard(lock_);
  const ClassId size_class = map_.class_of(id);
  return size_class == kRunClass ? map_.run_chunks(id) : size_class == kNoClass ? 0 : 1;
}

ChunkId Allocator::borrow() {
  const std::lock_guard guard(lock_);
  const std::optional<ChunkId> id = free_chunks_.find(1);
  if (!id) return 0;
  free_chunks_.mark(*id, 1, false);
  return *id;
}

void Allocator::give_back(ChunkId chunk) {
  const std::lock_guard guard(lock_);
  free_chunks_.mark(chunk, 1, true);
}

}  // namespace dewar::storage
