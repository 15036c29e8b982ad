// Lanes are small redo logs in the pool, which make several word changes atomic.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "storage/base/locks.h"
#include "storage/pool/persister.h"

namespace dewar::storage {

class Lanes {
 public:
  explicit Lanes(const Geometry& geometry) : geometry_(geometry), locks_(geometry.lanes()) {}

  // Free chunks that a list needs beyond the lane itself.
  [[nodiscard]] std::size_t overflow_chunks(std::size_t changes, std::size_t zeros) const;

  // Waits for a free lane. The search starts from the session id, so that sessions seldom collide.
  [[nodiscard]] std::uint32_t acquire(unsigned session_id);
  void release(std::uint32_t lane) { locks_[lane].lock.unlock(); }

  // Writes the list, and returns the word that commits it. `scratch` must have the capacity
  // for two words a change.
  Word write(Persister& out, std::uint32_t lane, std::span<const WordChange> changes,
             std::span<const ChunkId> overflow, std::vector<Word>& scratch) const;

 private:
  struct alignas(kCacheLine) Lock {
    SpinLock lock;
  };
  Geometry geometry_;
  std::vector<Lock> locks_;
};

// What a lane whose commit word is not zero lists, less any change to a quarantined chunk. Nothing
// if it is damaged. Safe on any bytes.
std::optional<std::vector<WordChange>> read_lane(const char* base, const Geometry& geometry,
                                                 const std::vector<bool>& quarantined,
                                                 std::uint32_t lane);

}  // namespace dewar::storage
