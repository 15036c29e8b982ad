// XXH3, with the widest vector unit that this processor has.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

struct XXH3_state_s;

namespace dewar::storage {

std::uint64_t xxh3(std::string_view bytes);
std::uint64_t xxh3(std::string_view bytes, std::uint64_t seed);

// Gives what xxh3() would give for all the pieces joined.
class Xxh3Stream {
 public:
  Xxh3Stream();
  void add(std::string_view bytes);
  [[nodiscard]] std::uint64_t digest() const;

 private:
  struct Free {
    void operator()(XXH3_state_s* state) const;
  };
  std::unique_ptr<XXH3_state_s, Free> state_;
};

// SplitMix64's finalizer. The pool's checksums use it, so it cannot change.
constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}
  std::uint64_t next() { return mix(state_ += 0x9E3779B97F4A7C15); }
  std::uint64_t below(std::uint64_t bound) { return next() % bound; }

 private:
  std::uint64_t state_;
};

std::uint64_t system_entropy();

}  // namespace dewar::storage
