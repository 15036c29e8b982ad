// Address space for a pool. Every thread keeps pointers into the pool, so one that is to grow while
// it is served is mapped with room after it.
#pragma once

#include <cstdint>
#include <span>

namespace dewar::storage {

enum class Growth : bool { AtStartOnly, WhileServing };

// It may be more than the pool format's kPageBytes: some ARM64 kernels have 16 or 64 KiB.
std::uint64_t kernel_page_bytes();

// The kernel's pages that hold `size` bytes from `address`.
std::span<char> whole_pages(char* address, std::uint64_t size);
// madvise() on those pages. False if it failed.
bool advise(char* address, std::uint64_t size, int advice);

// A range that is aligned for huge pages and costs no memory. Whatever is mapped over it goes with
// it.
class AddressSpace {
 public:
  AddressSpace() = default;
  // It is empty if even `size` bytes cannot be had. Room to grow is taken as far as there is any.
  AddressSpace(std::uint64_t size, Growth growth);
  ~AddressSpace();
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(AddressSpace&& other) noexcept;

  [[nodiscard]] char* data() const { return aligned_.data(); }
  [[nodiscard]] std::uint64_t size() const { return aligned_.size(); }

 private:
  std::span<char> whole_;
  std::span<char> aligned_;
};

}  // namespace dewar::storage
