// The Tair contest's workload, scaled to a 2 GiB pool. It fails if a write is refused, a read is
// torn, or a key is not at its last version after reopening.
#include <fmt/core.h>

#include <atomic>
#include <cstring>
#include <optional>
#include <thread>
#include <vector>

#include "bench/storage/bench.h"
#include "storage/base/hashing.h"

namespace dewar::bench {
namespace {

constexpr std::uint64_t kTairPool = std::uint64_t{2} << 30;
constexpr std::uint64_t kTairThreads = 16;
constexpr std::uint64_t kHotKeysEach = 500;
constexpr std::uint64_t kMixedOperationsEach = 200'000;

using TairKey = std::array<std::uint64_t, 2>;  // the thread that writes it, and a number

// A value is its own 8-byte stamp repeated, at a length that the stamp decides.
void make_value(std::uint64_t stamp, std::string& value) {
  value.resize(1024);
  for (std::size_t at = 0; at < value.size(); at += sizeof stamp)
    std::memcpy(&value[at], &stamp, sizeof stamp);
  value.resize(80 + stamp % 945);
}

class TairRun {
 public:
  explicit TairRun(const std::string& path)
      : options_(pool_options(path, kTairPool)), stamps_(kTairThreads) {
    options_.limits.dram_bytes = storage::Limits().dram_bytes;
    options_.recovery_threads = std::thread::hardware_concurrency();
    store_.emplace(options_);
  }

  Figures run() {
    std::atomic<std::uint64_t> writes{0};
    const double filling = on_every_thread([&](Thread& me) {
      std::uint64_t count = 0;
      for (std::uint64_t bytes = 0; bytes < kTairPool * 117 / 100 / kTairThreads; ++count) {
        const std::uint64_t keys = stamps_[me.number].size();
        write(me, keys > 0 && me.random.below(100) < 43 ? me.random.below(keys) : keys);
        bytes += sizeof(TairKey) + me.value.size();
      }
      writes += count;
    });
    const double mixing = on_every_thread([&](Thread& me) {
      for (std::uint64_t i = 0; i < kMixedOperationsEach; ++i) {
        const std::uint64_t key = me.random.below(kHotKeysEach);
        i % 10 == 0 ? write(me, key)
                    : static_cast<void>(read(me, {me.random.below(kTairThreads), key}));
      }
    });
    double reopening = -1;
    if (!options_.path.empty()) {
      store_.reset();
      reopening = seconds([&] { store_.emplace(options_); });
    }
    on_every_thread([&](Thread& me) {
      for (std::uint64_t key = 0; key < stamps_[me.number].size(); ++key) {
        require(read(me, {me.number, key}) == stamps_[me.number][key], "finding the last value");
      }
    });
    return {static_cast<double>(writes) / filling, kTairThreads * kMixedOperationsEach / mixing,
            reopening, static_cast<double>(store_->stats().databases[0].keys)};
  }

 private:
  struct Thread {
    std::uint64_t number;
    storage::Session session;
    storage::Random random;
    std::string value{};
    std::string expected{};
  };

  // A failure ends the process, which is this measurement's own.
  double on_every_thread(const std::function<void(Thread&)>& work) {
    ++phase_;
    return seconds([&] {
      std::vector<std::jthread> threads;
      for (std::uint64_t number = 0; number < kTairThreads; ++number) {
        threads.emplace_back([&, number] {
          Thread me{number, storage::Session(*store_),
                    storage::Random(storage::mix(phase_ << 8 | number))};
          work(me);
        });
      }
    });
  }

  void write(Thread& me, std::uint64_t key) {
    std::vector<std::uint64_t>& stamps = stamps_[me.number];
    if (key == stamps.size()) stamps.emplace_back();
    make_value(stamps[key] = me.random.next(), me.value);
    put(me.session, bytes_of(TairKey{me.number, key}), me.value);
  }

  static std::uint64_t read(Thread& me, const TairKey& key) {
    require(get(me.session, bytes_of(key), me.value) && me.value.size() >= 80, "finding a key");
    std::uint64_t stamp = 0;
    std::memcpy(&stamp, me.value.data(), sizeof stamp);
    make_value(stamp, me.expected);
    require(me.value == me.expected, "reading a whole value");
    return stamp;
  }

  storage::Options options_;
  std::optional<storage::Store> store_;
  std::vector<std::vector<std::uint64_t>> stamps_;  // by thread and key
  std::uint64_t phase_ = 0;
};

}  // namespace

void run_tair(const Folders& folders) {
  fmt::print(
      "| Pool | Keys | Writes a second | Mixed operations a second | Reopen, s "
      "|\n|---|---|---|---|---|\n");
  for (const bool durable : {true, false}) {
    const Figures got = isolated(folders.memory, Flush::Forced, [durable](const std::string& path) {
      return TairRun(durable ? path : "").run();
    });
    fmt::print("| {} | {:.0f} | {:.0f} | {:.0f} | {} |\n", durable ? "flush path" : "volatile",
               got[3], got[0], got[1], durable ? fmt::format("{:.2f}", got[2]) : "");
  }
}

}  // namespace dewar::bench
