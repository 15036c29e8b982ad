// Time for timeouts and statistics. Expiry has its own clock, in storage.
#pragma once

#include <chrono>
#include <cstdint>

namespace dewar::server {

inline std::int64_t steady_nanos() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}
inline std::int64_t steady_millis() { return steady_nanos() / 1'000'000; }

inline std::int64_t unix_micros() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

// The processor time that the calling thread has used.
[[nodiscard]] std::int64_t thread_cpu_micros();

// A clock that is cheap enough to read once for every command.
class TickClock {
 public:
  TickClock();

  [[nodiscard]] static std::int64_t now() {
#if defined(__x86_64__)
    return static_cast<std::int64_t>(__builtin_ia32_rdtsc());
#else
    return steady_nanos();
#endif
  }

  // A thread that moves between cores can see the counter step back.
  [[nodiscard]] std::uint64_t nanos(std::int64_t ticks) const {
    return ticks <= 0 ? 0 : static_cast<std::int64_t>(static_cast<double>(ticks) * nanos_per_tick_);
  }

 private:
  double nanos_per_tick_ = 1;
};

}  // namespace dewar::server
