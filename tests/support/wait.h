#pragma once

#include <chrono>
#include <thread>

namespace dewar::test {

// Long enough for a sanitizer build on a busy machine. Only a failing test waits it out.
inline constexpr std::chrono::seconds kPatience{60};

// Polls until the condition holds. False if it never did.
template <class Condition>
[[nodiscard]] bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

}  // namespace dewar::test
