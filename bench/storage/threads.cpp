// Uniform reads and overwrites of 2 million 100-byte values on one thread and on two, in batches
// of 32 as a worker makes them.
#include <fmt/core.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "bench/storage/bench.h"
#include "storage/base/hashing.h"

namespace dewar::bench {
namespace {

constexpr std::uint64_t kScalingKeys = 2'000'000;
constexpr std::size_t kScalingBatch = 32;
constexpr std::uint64_t kScalingOperations = 2'000'000;

void run_batches(storage::Store& store, std::uint64_t seed, bool writes) {
  storage::Session session(store);
  storage::Random random(storage::mix(seed));
  std::string value(100, 'x');
  std::array<std::uint64_t, kScalingBatch> numbers{};
  std::array<storage::Lookup, kScalingBatch> lookups{};
  for (std::uint64_t done = 0; done < kScalingOperations; done += kScalingBatch) {
    for (std::size_t i = 0; i < kScalingBatch; ++i) {
      numbers[i] = random.below(kScalingKeys);
      lookups[i] = {session.key(bytes_of(numbers[i])).hash, 0, writes};
    }
    session.begin_batch();
    session.prefetch(lookups);
    for (const std::uint64_t& number : numbers) {
      writes ? put_in_batch(session, bytes_of(number), value)
             : require(get_in_batch(session, bytes_of(number), value), "a read");
    }
    require(session.end_batch() == storage::Status::Ok, "a batch");
  }
}

Figures measure_scaling(const std::string& path) {
  storage::Store store(pool_options(path, std::uint64_t{512} << 20));
  storage::Session session(store);
  while (session.maintain() < std::chrono::milliseconds(50)) {
  }
  for (std::uint64_t number = 0; number < kScalingKeys; ++number)
    put(session, bytes_of(number), std::string(100, 'x'));
  std::array<std::array<double, 5>, 4> rates{};
  std::uint64_t seed = 0;
  for (std::size_t round = 0; round < rates[0].size(); ++round) {
    for (std::size_t kind = 0; kind < rates.size(); ++kind) {
      const std::size_t count = 1 + kind % 2;
      rates[kind][round] =
          static_cast<double>(count * kScalingOperations) / seconds([&] {
            std::vector<std::jthread> threads;
            for (std::size_t i = 0; i < count; ++i)
              threads.emplace_back(run_batches, std::ref(store), ++seed, kind >= 2);
          });
    }
  }
  Figures medians{};
  for (std::size_t kind = 0; kind < rates.size(); ++kind) {
    std::sort(rates[kind].begin(), rates[kind].end());
    medians[kind] = rates[kind][2];
  }
  return medians;
}

}  // namespace

void run_threads(const Folders& folders) {
  const Figures got = isolated(folders.memory, Flush::No, measure_scaling);
  fmt::print("| A second | One thread | Two | Ratio |\n|---|---|---|---|\n");
  fmt::print("| reads | {:.0f} | {:.0f} | {:.2f}x |\n", got[0], got[1], got[1] / got[0]);
  fmt::print("| writes | {:.0f} | {:.0f} | {:.2f}x |\n", got[2], got[3], got[3] / got[2]);
}

}  // namespace dewar::bench
