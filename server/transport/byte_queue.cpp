#include "server/transport/byte_queue.h"

#include <algorithm>

#include "storage/base/no_fail.h"

namespace dewar::server {

void ByteQueue::take(proto::Buffer& from, std::size_t skip) {
  // A smaller one is quicker to copy than for `from` to grow again.
  constexpr std::size_t kLeastSwappedBytes = std::size_t{32} << 10;
  if (empty() && from.size() >= skip + std::max(from.capacity() / 2, kLeastSwappedBytes)) {
    bytes_.swap(from);
    head_ = skip;
  } else {
    bytes_.append(from.view().substr(skip));
  }
  from.clear();
}

void ByteQueue::consume(std::size_t count) noexcept {
  head_ += count;
  // The rest is moved only when it is no larger than what was consumed, so the cost is linear.
  if (head_ < size()) return;
  if (size() == 0) {
    bytes_.release();
  } else {
    proto::Buffer smaller;
    const bool copied = best_effort([&] { smaller.append(view()); });
    copied ? bytes_.swap(smaller) : bytes_.drop_front(head_);
  }
  head_ = 0;
}

}  // namespace dewar::server
