#include "server/base/clock.h"

#include <algorithm>
#include <ctime>

namespace dewar::server {

std::int64_t thread_cpu_micros() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1'000'000 + now.tv_nsec / 1000;
}

TickClock::TickClock() {
  struct ClockSample {
    std::int64_t ticks;
    std::int64_t nanos;
  };
  // The quickest of a few tries is one that was not preempted between the two clocks.
  const auto read_both = [] {
    ClockSample best{};
    std::int64_t quickest = INT64_MAX;
    for (int i = 0; i < 5; ++i) {
      const ClockSample reading{now(), steady_nanos()};
      if (const std::int64_t took = now() - reading.ticks; took < quickest) {
        quickest = took;
        best = reading;
      }
    }
    return best;
  };
  constexpr std::int64_t kCalibrationNanos = 200'000;
  const ClockSample first = read_both();
  ClockSample last = first;
  while (last.nanos - first.nanos < kCalibrationNanos) last = read_both();
  nanos_per_tick_ = static_cast<double>(last.nanos - first.nanos) /
                    static_cast<double>(std::max<std::int64_t>(last.ticks - first.ticks, 1));
}

}  // namespace dewar::server
