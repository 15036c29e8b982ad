// The logged values that wait to be written again in parts. Safe from any thread.
#pragma once

#include <deque>

#include "storage/base/no_fail.h"
#include "storage/index/probation.h"

namespace dewar::storage {

class ConversionQueue {
 public:
  // One that finds the queue full is asked for again when it is next loaded.
  void push(KeyRef key) noexcept {
    const std::lock_guard guard(lock_);
    if (keys_.size() < kMostKeys) best_effort([&] { keys_.push_back(key); });
  }
  [[nodiscard]] std::optional<KeyRef> pop() {
    const std::lock_guard guard(lock_);
    if (keys_.empty()) return std::nullopt;
    const KeyRef key = keys_.front();
    keys_.pop_front();
    return key;
  }

  // A conversion reads its log a little at a time, and must notice if another log takes its place.
  // These three need the key's lock.
  void watch(KeyHash key) {
    watched_ = raw(key);
    rewritten_ = false;
  }
  void note_new_log(KeyHash key) {
    if (watched_ == raw(key)) rewritten_ = true;
  }
  [[nodiscard]] bool rewritten() const { return rewritten_; }

 private:
  static constexpr std::size_t kMostKeys = std::size_t{1} << 20;

  SpinLock lock_;  // guards keys_
  std::deque<KeyRef> keys_;
  std::atomic<std::uint64_t> watched_{0};
  std::atomic<bool> rewritten_{false};
};

}  // namespace dewar::storage
