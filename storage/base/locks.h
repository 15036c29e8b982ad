// The locks of storage/. They are taken in this order: the store lock, shards (by address), a slot
// cache, and then any one of the others.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "storage/base/relaxed.h"

namespace dewar::storage {

inline constexpr std::size_t kCacheLine = 64;
inline constexpr unsigned kMaxSessions = 1100;

// The second-level cache can wait for more lines at once than the first.
enum class Into : std::uint8_t { SecondLevel = 2, FirstLevel = 3 };
template <Into kCache = Into::SecondLevel>
inline void prefetch_line(const void* address) {
  __builtin_prefetch(address, 0, static_cast<int>(kCache));
  asm volatile("");  // or GCC deletes a function or a loop that does nothing but prefetch
}

inline void prefetch_lines(const void* first, std::size_t bytes) {
  const auto begin = reinterpret_cast<std::uintptr_t>(first);
  const char* line = static_cast<const char*>(first) - begin % kCacheLine;
  for (std::size_t done = 0; done < bytes + begin % kCacheLine; done += kCacheLine)
    prefetch_line(line + done);
}

// Spins, then yields, then sleeps.
class Backoff {
 public:
  void wait();
  [[nodiscard]] bool spun_out() const;

  // While this thread has a hook, waiting calls it instead. A test's scheduler runs another
  // thread there, which makes interleavings replayable.
  static void set_hook(void (*hook)());

 private:
  unsigned rounds_ = 0;
};

// For short sections. Unlocking is a plain store.
class SpinLock {
 public:
  [[nodiscard]] bool try_lock(std::uint32_t holder = kAnyone) {
    std::uint32_t free = 0;
    return holder_.compare_exchange_strong(free, holder, std::memory_order_acquire,
                                           std::memory_order_relaxed);
  }
  void lock(std::uint32_t holder = kAnyone) {
    if (!try_lock(holder)) lock_contended(holder);
  }
  void unlock() { holder_.store(0, std::memory_order_release); }
  [[nodiscard]] bool held_by(std::uint32_t holder) const {
    return holder_.load(std::memory_order_relaxed) == holder;
  }

 private:
  static constexpr std::uint32_t kAnyone = ~std::uint32_t{0};
  void lock_contended(std::uint32_t holder);

  std::atomic<std::uint32_t> holder_{0};
};

// A reader-writer lock over the whole store. Taking it shared writes only to the session's own
// flag, so readers share no cache line. Sessions that must wait are served in order of arrival.
class StoreLock {
 public:
  void lock_shared(unsigned session_id) {
    readers_[session_id].active.store(true);
    if (exclusive_.load()) wait_in_line(session_id);
  }
  void unlock_shared(unsigned session_id) {
    readers_[session_id].active.store(false, std::memory_order_release);
  }
  // Whether a session holds the lock exclusively, or is waiting for the readers to release it.
  [[nodiscard]] bool contended() const { return exclusive_.load(std::memory_order_relaxed); }

  // The caller must not hold the lock shared, or it would wait for itself.
  void lock_exclusive();
  void unlock_exclusive();

  void add_session(unsigned session_id);

 private:
  struct alignas(kCacheLine) Reader {
    std::atomic<bool> active{false};
  };

  void wait_in_line(unsigned session_id);
  void await_turn();
  void pass_turn();

  std::unique_ptr<Reader[]> readers_ = std::make_unique<Reader[]>(kMaxSessions);
  std::atomic<unsigned> session_count_{0};
  std::atomic<bool> exclusive_{false};
  alignas(kCacheLine) std::atomic<std::uint32_t> next_ticket_{0};
  std::atomic<std::uint32_t> turn_{0};
};

}  // namespace dewar::storage
