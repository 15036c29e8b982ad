// A pool in the process's own memory, which is gone with the process.
#include <fmt/core.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <system_error>

#include "storage/base/options.h"
#include "storage/base/relaxed.h"
#include "storage/pool/hardware.h"
#include "storage/pool/medium.h"

namespace dewar::storage {
namespace {

// memkind places a kmem pool if it can. Otherwise the kernel is asked for the same NUMA nodes.
class VolatileMedium final : public Medium {
 public:
  VolatileMedium(dram::Kind kind, std::uint64_t size, Growth growth) {
    const bool kmem = kind == dram::Kind::DaxKmem;
    traits_.name = kmem ? "kmem" : "dram";
    traits_.is_volatile = traits_.in_memory = traits_.is_new = true;
    if (kmem) from_memkind_.reset(static_cast<char*>(dram::allocate_pages(kind, size)));
    if (from_memkind_) {
      size_ = size;
    } else {
      space_ = AddressSpace(size, growth);
      if (space_.size() == 0) fail(size, "there is no address space");
      if (kmem) bind_to_kmem(size);
      extend(size);
    }
    madvise(bytes().data(), reach(), MADV_HUGEPAGE);
  }

  [[nodiscard]] std::span<char> bytes() const override {
    return {from_memkind_ ? from_memkind_.get() : space_.data(), size_};
  }
  [[nodiscard]] std::uint64_t reach() const override {
    return std::max(size_.get(), std::min(space_.size(), available_));
  }
  void stored(const Persister& /*writer*/, Offset /*at*/, std::size_t /*size*/) override {}
  bool barrier(const Persister& /*writer*/, Barrier /*why*/, Offset /*begin*/,
               Offset /*end*/) override {
    return true;
  }
  bool sync_all() override { return true; }
  void extend(std::uint64_t size) override {
    if (size <= size_) return;
    if (size > reach()) fail(size, fmt::format("there are only {}", reach()));
    if (mprotect(space_.data(), size, PROT_READ | PROT_WRITE) != 0)
      fail(size, std::generic_category().message(errno));
    size_ = size;
  }

 private:
  [[noreturn]] void fail(std::uint64_t size, const std::string& cause) const {
    throw OpenError(fmt::format("cannot get {} bytes of {} for the volatile pool: {}", size,
                                traits_.name == "kmem" ? "kmem memory" : "memory", cause));
  }

  void bind_to_kmem(std::uint64_t size) {
    const MemoryNodes nodes = memory_only_nodes();
    if (nodes.numbers.empty()) {
      fail(size,
           "no NUMA node has memory without processors; `daxctl reconfigure-device -m system-ram` "
           "makes one");
    }
    available_ = nodes.bytes;
    std::vector<std::uint64_t> mask(nodes.numbers.back() / 64 + 1);
    for (const unsigned node : nodes.numbers) mask[node / 64] |= std::uint64_t{1} << node % 64;
    if (syscall(SYS_mbind, space_.data(), space_.size(), MPOL_BIND, mask.data(),
                mask.size() * 64 + 1, 0) != 0) {
      fail(size, fmt::format("mbind: {} (a container needs CAP_SYS_NICE)",
                             std::generic_category().message(errno)));
    }
  }

  std::unique_ptr<char, void (*)(void*)> from_memkind_{nullptr, dram::release_pages};
  AddressSpace space_;
  std::uint64_t available_ = UINT64_MAX;
  Relaxed<std::uint64_t> size_;
};

}  // namespace

std::unique_ptr<Medium> volatile_medium(dram::Kind kind, std::uint64_t size, Growth growth) {
  return std::make_unique<VolatileMedium>(kind, size, growth);
}

}  // namespace dewar::storage
