// What /sys says about the memory that a pool is on.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dewar::storage {

// Empty if the file cannot be read.
std::string first_line_of(const std::string& path);

// A hash of the kernel's boot id. Zero if that cannot be read.
std::uint64_t current_boot_id();

struct MemoryDevice {
  // Whether flushing the processor's caches is enough to survive a power cut. Volatile CXL memory
  // is on no NVDIMM bus, and virtio-pmem is a file in the page cache of the machine's host.
  bool persistent = false;
  // How often its modules have lost power without saving all that was flushed to them. Nothing if
  // none of them keeps count.
  std::optional<std::uint64_t> unsafe_shutdowns;
};

// `node` is the folder of a DAX device or a block device, such as /sys/dev/char/252:0.
MemoryDevice describe_device(const std::string& node);

// The NUMA nodes that have memory and no processor. That is how the kernel shows CXL or persistent
// memory that is online as system RAM.
struct MemoryNodes {
  std::vector<unsigned> numbers;
  std::uint64_t bytes = 0;
};
MemoryNodes memory_only_nodes(const std::string& folder = "/sys/devices/system/node");

}  // namespace dewar::storage
