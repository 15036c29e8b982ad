#include "storage/pool/huge_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "storage/pool/layout.h"

namespace dewar::storage {

bool collapse_to_huge_page(char* address) {
  constexpr int kAdviseCollapse = 25;  // MADV_COLLAPSE, which older C libraries do not name
  return madvise(address, kHugePageBytes, kAdviseCollapse) == 0;
}

void extend_with_huge_pages(int fd, std::uint64_t from, std::uint64_t to) {
  if (ftruncate(fd, static_cast<off_t>(to)) != 0) return;
  void* const room =
      mmap(nullptr, 2 * kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return;
  char* const window = static_cast<char*>(room) +
                       (kHugePageBytes - reinterpret_cast<std::uintptr_t>(room) % kHugePageBytes);
  for (std::uint64_t at = round_up(from, kHugePageBytes); at + kHugePageBytes <= to;
       at += kHugePageBytes) {
    // The kernel fills the holes of a range only if some page of it is there.
    const auto offset = static_cast<off_t>(at);
    if (pwrite(fd, "", 1, offset) != 1 ||
        mmap(window, kHugePageBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, offset) ==
            MAP_FAILED ||
        !collapse_to_huge_page(window)) {
      break;
    }
  }
  munmap(room, 2 * kHugePageBytes);
}

}  // namespace dewar::storage
