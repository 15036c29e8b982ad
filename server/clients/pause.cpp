#include "server/clients/pause.h"

#include <algorithm>

#include "server/base/clock.h"

namespace dewar::server {

void Pause::extend(std::int64_t until, bool reads_too) noexcept {
  const std::lock_guard lock(mutex_);
  writes_until_ = std::max(writes_until_, until);
  if (reads_too) reads_until_ = std::max(reads_until_, until);
  modes_.set(kPaused, true);
}

void Pause::end() noexcept {
  const std::lock_guard lock(mutex_);
  writes_until_ = reads_until_ = 0;
  modes_.set(kPaused, holds_writes_);
}

void Pause::hold_writes(bool hold) noexcept {
  const std::lock_guard lock(mutex_);
  holds_writes_ = hold;
  modes_.set(kPaused, hold || steady_millis() < writes_until_);
}

std::int64_t Pause::millis_left() noexcept {
  const std::lock_guard lock(mutex_);
  return holds_writes_ ? INT64_MAX : std::max<std::int64_t>(writes_until_ - steady_millis(), 0);
}

bool Pause::holds(bool command_writes) noexcept {
  const std::int64_t now = steady_millis();
  const std::lock_guard lock(mutex_);
  if (now >= writes_until_ && !holds_writes_) modes_.set(kPaused, false);
  return command_writes ? holds_writes_ || now < writes_until_ : now < reads_until_;
}

}  // namespace dewar::server
