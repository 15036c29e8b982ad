// Which keys are used most, from a sample of the commands. It takes a fixed amount of memory.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "storage/base/basics.h"

namespace dewar::server {

// Counts the uses of the thousand or so keys that have had most, and halves the counts at a fixed
// interval. A key that finds no place wears down the least of its rivals, and replaces that one
// when nothing is left of it. So a count is never above the sum of the key's own samples.
//
// Safe from any thread. Times are by steady_millis().
class UseCounts {
 public:
  static constexpr std::size_t kNameBytes = 128;  // a longer name is cut
  struct Key {
    storage::Db db;
    std::string name;
    double uses_per_second;
  };

  UseCounts(std::int64_t now, std::int64_t half_life) : began_(now), half_life_(half_life) {}

  // Counts a sample that stands for `uses`. It is dropped if that would mean waiting for a lock.
  void add(storage::Db db, std::string_view key, std::uint64_t uses, std::int64_t now) noexcept;
  [[nodiscard]] std::uint64_t uses_of(storage::Db db, std::string_view key, std::int64_t now);
  // The most used first.
  [[nodiscard]] std::vector<Key> most_used(std::size_t count, std::int64_t now);

 private:
  static constexpr std::size_t kWays = 4;
  struct Name {
    storage::Db db;
    std::uint32_t size;
    std::array<char, kNameBytes> bytes;
  };
  // The keys whose hashes choose the same place.
  struct alignas(64) Bucket {
    void halve_until(std::int64_t period);

    std::mutex mutex;  // guards the rest
    std::int64_t halvings = 0;
    std::array<std::uint64_t, kWays> hashes{};
    std::array<std::uint64_t, kWays> counts{};
    std::array<Name, kWays> names{};
  };

  [[nodiscard]] std::int64_t period(std::int64_t now) const { return (now - began_) / half_life_; }

  const std::int64_t began_;
  const std::int64_t half_life_;
  std::array<Bucket, 256> buckets_;
};

struct HotKeys {
  explicit HotKeys(std::int64_t now) : recent(now, 4'000), lasting(now, 600'000) {}

  UseCounts recent;   // for MEMORY HOTKEYS
  UseCounts lasting;  // for OBJECT FREQ
};

// Chooses which of one worker's commands to sample: all of them while there are few, and otherwise
// about 4,000 a second, but at least one in 512.
class SamplingClock {
 public:
  // Call it for each command. If it is true, take() must follow.
  [[nodiscard]] bool tick() { return --countdown_ == 0; }
  // Returns how many commands this sample stands for.
  [[nodiscard]] std::uint32_t take(std::int64_t now_nanos);
  [[nodiscard]] std::uint32_t random_below(std::uint32_t bound);

 private:
  std::uint32_t countdown_ = 1;
  std::uint32_t interval_ = 1;  // the mean of the countdown
  std::int64_t last_nanos_ = 0;
  std::uint64_t random_ = 0;
};

}  // namespace dewar::server
