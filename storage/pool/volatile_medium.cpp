// A pool in memkind memory, which is gone with the process.
#include <fmt/core.h>
#include <sys/mman.h>

#include "storage/base/options.h"
#include "storage/pool/medium.h"

namespace dewar::storage {
namespace {

class VolatileMedium final : public Medium {
 public:
  VolatileMedium(dram::Kind kind, std::uint64_t size)
      : base_(static_cast<char*>(dram::allocate_pages(kind, size))), size_(size) {
    traits_.name = kind == dram::Kind::DaxKmem ? "kmem" : "dram";
    traits_.is_volatile = traits_.in_memory = traits_.is_new = true;
    if (base_ == nullptr) {
      throw OpenError(
          fmt::format("cannot get {} bytes of {} for the volatile pool", size,
                      kind == dram::Kind::DaxKmem ? "MEMKIND_DAX_KMEM memory" : "memory"));
    }
    madvise(base_, size_, MADV_HUGEPAGE);
  }
  ~VolatileMedium() override { dram::release_pages(base_); }

  [[nodiscard]] std::span<char> bytes() const override { return {base_, size_}; }
  void stored(const Persister& /*writer*/, Offset /*at*/, std::size_t /*size*/) override {}
  bool barrier(const Persister& /*writer*/, Barrier /*why*/, Offset /*begin*/,
               Offset /*end*/) override {
    return true;
  }
  bool sync_all() override { return true; }
  void extend(std::uint64_t size) override {
    if (size > size_) throw OpenError("a volatile pool cannot grow");
  }

 private:
  char* base_;
  std::size_t size_;
};

}  // namespace

std::unique_ptr<Medium> volatile_medium(dram::Kind kind, std::uint64_t size) {
  return std::make_unique<VolatileMedium>(kind, size);
}

}  // namespace dewar::storage
