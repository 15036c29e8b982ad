// The shared half of eviction: the queue in which new keys wait to be read once, and the ghosts of
// those that were not. Keys join and leave the queue a few dozen at a time.
#pragma once

#include <sys/mman.h>

#include <deque>
#include <mutex>
#include <new>
#include <span>
#include <vector>

#include "storage/base/hashing.h"
#include "storage/base/locks.h"
#include "storage/pool/layout.h"

namespace dewar::storage {

// Identifies a key by its hash and its heap. That is enough to find its index entry, if it still
// has one.
class KeyRef {
 public:
  KeyRef(KeyHash hash, std::uint32_t heap)
      : bits_(raw(CommitWord::kept(hash)) | (heap & kHeapMask)) {}
  [[nodiscard]] KeyHash hash() const { return KeyHash{bits_ & ~kHeapMask}; }
  [[nodiscard]] bool in_heap(std::uint32_t heap) const { return ((bits_ ^ heap) & kHeapMask) == 0; }
  bool operator==(const KeyRef&) const = default;

 private:
  static constexpr std::uint64_t kHeapMask = low_bits(64 - CommitWord::kHashBits);
  std::uint64_t bits_;
};

class Probation {
 public:
  [[nodiscard]] std::uint64_t size() const { return size_; }

  void join(std::span<const KeyRef> refs) {
    const std::lock_guard guard(lock_);
    queue_.insert(queue_.end(), refs.begin(), refs.end());
    size_ = queue_.size();
  }

  // Moves the oldest `count` keys to `out`, with the very oldest at the back.
  void leave(std::size_t count, std::vector<KeyRef>& out) {
    const std::lock_guard guard(lock_);
    const auto end = queue_.begin() + static_cast<std::ptrdiff_t>(std::min(count, queue_.size()));
    out.assign(std::make_reverse_iterator(end), queue_.rend());
    queue_.erase(queue_.begin(), end);
    size_ = queue_.size();
  }

 private:
  SpinLock lock_;
  std::deque<KeyRef> queue_;
  Relaxed<std::uint64_t> size_;
};

// Remembers recently evicted keys as 16-bit fingerprints, in buckets of four that each drop their
// oldest. Threads update a bucket without a lock, since a race can at worst lose a ghost.
class Ghosts {
 public:
  // Reserves address space only. No memory is used until keys are evicted.
  explicit Ghosts(std::uint64_t most_keys) : capacity_(most_keys / kWays + 1) {
    void* address = mmap(nullptr, capacity_ * sizeof(Word), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) throw std::bad_alloc();
    buckets_ = static_cast<Word*>(address);
  }
  Ghosts(const Ghosts&) = delete;
  ~Ghosts() { munmap(buckets_, capacity_ * sizeof(Word)); }

  // Nobody else may use it meanwhile. If there is no address space, it stays as it is.
  void grow(std::uint64_t most_keys) noexcept {
    const std::uint64_t capacity = most_keys / kWays + 1;
    void* address =
        mremap(buckets_, capacity_ * sizeof(Word), capacity * sizeof(Word), MREMAP_MAYMOVE);
    if (address == MAP_FAILED) return;
    buckets_ = static_cast<Word*>(address);
    capacity_ = capacity;
  }

  [[nodiscard]] std::uint64_t bytes() const { return count_ * sizeof(Word); }

  // Resizes the table for that many keys. Resizing invalidates every ghost, so it is done only when
  // the size is wrong by more than a quarter.
  void fit(std::uint64_t keys) {
    const std::uint64_t wanted = std::min(keys / kWays + 1, capacity_);
    const std::uint64_t count = count_;
    if (wanted <= count + count / 4 && wanted >= count - count / 4) return;
    count_ = wanted;
    if (count > wanted) madvise(buckets_, count * sizeof(Word), MADV_DONTNEED);
  }

  void prefetch(KeyHash hash) const {
    if (count_ != 0U) prefetch_line(&buckets_[bucket(hash)]);
  }

  void add(KeyHash hash) {
    const std::atomic_ref<Word> cell(buckets_[bucket(hash)]);
    cell.store(cell.load(std::memory_order_relaxed) << 16 | fingerprint(hash),
               std::memory_order_relaxed);
  }

  bool take(KeyHash hash) {
    if (count_ == 0U) return false;
    const std::atomic_ref<Word> cell(buckets_[bucket(hash)]);
    const Word fingerprints = cell.load(std::memory_order_relaxed);
    for (unsigned shift = 0; shift < 64; shift += 16) {
      if ((fingerprints >> shift & 0xFFFF) != fingerprint(hash)) continue;
      cell.store((fingerprints >> 16 & ~low_bits(shift)) | (fingerprints & low_bits(shift)),
                 std::memory_order_relaxed);
      return true;
    }
    return false;
  }

 private:
  static constexpr std::uint64_t kWays = 4;

  [[nodiscard]] std::uint64_t bucket(KeyHash hash) const {
    return (raw(hash) >> 34) * (count_ & low_bits(34)) >> 30;
  }
  static Word fingerprint(KeyHash hash) { return std::max<Word>(raw(hash) >> 16 & 0xFFFF, 1); }

  std::uint64_t capacity_;
  Word* buckets_;
  Relaxed<std::uint64_t> count_;
};

}  // namespace dewar::storage
