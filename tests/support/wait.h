#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace dewar::test {

// Long enough for a sanitizer build on a busy machine. Only a failing test waits it out.
inline constexpr std::chrono::seconds kPatience{60};

// Polls, quickly at first, until the condition holds. False if it never did.
template <class Condition>
[[nodiscard]] bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  std::chrono::microseconds pause{20};
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, std::chrono::microseconds{2000});
  }
  return true;
}

}  // namespace dewar::test
