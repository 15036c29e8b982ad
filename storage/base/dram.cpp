#include "storage/base/dram.h"

#include <algorithm>
#include <bit>
#include <new>

#ifdef DEWAR_HAVE_MEMKIND
#include <memkind.h>
#else
#include <malloc.h>
#include <cstdlib>
#endif

namespace dewar::storage::dram {
namespace {

std::size_t alignment_for(std::size_t bytes) {
  return std::min(std::bit_floor(bytes), std::size_t{2} << 20);
}

#ifdef DEWAR_HAVE_MEMKIND
void* raw_allocate(std::size_t bytes) {
  // Without its background threads memkind keeps freed memory resident.
  [[maybe_unused]] static const int started = memkind_set_bg_threads(true);
  return memkind_malloc(MEMKIND_DEFAULT, bytes);
}
std::size_t usable(void* block) { return memkind_malloc_usable_size(MEMKIND_DEFAULT, block); }
void raw_release(void* block) { memkind_free(MEMKIND_DEFAULT, block); }
#else
void* raw_allocate(std::size_t bytes) { return std::malloc(bytes); }
std::size_t usable(void* block) { return malloc_usable_size(block) + sizeof(std::size_t); }
void raw_release(void* block) { std::free(block); }
#endif

}  // namespace

void attach_thread() noexcept { raw_release(raw_allocate(1)); }

void* allocate(std::size_t bytes) {
  void* block = raw_allocate(std::max<std::size_t>(bytes, 1));
  if (block == nullptr) throw std::bad_alloc();
  balance += static_cast<std::int64_t>(usable(block));
  return block;
}

void release(void* block) noexcept {
  if (block == nullptr) return;
  balance -= static_cast<std::int64_t>(usable(block));
  raw_release(block);
}

#ifdef DEWAR_HAVE_MEMKIND

std::size_t fragmented_bytes() noexcept {
  std::size_t active = 0;
  std::size_t allocated = 0;
  if (memkind_update_cached_stats() != 0 ||
      memkind_get_stat(nullptr, MEMKIND_STAT_TYPE_ACTIVE, &active) != 0 ||
      memkind_get_stat(nullptr, MEMKIND_STAT_TYPE_ALLOCATED, &allocated) != 0) {
    return 0;
  }
  return active - std::min(active, allocated);
}

void trim() noexcept {}

std::string_view allocator_name() noexcept { return "memkind"; }

void* allocate_pages(Kind kind, std::size_t bytes) noexcept {
  memkind_t from = kind == Kind::DaxKmem ? MEMKIND_DAX_KMEM : MEMKIND_DEFAULT;
  void* block = nullptr;
  if (memkind_check_available(from) != 0) return nullptr;
  return memkind_posix_memalign(from, &block, alignment_for(bytes), bytes) == 0 ? block : nullptr;
}

void release_pages(void* block) noexcept { memkind_free(nullptr, block); }

#else

std::size_t fragmented_bytes() noexcept { return 0; }

void trim() noexcept { malloc_trim(0); }

std::string_view allocator_name() noexcept { return "libc"; }

void* allocate_pages(Kind kind, std::size_t bytes) noexcept {
  void* block = nullptr;
  if (kind != Kind::Default) return nullptr;
  return posix_memalign(&block, alignment_for(bytes), bytes) == 0 ? block : nullptr;
}

void release_pages(void* block) noexcept { std::free(block); }

#endif

}  // namespace dewar::storage::dram
