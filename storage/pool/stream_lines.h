// Copies around the processor's cache.
#pragma once

#include <libpmem.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string_view>

#include "storage/base/locks.h"

namespace dewar::storage {

// Elsewhere libpmem copies through the cache and then flushes, which is only worth it for
// durability.
#if defined(__x86_64__)
inline constexpr bool kHasStreamingStores = true;
#else
inline constexpr bool kHasStreamingStores = false;
#endif

// Only whole lines are stored, so none has to be read first or flushed afterwards.
inline void stream_lines(char* to, std::span<const std::string_view> parts) {
  const auto stream = [&to](const char* from, std::size_t size) {
    pmem_memcpy(to, from, size, PMEM_F_MEM_NODRAIN | PMEM_F_MEM_NONTEMPORAL);
    to += size;
  };
  std::array<char, kCacheLine> line{};
  std::size_t filled = 0;
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const bool whole_lines = filled == 0 && part.size() >= kCacheLine;
      const std::size_t size = whole_lines ? part.size() / kCacheLine * kCacheLine
                                           : std::min(part.size(), kCacheLine - filled);
      if (whole_lines) {
        stream(part.data(), size);
      } else {
        std::memcpy(&line[filled], part.data(), size);
        filled = (filled + size) % kCacheLine;
        if (filled == 0) stream(line.data(), kCacheLine);
      }
      part.remove_prefix(size);
    }
  }
  if (filled != 0) stream(line.data(), kCacheLine);
}

}  // namespace dewar::storage
