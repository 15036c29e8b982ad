// Reading /sys, in folders that are laid out as the kernel's are.
#include "storage/pool/hardware.h"

#include <filesystem>

#include "tests/support/catch.h"
#include "tests/support/files.h"

namespace dewar::storage {
namespace {

struct FakeSysfs {
  void put(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories(std::filesystem::path(dir.file(name)).parent_path());
    dir.write(name, text);
  }
  // Through a link, as in /sys/dev.
  [[nodiscard]] MemoryDevice describe(const std::string& place) const {
    put(place + "/dev", "252:0\n");
    std::filesystem::remove(dir.file("link"));
    std::filesystem::create_symlink(place, dir.file("link"));
    return describe_device(dir.file("link"));
  }

  test::TempDir dir;
};

}  // namespace

TEST_CASE_METHOD(FakeSysfs, "A device's unsafe shutdowns are those of its region's modules") {
  put("acpi/ndbus0/provider", "ACPI.NFIT\n");
  put("acpi/ndbus0/region0/mappings", "2\n");
  put("acpi/ndbus0/region0/mapping0", "nmem0,0,1073741824,0\n");
  put("acpi/ndbus0/region0/mapping1", "nmem2,0,1073741824,1\n");
  put("acpi/ndbus0/region1/mapping0", "nmem1,0,1073741824,0\n");
  const std::string dax = "acpi/ndbus0/region0/dax0.1/dax0.0";
  CHECK(describe(dax).persistent);
  CHECK(!describe(dax).unsafe_shutdowns);

  put("acpi/ndbus0/nmem0/nfit/dirty_shutdown", "2\n");
  put("acpi/ndbus0/nmem1/cxl/dirty_shutdown", "100\n");
  put("acpi/ndbus0/nmem2/nfit/dirty_shutdown", "5\n");
  CHECK(describe(dax).unsafe_shutdowns == 7U);
  CHECK(describe("acpi/ndbus0/region1/namespace1.0/block/pmem1/pmem1p1").unsafe_shutdowns == 100U);

  put("virtual/dm-0/dev", "253:0\n");
  std::filesystem::create_directory(dir.file("virtual/dm-0/slaves"));
  for (const std::string region : {"region0", "region1"})
    std::filesystem::create_symlink(dir.file("acpi/ndbus0/" + region),
                                    dir.file("virtual/dm-0/slaves/" + region));
  CHECK(describe("virtual/dm-0").unsafe_shutdowns == 107U);
}

TEST_CASE_METHOD(FakeSysfs, "Volatile CXL memory and virtio-pmem are not persistent") {
  put("virtio0/ndbus1/provider", "virtio-pmem\n");
  put("acpi/ndbus0/region0/devtype", "nd_volatile\n");
  for (const char* place :
       {"virtio0/ndbus1/region1/dax1.1/dax1.0", "acpi/ndbus0/region0/dax0.1/dax0.0",
        "root0/decoder0.0/region0/dax_region0/dax0.0", "platform/hmem.0/dax0.0"}) {
    CHECK(!describe(place).persistent);
  }
}

TEST_CASE_METHOD(FakeSysfs, "kmem is the nodes that have memory and no processor") {
  const auto add_node = [this](const std::string& number, const char* cpus, const char* kib) {
    put("node" + number + "/cpulist", cpus);
    put("node" + number + "/meminfo", "Node " + number + " MemTotal:   " + kib + " kB\n");
  };
  add_node("0", "0-3\n", "4096");
  add_node("1", "\n", "0");
  add_node("2", "\n", "1024");
  add_node("70", "\n", "2048");
  const MemoryNodes nodes = memory_only_nodes(dir.path());
  CHECK(nodes.numbers == std::vector{2U, 70U});
  CHECK(nodes.bytes == 3 << 20);
}

}  // namespace dewar::storage
