#include "storage/parts/part_store.h"

#include "storage/base/no_fail.h"

namespace dewar::storage {
namespace {

constexpr std::uint32_t kPartBytes = 4096;
constexpr std::uint32_t kLeastPartBytes = 128;
constexpr std::size_t kFreedAtOnce = 32;
constexpr std::size_t kFreedInOneGo = 512;
constexpr std::size_t kMostSparseParts = std::size_t{1} << 22;

}  // namespace

PartStore::PartStore(Allocator& allocator, const SlotMap& map)
    : allocator_(allocator),
      map_(map),
      largest_class_(map.class_for(std::min(kPartBytes, map.piece_bytes()))),
      part_bytes_(map.size_class(largest_class_).slot_bytes),
      least_bytes_(map.size_class(class_for(0)).slot_bytes) {
  allocator.open_heap(heap_, ChunkFormat::kPartsKeyspace);
}

// One at a time, since the destructors of a long list would overflow the stack.
PartStore::~PartStore() {
  while (garbage_) garbage_ = std::move(garbage_->next_garbage);
}

ClassId PartStore::class_for(std::uint32_t bytes) const {
  const ClassId least = map_.class_for(std::max(bytes, kLeastPartBytes));
  return static_cast<ClassId>(least + (largest_class_ - least) % 2);
}

PartPosition PartStore::position_of(SlotRef part) const {
  PartPosition at{static_cast<Block*>(allocator_.owner(part).load(std::memory_order_acquire)), 0};
  while (at && at->slot != part) ++at.offset;
  return at;
}

std::optional<Directory::Owner> PartStore::owner_of(SlotRef part) const {
  const std::lock_guard guard(lock_);
  const auto* block = static_cast<Block*>(allocator_.owner(part).load(std::memory_order_acquire));
  if (block == nullptr) return std::nullopt;
  return block->chain->directory().owner;
}

void PartStore::set_owner(Directory& directory, const Directory::Owner& owner) const {
  const std::lock_guard guard(lock_);
  directory.owner = owner;
}

void PartStore::dispose(std::unique_ptr<Block> block) const {
  const std::lock_guard guard(lock_);
  block.reset();
}

void PartStore::discard(std::shared_ptr<Directory> directory, SlotCache& cache,
                        Persister& out) noexcept {
  if (directory->bytes > kFreedAtOnce * part_bytes_) return discard_later(std::move(directory));
  set_owner(*directory, {});
  garbage_bytes_ += directory->bytes;
  std::array<SlotRef, kFreedAtOnce> slots;
  free_parts({slots.data(), take_parts(*directory, slots)}, cache, out);
  if (directory->bytes != 0) push_garbage(std::move(directory));
}

void PartStore::discard_later(std::shared_ptr<Directory> directory) noexcept {
  set_owner(*directory, {});
  garbage_bytes_ += directory->bytes;
  push_garbage(std::move(directory));
}

void PartStore::push_garbage(std::shared_ptr<Directory> directory) noexcept {
  const std::lock_guard guard(lock_);
  directory->next_garbage = std::move(garbage_);
  garbage_ = std::move(directory);
  garbage_collections_ += 1;
}

std::shared_ptr<Directory> PartStore::pop_garbage() noexcept {
  if (garbage_collections_ == 0U) return nullptr;
  const std::lock_guard guard(lock_);
  if (!garbage_) return nullptr;
  std::shared_ptr<Directory> directory = std::move(garbage_);
  garbage_ = std::move(directory->next_garbage);
  garbage_collections_ -= 1;
  return directory;
}

bool PartStore::free_garbage(SlotCache& cache, Persister& out) noexcept {
  std::array<SlotRef, kFreedInOneGo> slots;
  std::size_t taken = 0;
  while (taken < slots.size()) {
    std::shared_ptr<Directory> directory = pop_garbage();
    if (!directory) break;
    taken += take_parts(*directory, std::span(slots).subspan(taken));
    if (directory->bytes != 0) push_garbage(std::move(directory));
  }
  if (taken == 0) return false;
  count(PartEvent::BackgroundFree);
  free_parts({slots.data(), taken}, cache, out);
  return true;
}

std::size_t PartStore::take_parts(Directory& directory, std::span<SlotRef> slots) const noexcept {
  std::size_t taken = 0;
  for (Chain& chain : directory.chains) {
    for (PartPosition at = chain.last(); at && taken < slots.size(); at = chain.last()) {
      const SlotRef part = slots[taken++] = at->slot;
      chain.erase(at);
      link(part, nullptr);
      if (at.offset == 0) dispose(chain.merge(at.block));
      directory.bytes -= map_.capacity(part);
    }
  }
  return taken;
}

// No head leads to these parts, so their words need not change. They count as garbage until their
// room can be taken.
void PartStore::free_parts(std::span<const SlotRef> slots, SlotCache& cache,
                           Persister& out) noexcept {
  std::uint64_t bytes = 0;
  for (const SlotRef part : slots) bytes += map_.capacity(part);
  allocator_.give_all(cache, out, slots, heap_);
  count_parts(-static_cast<std::int64_t>(slots.size()));
  garbage_bytes_ -= bytes;
}

bool PartStore::push_sparse(SlotRef part) noexcept {
  const std::lock_guard guard(lock_);
  if (sparse_.size() >= kMostSparseParts || !best_effort([&] { sparse_.push_back(part); }))
    return false;
  sparse_count_ = sparse_.size();
  return true;
}

SlotRef PartStore::pop_sparse() {
  const std::lock_guard guard(lock_);
  if (sparse_.empty()) return SlotRef::None;
  const SlotRef part = sparse_.front();
  sparse_.pop_front();
  sparse_count_ = sparse_.size();
  return part;
}

void PartStore::add_to(Stats& stats) const {
  // Each part has a PartRef in a block that is about three quarters full, and a link to that block.
  stats.index_bytes +=
      std::max<std::int64_t>(parts_.load(), 0) * (sizeof(PartRef) * 4 / 3 + sizeof(void*));
  stats.pending_frees += garbage_collections_;
  std::copy(events_.begin(), events_.end(), stats.part_events.begin());
}

}  // namespace dewar::storage
