#include "server/base/host.h"

#include <malloc.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <fstream>

#include "proto/numbers.h"
#include "storage/base/descriptor.h"

namespace dewar::server {
namespace {

// Returns the file's Nth word if that is a positive number. Both "max" and -1 mean no limit.
std::optional<std::uint64_t> read_kernel_number(const std::string& path, std::size_t word = 0) {
  std::ifstream file(path);
  std::string text;
  for (std::size_t i = 0; i <= word; ++i) file >> text;
  const std::int64_t value = file ? proto::parse_integer(text).value_or(0) : 0;
  return value > 0 ? std::optional<std::uint64_t>(value) : std::nullopt;
}

// Lowers the limits to those of one cgroup. It tries the file names of both cgroup versions.
void tighten(CgroupLimits& limits, const std::string& folder) {
  for (const char* file : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
    if (const auto bytes = read_kernel_number(folder + file)) {
      limits.memory_bytes = std::min(*bytes, limits.memory_bytes.value_or(*bytes));
    }
  }
  if (std::uint64_t swap = 0; std::ifstream(folder + "/memory.swap.max") >> swap)
    limits.swap_bytes = std::min(swap, limits.swap_bytes.value_or(swap));
  auto quota = read_kernel_number(folder + "/cpu.max");
  auto period = read_kernel_number(folder + "/cpu.max", 1);
  if (!period) {
    quota = read_kernel_number(folder + "/cpu.cfs_quota_us");
    period = read_kernel_number(folder + "/cpu.cfs_period_us");
  }
  if (!quota || !period) return;
  const double cpus = static_cast<double>(*quota) / static_cast<double>(*period);
  limits.cpus = std::min(cpus, limits.cpus.value_or(cpus));
}

}  // namespace

CgroupLimits cgroup_limits(const std::string& root) {
  CgroupLimits limits;
  std::ifstream memberships(root + "/proc/self/cgroup");
  // Each line is "id:controllers:path". Version 2 names no controllers.
  for (std::string line; std::getline(memberships, line);) {
    line.erase(0, line.find(':') + 1);
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) continue;
    const std::string mount = root + "/sys/fs/cgroup/" + line.substr(0, colon);
    // The walk goes up to the root, which is where a container may see its own group.
    for (std::string path(line.substr(colon + 1));; path.resize(path.rfind('/'))) {
      tighten(limits, mount + path);
      if (path.find('/') == std::string::npos) break;
    }
  }
  return limits;
}

unsigned usable_cpus(const CgroupLimits& limits) {
  cpu_set_t mask;
  const auto allowed = static_cast<double>(sched_getaffinity(0, sizeof mask, &mask) == 0
                                               ? CPU_COUNT(&mask)
                                               : sysconf(_SC_NPROCESSORS_ONLN));
  return static_cast<unsigned>(
      std::max(1.0, std::min(allowed, std::ceil(limits.cpus.value_or(allowed)))));
}

std::uint64_t physical_memory() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

std::uint64_t usable_memory(const CgroupLimits& limits) {
  return std::min(physical_memory(), limits.memory_bytes.value_or(UINT64_MAX));
}

std::uint64_t resident_memory() {
  return read_kernel_number("/proc/self/statm", 1).value_or(0) * sysconf(_SC_PAGESIZE);
}

void release_freed_memory() noexcept { malloc_trim(0); }

bool is_supervised() { return std::getenv("NOTIFY_SOCKET") != nullptr; }

void notify_supervisor(std::string_view message) {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  const std::string_view path = variable == nullptr ? "" : variable;
  sockaddr_un address{};
  if (path.empty() || path.size() >= sizeof address.sun_path) return;
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, path.size());
  if (path[0] == '@') address.sun_path[0] = '\0';  // an abstract socket
  const Descriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT,
         reinterpret_cast<const sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + path.size());
}

}  // namespace dewar::server
