#include <fmt/core.h>
#include <strings.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <numeric>

#include "client/tool/commands.h"
#include "client/tool/text.h"
#include "storage/admin.h"

namespace dewar::client::tool {
namespace {

std::uint64_t total_keys(const storage::PoolInfo& pool) {
  return std::accumulate(pool.keys.begin(), pool.keys.end(), std::uint64_t{0});
}

std::string utc_time(storage::Millis time) {
  const std::time_t seconds = time / 1000;
  std::tm parts{};
  std::array<char, 40> text{};
  if (time == 0 || gmtime_r(&seconds, &parts) == nullptr) return "never";
  std::strftime(text.data(), text.size(), "%F %T UTC", &parts);
  return text.data();
}

std::string pool_size_text(const std::string& path) {
  return human_bytes(static_cast<double>(storage::inspect_pool(path).size));
}

std::string what_format_destroys(const std::string& path) {
  try {
    return "a pool with " + counted(total_keys(storage::inspect_pool(path)), "key");
  } catch (const storage::OpenError&) {
    return "data that is not a readable Dewar pool";
  }
}

bool user_agrees_to_format(const std::string& path) {
  fmt::print(stderr, "{} holds {}. Destroy it? Type yes to go on: ", path,
             what_format_destroys(path));
  std::array<char, 16> line{};
  if (std::fgets(line.data(), line.size(), stdin) == nullptr) fmt::print(stderr, "\n");
  const std::string answer = line.data();
  return strcasecmp(answer.substr(0, answer.find_first_of("\r\n")).c_str(), "yes") == 0;
}

}  // namespace

int pool_info(const std::string& path) {
  const storage::PoolInfo pool = storage::inspect_pool(path);
  const auto row = [](std::string_view name, const auto& value) {
    fmt::print("{:<16}{}\n", name, value);
  };
  row("path", path);
  row("medium", pool.medium);
  row("uuid", pool.uuid);
  row("format", pool.format_version);
  row("size", fmt::format("{} ({} bytes)", human_bytes(static_cast<double>(pool.size)), pool.size));
  row("state", pool.in_use ? "in use" : pool.clean ? "clean" : "not shut down cleanly");
  if (!pool.in_use) {
    row("next start",
        pool.distrust.empty() ? "keeps the keys" : "discards the keys: " + pool.distrust);
  }
  row("durability", pool.last_durability);
  row("last heartbeat", utc_time(pool.last_heartbeat));
  row("starts", pool.starts);
  row("lanes", pool.lanes);
  row("chunks", fmt::format("{} of {} used, {} each, {} quarantined", pool.used_chunks, pool.chunks,
                            human_bytes(pool.chunk_bytes), pool.quarantined_chunks));
  row("keys", total_keys(pool));
  for (std::size_t db = 0; db < pool.keys.size(); ++db) {
    if (pool.keys[db] != 0) row(fmt::format("  db{}", db), pool.keys[db]);
  }
  return 0;
}

int pool_check(const std::string& path) {
  Progress progress("checking");
  const storage::CheckReport report = storage::check_pool(
      path, [&](std::uint64_t done, std::uint64_t total) { progress.update(done, total); });
  progress.finish();
  for (const std::string& finding : report.findings) fmt::print("{}\n", finding);
  if (report.damaged > report.findings.size()) {
    fmt::print("and {} more\n", report.damaged - report.findings.size());
  }
  fmt::print("{}: {} checked, {}\n", path, counted(report.records, "record"),
             report.damaged == 0 ? "no damage" : "damage in " + counted(report.damaged, "place"));
  return report.damaged == 0 ? 0 : kExitIncomplete;
}

int pool_format(const std::string& path, std::uint64_t size, bool confirmed) {
  struct stat status {};
  const bool exists = lstat(path.c_str(), &status) == 0;
  if (exists && !confirmed && !user_agrees_to_format(path)) {
    throw Error("nothing was changed; --yes formats without asking");
  }
  storage::format_pool(path, exists || size != 0 ? size : storage::kDefaultPoolBytes);
  fmt::print("{}: an empty pool of {}\n", path, pool_size_text(path));
  return 0;
}

int pool_grow(const std::string& path, std::uint64_t size) {
  const std::string before = pool_size_text(path);
  storage::grow_pool(path, size);
  fmt::print("{}: was {}, is {}\n", path, before, pool_size_text(path));
  return 0;
}

}  // namespace dewar::client::tool
