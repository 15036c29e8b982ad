// For each chunk, a time before which none of its keys expires. That is enough to find expired
// keys without spending a byte of DRAM on any one of them.
#pragma once

#include <atomic>
#include <limits>
#include <vector>

#include "storage/pool/layout.h"

namespace dewar::storage {

class Deadlines {
 public:
  static constexpr Millis kNone = std::numeric_limits<Millis>::max();
  static constexpr Millis kUnknown = 0;

  explicit Deadlines(ChunkId chunks) { grow(chunks); }

  // Nobody else may use it meanwhile.
  void grow(ChunkId chunks) {
    std::vector<std::atomic<Millis>> longer(std::max<std::size_t>(chunks, earliest_.size()));
    for (std::size_t id = 0; id < longer.size(); ++id)
      longer[id].store(id < earliest_.size() ? earliest_[id].load() : kNone,
                       std::memory_order_relaxed);
    earliest_.swap(longer);
  }

  // Call this after storing the key's words and a full fence. A concurrent sweep then either sees
  // the words or leaves this deadline in place.
  void note(ChunkId chunk, Millis deadline) {
    deadline = std::min(deadline, kNone - 1);
    lower(earliest_[chunk], deadline);
    lower(floor_, deadline);
  }

  // A sweep calls this first, and notes again what it leaves. It returns the time that it had.
  Millis forget(ChunkId chunk) { return earliest_[chunk].exchange(kNone); }

  [[nodiscard]] bool any_may_be_due(Millis horizon) const { return floor_.load() <= horizon; }

  [[nodiscard]] bool may_be_due(ChunkId chunk, Millis horizon) const {
    return earliest_[chunk].load() <= std::min(horizon, kNone - 1);
  }

  // The first chunk in the range that may have any deadline, or the range's end.
  [[nodiscard]] ChunkId first_with_any(ChunkId from, ChunkId end) const {
    while (from < end && earliest_[from].load(std::memory_order_relaxed) == kNone) ++from;
    return from;
  }

  // The next chunk, in rotation, that may have a deadline at or before `horizon`; or 0.
  ChunkId next_due(Millis horizon) {
    if (floor_.load() > horizon) return 0;
    std::size_t at = cursor_.load(std::memory_order_relaxed);
    for (std::size_t step = 0; step < earliest_.size(); ++step) {
      at = at + 1 < earliest_.size() ? at + 1 : 0;
      if (earliest_[at].load() > horizon) continue;
      cursor_.store(at, std::memory_order_relaxed);
      return static_cast<ChunkId>(at);
    }
    floor_.store(kNone);
    lower(floor_, soonest());
    return 0;
  }

  [[nodiscard]] Millis soonest() const {
    Millis result = kNone;
    for (const std::atomic<Millis>& deadline : earliest_)
      result = std::min(result, deadline.load());
    return result;
  }

 private:
  static void lower(std::atomic<Millis>& bound, Millis value) {
    for (Millis seen = bound.load(); value < seen && !bound.compare_exchange_weak(seen, value);) {
    }
  }

  std::vector<std::atomic<Millis>> earliest_;
  std::atomic<Millis> floor_{kNone};
  std::atomic<std::size_t> cursor_{0};
};

}  // namespace dewar::storage
