#include "storage/space/slot_holds.h"

#include <cstring>

namespace dewar::storage {

void SlotHolds::hold(std::span<const SlotRef> slots) {
  const std::lock_guard guard(lock_);
  any_ = true;
  ChunkId id = 0;
  Chunk* chunk = nullptr;
  for (const SlotRef slot : slots) {
    if (chunk == nullptr || geometry_.chunk_of(slot) != id)
      chunk = &chunks_[id = geometry_.chunk_of(slot)];
    const std::uint32_t index = geometry_.index_of(slot);
    if (index >= chunk->slots.size()) chunk->slots.resize(round_up(index + 1, 64));
    chunk->slots[index] = Hold::Held;
    ++chunk->held;
  }
}

SlotHolds::Hold* SlotHolds::find(SlotRef slot) {
  const auto chunk = chunks_.find(geometry_.chunk_of(slot));
  const std::uint32_t index = geometry_.index_of(slot);
  if (chunk == chunks_.end() || index >= chunk->second.slots.size()) return nullptr;
  Hold& hold = chunk->second.slots[index];
  return hold != Hold::None ? &hold : nullptr;
}

void SlotHolds::release(std::span<const SlotRef> slots, Visitor<void(SlotRef)> give) noexcept {
  for (const SlotRef slot : slots) {
    std::unique_lock guard(lock_);
    Hold* const hold = find(slot);
    if (hold == nullptr) continue;
    const bool freed = std::exchange(*hold, Hold::None) == Hold::Freed;
    fronts_.erase(slot);
    const auto chunk = chunks_.find(geometry_.chunk_of(slot));
    if (--chunk->second.held == 0) chunks_.erase(chunk);
    if (chunks_.empty()) any_ = false;
    if (!freed) continue;
    deferred_ -= 1;
    guard.unlock();
    give(slot);
  }
}

bool SlotHolds::defer_freeing(SlotRef slot) noexcept {
  const std::lock_guard guard(lock_);
  Hold* const hold = find(slot);
  if (hold == nullptr) return false;
  *hold = Hold::Freed;
  deferred_ += 1;
  return true;
}

void SlotHolds::save_front(SlotRef part, const char* bytes) {
  const std::lock_guard guard(lock_);
  if (find(part) == nullptr) return;
  if (const auto [front, added] = fronts_.try_emplace(part); added)
    std::memcpy(front->second.data(), bytes, sizeof(Front));
}

void SlotHolds::read_front(SlotRef part, Visitor<void(const char*)> read) {
  const std::lock_guard guard(lock_);
  const auto front = fronts_.find(part);
  read(front != fronts_.end() ? front->second.data() : nullptr);
}

void SlotHolds::lose(ChunkId chunk) noexcept {
  const std::lock_guard guard(lock_);
  const auto found = chunks_.find(chunk);
  if (found == chunks_.end()) return;
  deferred_ -= std::count(found->second.slots.begin(), found->second.slots.end(), Hold::Freed);
  chunks_.erase(found);
  if (chunks_.empty()) any_ = false;
  lost_ = true;
}

}  // namespace dewar::storage
