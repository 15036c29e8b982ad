#include "server/base/worker_hold.h"

namespace dewar::server {

void WorkerHold::wait_for_end() {
  std::unique_lock lock(mutex_);
  ++resting_;
  changed_.notify_all();
  changed_.wait(lock, [this] { return !held_; });
  --resting_;
}

bool WorkerHold::await(std::size_t workers, std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, time, [&] { return resting_ == workers; });
}

void WorkerHold::end() {
  const std::lock_guard lock(mutex_);
  held_ = false;
  changed_.notify_all();
}

}  // namespace dewar::server
