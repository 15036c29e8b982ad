// Slots that a snapshot has yet to read. One that is freed meanwhile is not reused until it is
// released, so the snapshot reads it with no key locked. Safe from any thread.
#pragma once

#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "storage/base/locks.h"
#include "storage/base/visitor.h"
#include "storage/pool/layout.h"

namespace dewar::storage {

class SlotHolds {
 public:
  // A part's masks, which are all that a write changes of its old state, lie in its first bytes.
  using Front = std::array<char, 64>;

  explicit SlotHolds(const Geometry& geometry) : geometry_(geometry) {}

  [[nodiscard]] bool any() const { return any_; }
  // The caller has locked their key. If this throws, they must be released all the same.
  void hold(std::span<const SlotRef> slots);
  // Calls `give` for those that were freed while they were held.
  void release(std::span<const SlotRef> slots, Visitor<void(SlotRef)> give) noexcept;

  // False if the slot is not held, and may be reused.
  [[nodiscard]] bool defer_freeing(SlotRef slot) noexcept;
  // Whether any freed slot is waiting for its release.
  [[nodiscard]] bool withholds_room() const { return deferred_ != 0U; }

  // Call it before changing a part's mask.
  void save_front(SlotRef part, const char* bytes);
  // Calls `read` with the saved front, or with null while the part's own is unchanged.
  void read_front(SlotRef part, Visitor<void(const char* saved)> read);

  // The chunk's database has been flushed, and it is going to be reused, held or not.
  void lose(ChunkId chunk) noexcept;
  // Whether that has happened to a held slot since the last call.
  [[nodiscard]] bool take_loss() { return lost_.exchange(false); }

 private:
  enum class Hold : std::uint8_t { None, Held, Freed };
  struct Chunk {
    std::vector<Hold> slots;
    std::size_t held = 0;
  };

  [[nodiscard]] Hold* find(SlotRef slot);

  const Geometry geometry_;
  Relaxed<bool> any_;
  Relaxed<std::uint64_t> deferred_;
  std::atomic<bool> lost_{false};
  SpinLock lock_;  // guards the rest, and changes to the above
  std::unordered_map<ChunkId, Chunk> chunks_;
  std::unordered_map<SlotRef, Front> fronts_;
};

}  // namespace dewar::storage
