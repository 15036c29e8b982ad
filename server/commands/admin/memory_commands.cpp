// MEMORY: where the bytes go.
#include <algorithm>
#include <cmath>
#include <string>

#include "proto/numbers.h"
#include "server/admin/admin.h"
#include "server/base/host.h"
#include "server/dispatch/context.h"
#include "storage/base/dram.h"
#include "storage/store.h"

namespace dewar::server {
namespace memory_family {
namespace {

// The size is exact, so SAMPLES is checked and then ignored.
void usage(Context& c) {
  for (std::size_t i = 3; i < c.args.size(); i += 2) {
    if (!c.is(i, "samples") || i + 1 == c.args.size()) return c.syntax_error();
    const auto samples = c.integer(i + 1);
    if (!samples) return;
    if (*samples < 0) return c.syntax_error();
  }
  const storage::Item item = c.find(c.key(2), storage::Touch::None);
  item ? c.reply.integer(c.txn().footprint(item)) : c.reply.null();
}

double ratio(std::uint64_t part, std::uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<std::uint64_t>(whole, 1));
}

// The optional count of HOTKEYS and BIGKEYS. Returns 0 if it has answered with an error.
std::size_t ranking_size(Context& c) {
  if (c.args.size() == 2) return 10;
  const std::int64_t count = proto::parse_integer(c.args[2]).value_or(0);
  if (c.args.size() == 3 && count >= 1 && count <= 100) return count;
  c.args.size() == 3 ? c.reply.error("ERR count must be between 1 and 100") : c.syntax_error();
  return 0;
}

void hotkeys(Context& c) {
  const std::size_t count = ranking_size(c);
  if (count == 0) return;
  const auto keys = c.shared().hot_keys.recent.most_used(count, steady_millis());
  c.reply.array(keys.size());
  for (const UseCounts::Key& key : keys) {
    c.reply.array(3);
    c.reply.integer(key.db);
    c.reply.bulk(key.name);
    c.reply.real(std::round(key.uses_per_second * 10) / 10);
  }
}

void bigkeys(Context& c) {
  const std::size_t count = ranking_size(c);
  if (count == 0) return;
  const std::vector<storage::SizedKey> keys = c.txn().largest_keys(count);
  c.reply.array(keys.size());
  for (const storage::SizedKey& key : keys) {
    c.reply.array(3);
    c.reply.integer(key.db);
    c.reply.bulk(key.name);
    c.reply.integer(key.bytes);
  }
}

void stats(Context& c) {
  const Reading now = c.server().extension<Admin>().read();
  const storage::Stats& stats = now.store;
  std::uint64_t keys = 0;
  for (const auto& database : stats.databases) keys += database.keys;
  const std::pair<std::string_view, std::uint64_t> fields[] = {
      {"keys.count", keys},
      {"keys.bytes-per-key", keys == 0 ? 0 : (stats.pool_used + stats.index_bytes) / keys},
      {"dataset.bytes", stats.pool_used},
      {"peak.allocated", now.peak_pool_used},
      {"total.allocated", stats.pool_used},
      {"pool.size", stats.pool_size},
      {"index.bytes", stats.index_bytes},
      {"dram.bytes", stats.dram_used},
      {"dram.keys", stats.dram_keys},
  };
  const std::uint64_t total = stats.pool_used + stats.index_bytes + stats.dram_used;
  const std::pair<std::string_view, double> ratios[] = {
      {"peak.percentage", 100 * ratio(stats.pool_used, now.peak_pool_used)},
      {"fragmentation", ratio(resident_memory(), total)},
      {"dataset.percentage", 100 * ratio(stats.pool_used, total)},
  };
  c.reply.map(std::size(fields) + std::size(ratios));
  for (const auto& [name, value] : fields) {
    c.reply.bulk(name);
    c.reply.integer(value);
  }
  for (const auto& [name, value] : ratios) {
    c.reply.bulk(name);
    c.reply.real(value);
  }
}

void doctor(Context& c) {
  const storage::Store& store = c.server().store();
  const storage::Stats stats = store.stats();
  std::string report;
  const auto note = [&](std::uint64_t count, std::string_view what) {
    if (count != 0) report.append(std::to_string(count)).append(what);
  };
  if (store.over_limit()) report += "Nothing more can be evicted: writes that add data fail.\n";
  note(stats.evicted, " keys were evicted. More pool-size, maxmemory or index-size keeps more.\n");
  note(stats.corrupt_records, " damaged records were dropped. Check the pool's medium.\n");
  note(stats.quarantined_bytes, " bytes of the pool are out of use after media errors.\n");
  c.reply.verbatim(report.empty() ? "No evictions and no damage since the server started.\n"
                                  : std::string_view(report));
}

void malloc_stats(Context& c) { c.reply.verbatim("Stats not supported for the current allocator"); }

void purge(Context& c) {
  storage::dram::trim();
  release_freed_memory();
  c.reply.ok();
}

constexpr CommandSpec kMemorySubcommands[] = {
    {"memory|usage", usage, -3, kReadOnly, KeyPositions{2, 2, 1}.with(kPeeks), Group::Server,
     "4.0.0", "key [SAMPLES count]", "Counts the bytes that a key takes in the pool."},
    {"memory|hotkeys", hotkeys, -2, kAdmin | kNoKeyspace | kNoScript, kNoKeys, Group::Server,
     "7.4.0", "[count]",
     "Dewar's own. Lists the keys that are used most now, with their uses a second."},
    {"memory|bigkeys", bigkeys, -2, kAdmin | kScansShards | kNoScript, kNoKeys, Group::Server,
     "7.4.0", "[count]", "Dewar's own. Lists the largest keys of a sample, with their bytes."},
    {"memory|stats", stats, 2, kNoKeyspace, kNoKeys, Group::Server, "4.0.0", "",
     "Gives the sizes of the pool, the index and the hot tier."},
    {"memory|doctor", doctor, 2, kNoKeyspace, kNoKeys, Group::Server, "4.0.0", "",
     "Tells of evictions, damage and lack of room."},
    {"memory|malloc-stats", malloc_stats, 2, kNoKeyspace, kNoKeys, Group::Server, "4.0.0", "",
     "Says that the allocator's statistics are not available."},
    {"memory|purge", purge, 2, kNoKeyspace, kNoKeys, Group::Server, "4.0.0", "",
     "Hands freed DRAM back to the system."},
    {"memory|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Server, "4.0.0", "",
     "Lists the subcommands."},
};

constexpr CommandSpec kCommands[] = {
    {"memory", nullptr, -2, 0, kNoKeys, Group::Server, "4.0.0", "", "Looks at where the bytes go.",
     kMemorySubcommands},
};

}  // namespace
}  // namespace memory_family

CommandFamily memory_commands() { return memory_family::kCommands; }

}  // namespace dewar::server
