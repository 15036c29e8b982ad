#include "storage/pool/address_space.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "storage/base/options.h"
#include "storage/pool/huge_pages.h"
#include "storage/pool/layout.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kLeastReach = std::uint64_t{64} << 30;
constexpr std::uint64_t kReachFactor = 16;

// Under `ulimit -v`, spare address space would be taken from the clients.
bool address_space_is_limited() {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

}  // namespace

std::uint64_t kernel_page_bytes() {
  static const auto bytes = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

std::span<char> whole_pages(char* address, std::uint64_t size) {
  const std::uint64_t before = reinterpret_cast<std::uintptr_t>(address) % kernel_page_bytes();
  return {address - before, round_up(before + size, kernel_page_bytes())};
}

bool advise(char* address, std::uint64_t size, int advice) {
  const std::span<char> pages = whole_pages(address, size);
  return madvise(pages.data(), pages.size(), advice) == 0;
}

AddressSpace::AddressSpace(std::uint64_t size, Growth growth) {
  std::uint64_t spare = 0;
  if (growth == Growth::WhileServing && !address_space_is_limited() && size < kMaxPoolBytes)
    spare = std::clamp(size * kReachFactor, kLeastReach, kMaxPoolBytes) + kMostLogBytes - size;
  for (;; spare /= 2) {
    const std::uint64_t wanted = round_up(size + spare, kernel_page_bytes());
    void* const address =
        mmap(nullptr, wanted + kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address != MAP_FAILED) {
      whole_ = {static_cast<char*>(address), wanted + kHugePageBytes};
      const auto begin = reinterpret_cast<std::uintptr_t>(address);
      aligned_ = whole_.subspan(round_up(begin, kHugePageBytes) - begin, wanted);
      return;
    }
    if (spare == 0) return;
  }
}

AddressSpace::~AddressSpace() {
  if (!whole_.empty()) munmap(whole_.data(), whole_.size());
}

AddressSpace& AddressSpace::operator=(AddressSpace&& other) noexcept {
  std::swap(whole_, other.whole_);
  std::swap(aligned_, other.aligned_);
  return *this;
}

}  // namespace dewar::storage
