// CLIENT PAUSE. Safe from any thread.
#pragma once

#include <cstdint>
#include <mutex>

#include "server/clients/modes.h"

namespace dewar::server {

// It owns the server's kPaused mode.
class Pause {
 public:
  struct Deadlines {
    std::int64_t writes = 0;
    std::int64_t reads = 0;
  };

  explicit Pause(ServerModes& modes) : modes_(modes) {}

  [[nodiscard]] Deadlines deadlines() noexcept {
    const std::lock_guard lock(mutex_);
    return {writes_until_, reads_until_};
  }

  // A pause is only ever made longer or stricter. `until` is by steady_millis().
  void extend(std::int64_t until, bool reads_too) noexcept;
  void end() noexcept;
  // FAILOVER's pause, which has no time limit, and which end() leaves in force.
  void hold_writes(bool hold) noexcept;
  // How much longer writes are paused.
  [[nodiscard]] std::int64_t millis_left() noexcept;
  // Whether a command must wait. It also ends the mode once the time has run out.
  [[nodiscard]] bool holds(bool command_writes) noexcept;

 private:
  ServerModes& modes_;
  std::mutex mutex_;
  std::int64_t writes_until_ = 0;
  std::int64_t reads_until_ = 0;
  bool holds_writes_ = false;
};

}  // namespace dewar::server
