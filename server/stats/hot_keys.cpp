#include "server/stats/hot_keys.h"

#include <algorithm>
#include <cmath>

#include "storage/base/hashing.h"

namespace dewar::server {
namespace {

// No key is longer, but an argument in a key's place may be.
constexpr std::size_t kHashedBytes = 64 * 1024;

std::uint64_t hash_of(storage::Db db, std::string_view key) {
  return storage::mix(std::hash<std::string_view>()(key.substr(0, kHashedBytes)) + db);
}

}  // namespace

void UseCounts::Bucket::halve_until(std::int64_t period) {
  if (period <= halvings) return;
  for (std::uint64_t& count : counts) count >>= std::min<std::int64_t>(period - halvings, 63);
  halvings = period;
}

void UseCounts::add(storage::Db db, std::string_view key, std::uint64_t uses,
                    std::int64_t now) noexcept {
  const std::uint64_t hash = hash_of(db, key);
  Bucket& bucket = buckets_[hash % buckets_.size()];
  const std::unique_lock lock(bucket.mutex, std::try_to_lock);
  if (!lock) return;
  bucket.halve_until(period(now));
  std::size_t least = 0;
  for (std::size_t way = 0; way < kWays; ++way) {
    if (bucket.hashes[way] == hash && bucket.counts[way] != 0) {
      bucket.counts[way] += uses;
      return;
    }
    if (bucket.counts[way] < bucket.counts[least]) least = way;
  }
  if (bucket.counts[least] > uses) {
    bucket.counts[least] -= uses;
    return;
  }
  // One sample proves only one use. Counting more would make any key of an even load look hot.
  bucket.hashes[least] = hash;
  bucket.counts[least] = 1;
  Name& name = bucket.names[least];
  name.db = db;
  name.size = static_cast<std::uint32_t>(key.copy(name.bytes.data(), name.bytes.size()));
}

std::uint64_t UseCounts::uses_of(storage::Db db, std::string_view key, std::int64_t now) {
  const std::uint64_t hash = hash_of(db, key);
  Bucket& bucket = buckets_[hash % buckets_.size()];
  const std::lock_guard lock(bucket.mutex);
  bucket.halve_until(period(now));
  for (std::size_t way = 0; way < kWays; ++way) {
    if (bucket.hashes[way] == hash && bucket.counts[way] != 0) return bucket.counts[way];
  }
  return 0;
}

std::vector<UseCounts::Key> UseCounts::most_used(std::size_t count, std::int64_t now) {
  // At a steady rate, a count holds this period's uses, half of the last one's, and so on.
  const double earlier = 1 - std::exp2(-static_cast<double>(period(now)));
  const double millis =
      static_cast<double>((now - began_) % half_life_) + earlier * static_cast<double>(half_life_);
  const double seconds = std::max(millis / 1000, 1.0);

  std::vector<Key> keys;
  for (Bucket& bucket : buckets_) {
    const std::lock_guard lock(bucket.mutex);
    bucket.halve_until(period(now));
    for (std::size_t way = 0; way < kWays; ++way) {
      if (bucket.counts[way] < 2) continue;
      const Name& name = bucket.names[way];
      keys.push_back({name.db, std::string(name.bytes.data(), name.size),
                      static_cast<double>(bucket.counts[way]) / seconds});
    }
  }
  std::sort(keys.begin(), keys.end(),
            [](const Key& a, const Key& b) { return a.uses_per_second > b.uses_per_second; });
  keys.resize(std::min(keys.size(), count));
  return keys;
}

std::uint32_t SamplingClock::random_below(std::uint32_t bound) {
  return static_cast<std::uint32_t>(storage::mix(++random_) % bound);
}

// The countdown is random, so that a load that repeats cannot keep in step with it.
std::uint32_t SamplingClock::take(std::int64_t now_nanos) {
  constexpr std::int64_t kWantedNanos = 250'000;
  constexpr std::int64_t kLongestInterval = 512;
  const std::uint32_t stands_for = interval_;
  const std::int64_t took = std::max<std::int64_t>(now_nanos - last_nanos_, 1);
  last_nanos_ = now_nanos;
  const std::int64_t most = std::min(2 * std::int64_t{interval_}, kLongestInterval);
  interval_ = static_cast<std::uint32_t>(
      std::clamp<std::int64_t>(interval_ * kWantedNanos / took, 1, most));
  countdown_ = 1 + random_below(2 * interval_ - 1);
  return stands_for;
}

}  // namespace dewar::server
