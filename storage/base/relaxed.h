#pragma once

#include <atomic>

namespace dewar {

// A value that one thread at a time writes and any may read. It costs what a plain one does.
template <class T>
class Relaxed {
 public:
  Relaxed(T value = T{}) : value_(value) {}

  operator T() const { return value_.load(std::memory_order_relaxed); }
  [[nodiscard]] T get() const { return *this; }
  Relaxed& operator=(T value) {
    value_.store(value, std::memory_order_relaxed);
    return *this;
  }
  void operator+=(T amount) { *this = static_cast<T>(get() + amount); }
  void operator-=(T amount) { *this = static_cast<T>(get() - amount); }

 private:
  std::atomic<T> value_;
};

}  // namespace dewar
