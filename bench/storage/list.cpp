// A sorted list of about 256 numbers: a quarter inserts, a quarter removals and half searches.
// Each operation walks the list to its place.
#include "storage/types/list.h"

#include <fmt/core.h>

#include "bench/storage/bench.h"
#include "storage/base/hashing.h"

namespace dewar::bench {
namespace {

constexpr std::uint64_t kListRange = 512;

void list_step(storage::Session& session, const storage::Key& key, const std::string& number,
               std::uint64_t kind) {
  using namespace storage;
  Txn txn(session, kind < 2 ? Intent::Grow : Intent::Read);
  txn.declare(0, key);
  const Item item = txn.find(0, key);
  const List& list = txn.view<List>(item);
  std::size_t at = 0;
  list.walk(0, list.size(), Order::Forward,
            [&](std::string_view element) { return element < number && ++at != 0; });
  const bool present = at < list.size() && list.at(at) == number;
  if (kind == 0 && !present) txn.edit<List>(item).insert(at, number);
  if (kind == 1 && present) txn.edit<List>(item).erase(at, 1);
  require(txn.commit() == Status::Ok, "a list operation");
}

// An insert or a removal always finds work to do, so that half of the operations really write.
Figures measure_list(const std::string& path, bool sync, int operations) {
  storage::Options options = pool_options(path, std::uint64_t{64} << 20);
  options.sync_always = sync;
  storage::Store store(options);
  storage::Session session(store);
  const storage::Key key = session.key("list");
  std::vector<std::string> numbers;
  for (std::uint64_t n = 0; n < kListRange; ++n) numbers.push_back(fmt::format("{:08}", n));
  {
    storage::Txn txn(session, storage::Intent::Grow);
    txn.declare(0, key);
    auto& list = txn.create<storage::List>(0, key);
    for (std::uint64_t n = 0; n < kListRange; n += 2) list.push_back(numbers[n]);
    require(txn.commit() == storage::Status::Ok, "making the list");
  }
  storage::Random random(1);
  const double took = seconds([&] {
    for (int i = 0; i < operations; i += 4) {
      const std::string& absent = numbers[random.below(kListRange) | 1];
      list_step(session, key, absent, 0);
      list_step(session, key, numbers[random.below(kListRange)], 2);
      list_step(session, key, absent, 1);
      list_step(session, key, numbers[random.below(kListRange)], 2);
    }
  });
  return {1e6 * took / operations};
}

}  // namespace

void run_list(const Folders& folders) {
  const double in_dram = isolated(folders.memory, Flush::No, [](const std::string& /*path*/) {
    return measure_list("", false, 400'000);
  })[0];
  const double flushed = isolated(folders.memory, Flush::Forced, [](const std::string& path) {
    return measure_list(path, false, 400'000);
  })[0];
  const double synced = isolated(folders.disk, Flush::No, [](const std::string& path) {
    return measure_list(path, true, 2000);
  })[0];
  fmt::print("| Pool | µs an operation | Against volatile |\n|---|---|---|\n");
  for (const auto& [name, micros] :
       {std::pair{"volatile", in_dram}, {"flush path", flushed}, {"msync on the disk", synced}}) {
    fmt::print("| {} | {:.2f} | {:.2f}x |\n", name, micros, micros / in_dram);
  }
}

}  // namespace dewar::bench
