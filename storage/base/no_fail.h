// Tools for code that must finish even when no memory is left: a rollback, or whatever follows a
// commit. Such code either uses room that was reserved earlier, or does work that can be skipped.
#pragma once

#include <algorithm>
#include <cstddef>
#include <new>
#include <utility>

namespace dewar {

// Runs work that may be skipped. False if it ran out of memory.
template <class Work>
bool best_effort(Work&& work) noexcept {
  try {
    std::forward<Work>(work)();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

// After this, adding `count` items to the vector cannot fail.
template <class Vector>
void reserve_more(Vector& items, std::size_t count = 1) {
  if (items.capacity() - items.size() < count) [[unlikely]] {
    items.reserve(std::max(items.size() + count, 2 * items.capacity()));
  }
}

// Frees an empty scratch vector that a huge transaction has enlarged. Smaller ones keep their
// capacity for reuse.
template <class Vector>
void shrink_if_idle(Vector& items) noexcept {
  if (items.capacity() > 16384 && items.empty()) Vector().swap(items);
}

// Runs an action when the scope ends, by return or by exception, unless it is cancelled.
template <class Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ~ScopeExit() {
    if (armed_) action_();
  }
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;

  void cancel() { armed_ = false; }

 private:
  Action action_;
  bool armed_ = true;
};

}  // namespace dewar
