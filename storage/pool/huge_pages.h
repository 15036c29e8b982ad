// Huge pages for a pool on tmpfs, where random keys would miss the TLB on small ones. From Linux
// 6.1 they are given on request, whatever the mount's options. These do nothing where they are not.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dewar::storage {

inline constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

// Lengthens a file from `from` to `to` bytes, and fills as much of that as it can with huge pages.
// That is several times faster than allocating small pages, let alone joining them afterwards.
void extend_with_huge_pages(int fd, std::uint64_t from, std::uint64_t to);

// Makes one huge page of an aligned range. It takes milliseconds, unless it is one already.
bool collapse_to_huge_page(char* address);

}  // namespace dewar::storage
