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
  modes_.set(kPaused, false);
}

bool Pause::holds(bool command_writes) noexcept {
  const std::int64_t now = steady_millis();
  const std::lock_guard lock(mutex_);
  if (now >= writes_until_) modes_.set(kPaused, false);
  return now < (command_writes ? writes_until_ : reads_until_);
}

}  // namespace dewar::server
