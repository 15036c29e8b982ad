#include "server/clients/script_gate.h"

#include <thread>

namespace dewar::server {

bool ScriptGate::wait_until_open(std::unique_lock<std::mutex>& lock) {
  const std::uint64_t arrived = openings_;
  ++waiting_;
  changed_.wait(lock, [&] {
    return modes_.has(kScriptBusy) || (!closed_ && (arrived != openings_ || overdue_ == 0));
  });
  --waiting_;
  if (arrived != openings_ && --overdue_ == 0) changed_.notify_all();
  return !modes_.has(kScriptBusy);
}

bool ScriptGate::enter_after_script(std::size_t worker) {
  leave(worker);
  std::unique_lock lock(mutex_);
  if (!wait_until_open(lock)) return false;
  slots_[worker].entered.store(true);
  return true;
}

bool ScriptGate::close() {
  {
    std::unique_lock lock(mutex_);
    if (!wait_until_open(lock)) return false;
    closed_.store(true);
  }
  constexpr int kYields = 200;
  for (const Slot& slot : slots_) {
    for (int tries = 0; slot.entered.load(); ++tries) {
      tries < kYields ? std::this_thread::yield()
                      : std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
  return true;
}

void ScriptGate::open() {
  const std::lock_guard lock(mutex_);
  closed_.store(false);
  ++openings_;
  overdue_ = waiting_;
  if (waiting_ != 0) changed_.notify_all();
}

void ScriptGate::set_busy(std::string_view error) {
  const std::lock_guard lock(mutex_);
  modes_.set(kScriptBusy, !error.empty());
  if (error.empty()) return;
  busy_error_ = error;
  changed_.notify_all();
}

std::string_view ScriptGate::busy_error() const {
  const std::lock_guard lock(mutex_);
  return busy_error_;
}

}  // namespace dewar::server
