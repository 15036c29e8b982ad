// Brings the workers to rest between two turns of their loops, where no command is half done.
//
// An upgrade in place does this before it commits to stopping, so that a worker that never gets
// there cancels the upgrade, and does not take the server down with it.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace dewar::server {

class WorkerHold {
 public:
  // For a worker. Waits here while a hold is in force.
  void pass() {
    if (held_.load(std::memory_order_relaxed)) [[unlikely]] {
      wait_for_end();
    }
  }

  // These are for one other thread, which must wake the workers after begin().
  void begin() { held_ = true; }
  // Whether that many workers have come to rest within the time.
  [[nodiscard]] bool await(std::size_t workers, std::chrono::milliseconds time);
  void end();

 private:
  void wait_for_end();

  alignas(64) std::atomic<bool> held_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t resting_ = 0;  // guarded by mutex_
};

}  // namespace dewar::server
