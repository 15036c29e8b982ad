#include "server/admin/pool_memory.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <stdexcept>

#include "server/admin/metrics.h"
#include "server/base/host.h"

namespace dewar::server {
namespace {

// For the threads, the page tables and the first clients.
constexpr std::uint64_t kServerBytes = 16 * kMiB;

}  // namespace

void require_room_on_tmpfs(const std::string& path, std::uint64_t size, std::uint64_t available) {
  struct stat file {};
  struct statfs system {};
  const bool exists = stat(path.c_str(), &file) == 0;
  // A device's node is on a tmpfs too.
  if (path.empty() ||
      (exists ? !S_ISREG(file.st_mode) : path.rfind('/') == 4 && path.starts_with("/dev/")))
    return;
  if (statfs((exists ? path : path.substr(0, path.rfind('/') + 1)).c_str(), &system) != 0 ||
      (system.f_type != TMPFS_MAGIC && system.f_type != RAMFS_MAGIC))
    return;
  const std::uint64_t needed = size - std::min<std::uint64_t>(size, file.st_blocks * 512);
  if (needed <= available) return;
  throw std::runtime_error(
      fmt::format("pool {}: it is on tmpfs, where it needs another {} of memory, and this process "
                  "may use only {} more; "
                  "lower pool-size, raise the memory limit, or put the pool on a disk",
                  path, human_bytes(needed), human_bytes(available)));
}

std::uint64_t available_memory() {
  struct sysinfo host {};
  sysinfo(&host);
  const CgroupLimits limits = cgroup_limits();
  const std::uint64_t swap = std::min<std::uint64_t>(std::uint64_t{host.freeswap} * host.mem_unit,
                                                     limits.swap_bytes.value_or(UINT64_MAX));
  const std::uint64_t all = usable_memory(limits) + swap;
  return all - std::min(all, kServerBytes);
}

void warn_if_memory_is_short(const Settings& settings, std::string_view medium) {
  // The kernel can reclaim the pages of a file on disk, but not those of a pool in memory.
  const std::uint64_t pool = medium == "dram" || medium == "tmpfs" ? settings.pool_size : 0;
  const std::uint64_t usable = usable_memory(cgroup_limits());
  if (settings.dram_size + pool <= usable / 4 * 3) return;
  log::warning(
      "dram-size {}{} leaves little of the {} that this process may use for the index and the "
      "clients: lower it, or the kernel may kill the server",
      human_bytes(settings.dram_size),
      pool == 0 ? "" : fmt::format(" with the {} pool in memory", human_bytes(pool)),
      human_bytes(usable));
}

void warn_if_maxmemory_exceeds_pool(const Settings& settings) {
  if (settings.maxmemory <= settings.pool_size) return;
  log::warning("maxmemory {} is more than the pool's {}: raise pool-size to grow the pool",
               human_bytes(settings.maxmemory), human_bytes(settings.pool_size));
}

}  // namespace dewar::server
