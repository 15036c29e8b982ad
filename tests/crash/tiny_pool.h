// The shape and size of the tiny pools that crash tests use, and a clock that they set.
#pragma once

#include <map>
#include <thread>

#include "storage/store.h"
#include "tests/crash/disk.h"

namespace dewar::test::sim {

struct ManualClock final : Clock {
  [[nodiscard]] Millis now() const override { return readings[std::this_thread::get_id()] = time; }
  [[nodiscard]] Millis steady() const override { return time; }
  // The time that this thread's transaction goes by.
  [[nodiscard]] Millis last_read() const { return readings[std::this_thread::get_id()]; }

  Millis time = 1'000'000;
  mutable std::map<std::thread::id, Millis> readings;  // one thread runs at a time
};

inline constexpr std::uint32_t kTinyChunk = 1024;

// Five words fill a lane, so three new keys overflow it.
inline Options::Shape tiny_shape(std::uint64_t seed) {
  return {.chunk_bytes = kTinyChunk,
          .lane_bytes = 64,
          .lanes = 2,
          .hash_bits = 64,
          .shard_bits = 2,
          .seed = seed};
}

// The size of a pool with that many chunks after its header and lanes.
constexpr std::uint64_t tiny_pool_bytes(std::uint64_t chunks) {
  return raw(kLanesOffset) + (1 + chunks) * kTinyChunk;
}

}  // namespace dewar::test::sim
