#include "server/transport/byte_queue.h"

#include <algorithm>
#include <thread>

#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

// The kernel takes a millisecond to free this much, and the worker's other clients would wait.
constexpr std::size_t kMostFreedAtOnce = std::size_t{8} << 20;
constexpr std::size_t kLeastFreedElsewhere = 4 * kMostFreedAtOnce;

// The thread frees it in steps too, because meanwhile no other thread can map or unmap memory.
void discard(proto::Buffer bytes) noexcept {
  if (bytes.capacity() < kLeastFreedElsewhere) return;
  try {
    std::thread([dying = std::move(bytes)]() mutable {
      while (dying.capacity() > kMostFreedAtOnce && dying.shed(kMostFreedAtOnce))
        std::this_thread::yield();
    }).detach();
  } catch (const std::exception&) {
    // It has been freed here after all.
  }
}

}  // namespace

ByteQueue::~ByteQueue() { discard(std::move(bytes_)); }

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
    discard(std::move(bytes_));
  } else {
    proto::Buffer smaller;
    const bool copied = best_effort([&] { smaller.append(view()); });
    copied ? bytes_.swap(smaller) : bytes_.drop_front(head_);
    discard(std::move(smaller));
  }
  head_ = 0;
}

}  // namespace dewar::server
