// What the machine, the container and the service manager give this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace dewar::server {

struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<std::uint64_t> memory_bytes;
  std::optional<std::uint64_t> swap_bytes;  // only version 2 is asked
};

// The tightest limits of this process's cgroup and its ancestors, in version 1 or 2. /proc and /sys
// are looked for under `root`.
[[nodiscard]] CgroupLimits cgroup_limits(const std::string& root = "");

// Returns the number of CPUs in the affinity mask, or the quota rounded up if that is fewer.
[[nodiscard]] unsigned usable_cpus(const CgroupLimits& limits);
[[nodiscard]] std::uint64_t physical_memory();
// The machine's memory, or the limit if that is less.
[[nodiscard]] std::uint64_t usable_memory(const CgroupLimits& limits);
[[nodiscard]] std::uint64_t resident_memory();
// Hands what malloc() has been given back to the kernel. It can take tens of milliseconds.
void release_freed_memory() noexcept;

// The first says whether a service manager listens at $NOTIFY_SOCKET. The second sends it a
// message, as sd_notify(3) does.
[[nodiscard]] bool is_supervised();
void notify_supervisor(std::string_view message);

}  // namespace dewar::server
