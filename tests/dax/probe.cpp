// Reads and changes a DAX device for the test machine's shell scripts. Such a device supports only
// mmap(), not read() or write().
//
//   dax-probe hash PATH
//   dax-probe fill PATH OFFSET LENGTH BYTE
//   dax-probe poison PATH TEXT      poisons the page in which TEXT first occurs
#include <libpmem.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

namespace {

constexpr std::size_t kProbePageBytes = 4096;

int probe_failure(const char* cause) {
  std::fprintf(stderr, "dax-probe: %s\n", cause);
  return 1;
}

// Poisoning takes a page of real memory out of use until the next boot, so this program refuses to
// run outside the test machine.
bool in_test_machine() {
  char line[1024] = {};
  std::FILE* file = std::fopen("/proc/cmdline", "re");
  if (file == nullptr) return false;
  const bool marked =
      std::fgets(line, sizeof line, file) != nullptr && std::strstr(line, "dewar_boot=") != nullptr;
  std::fclose(file);
  return marked;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string_view> args(argv + 1, argv + argc);
  if (!in_test_machine()) return probe_failure("this runs only inside scripts/test-dax's machine");
  if (args.size() < 2) return probe_failure("it needs an action and a path");
  std::size_t size = 0;
  auto* base = static_cast<char*>(pmem_map_file(args[1].data(), 0, 0, 0, &size, nullptr));
  if (base == nullptr) return probe_failure(pmem_errormsg());
  const std::string_view bytes(base, size);
  const auto number = [&](std::size_t i) { return std::strtoul(args[i].data(), nullptr, 10); };

  if (args[0] == "hash") {
    std::printf("%zx\n", std::hash<std::string_view>()(bytes));
  } else if (args[0] == "fill" && args.size() == 5 && number(2) + number(3) <= size) {
    pmem_memset_persist(base + number(2), static_cast<int>(number(4)), number(3));
  } else if (args[0] == "poison" && args.size() == 3) {
    const std::size_t at = bytes.find(args[2]);
    if (at == std::string_view::npos) return probe_failure("the text is not there");
    if (madvise(base + at / kProbePageBytes * kProbePageBytes, kProbePageBytes, MADV_HWPOISON) != 0)
      return probe_failure("the kernel refused MADV_HWPOISON");
  } else {
    return probe_failure("these arguments make no action");
  }
  return 0;
}
