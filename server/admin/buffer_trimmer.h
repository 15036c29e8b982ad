// Decides when to hand the memory of clients' freed buffers back to the kernel.
//
// malloc() keeps large blocks for reuse, which makes a stream of large values fast, and holds on to
// all that a burst has needed. So memory is handed back once clients have needed far less for a
// while, and never during steady load.
#pragma once

#include <algorithm>
#include <cstddef>

namespace dewar::server {

class BufferTrimmer {
 public:
  // Call it at a steady pace, with the most that clients have held since the last call.
  [[nodiscard]] bool is_due(std::size_t held) {
    peak_ = std::max(peak_, held);
    const bool low = held <= peak_ / 2 && peak_ - held >= kLeastBytes;
    low_calls_ = low ? low_calls_ + 1 : 0;
    if (low_calls_ < kCallsToWait) return false;
    peak_ = held;
    return true;
  }

 private:
  static constexpr std::size_t kLeastBytes = std::size_t{4} << 20;
  static constexpr unsigned kCallsToWait = 3;

  std::size_t peak_ = 0;  // since memory was last handed back
  unsigned low_calls_ = 0;
};

}  // namespace dewar::server
