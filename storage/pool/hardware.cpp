#include "storage/pool/hardware.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "storage/base/descriptor.h"
#include "storage/base/hashing.h"

namespace dewar::storage {
namespace {

namespace fs = std::filesystem;

// The first number in the text.
std::optional<std::uint64_t> number_in(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_of("0123456789"), text.size()));
  std::uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc())
    return std::nullopt;
  return number;
}

// Those whose names begin with `prefix`.
std::vector<fs::path> entries_of(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with(prefix)) entries.push_back(entry->path());
  }
  return entries;
}

void add_count(std::optional<std::uint64_t>& sum, std::optional<std::uint64_t> count) {
  if (count) sum = sum.value_or(0) + *count;
}

// A region is interleaved over modules. Each of its mappings begins with a module's name, and the
// module's count is in a folder that is named after the platform's driver.
MemoryDevice describe_region(const fs::path& region) {
  const fs::path bus = region.parent_path();
  MemoryDevice device;
  device.persistent = first_line_of(bus / "provider") != "virtio-pmem" &&
                      first_line_of(region / "devtype") != "nd_volatile";
  for (const fs::path& mapping : entries_of(region, "mapping")) {
    const std::string line = first_line_of(mapping);
    if (!line.starts_with("nmem")) continue;
    for (const char* driver : {"nfit", "cxl", "papr"}) {
      const fs::path module = bus / line.substr(0, line.find(','));
      add_count(device.unsafe_shutdowns,
                number_in(first_line_of(module / driver / "dirty_shutdown")));
    }
  }
  return device;
}

}  // namespace

std::string first_line_of(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 128> text{};
  if (!file || ::read(file.get(), text.data(), text.size() - 1) <= 0) return {};
  const char* const start = text.data() + std::strspn(text.data(), "\n");
  return {start, std::strcspn(start, "\n")};
}

std::uint64_t current_boot_id() {
  const std::string id = first_line_of("/proc/sys/kernel/random/boot_id");
  return id.empty() ? 0 : xxh3(id) | 1;
}

MemoryDevice describe_device(const std::string& node) {
  std::error_code ignored;
  const fs::path place = fs::canonical(node, ignored);
  for (fs::path up = place; up.has_relative_path(); up = up.parent_path()) {
    if (up.parent_path().filename().string().starts_with("ndbus")) return describe_region(up);
  }
  // The device mapper can join several regions into one block device.
  MemoryDevice device;
  const std::vector<fs::path> parts = entries_of(node + "/slaves", "");
  device.persistent = !parts.empty();
  for (const fs::path& name : parts) {
    const MemoryDevice part = describe_device(name);
    device.persistent &= part.persistent;
    add_count(device.unsafe_shutdowns, part.unsafe_shutdowns);
  }
  return device;
}

MemoryNodes memory_only_nodes(const std::string& folder) {
  MemoryNodes nodes;
  for (const fs::path& node : entries_of(folder, "node")) {
    // Its first line is "Node 1 MemTotal: 262144 kB".
    const std::string total = first_line_of(node / "meminfo");
    const std::uint64_t bytes = number_in(total.substr(total.find(':') + 1)).value_or(0) << 10;
    const std::optional<std::uint64_t> number = number_in(node.filename().string());
    if (!number || bytes == 0 || !first_line_of(node / "cpulist").empty()) continue;
    nodes.numbers.push_back(static_cast<unsigned>(*number));
    nodes.bytes += bytes;
  }
  std::sort(nodes.numbers.begin(), nodes.numbers.end());
  return nodes;
}

}  // namespace dewar::storage
