#include "tests/support/allocation_faults.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

namespace dewar::test {
namespace {

std::atomic<bool> armed{false};
std::atomic<bool> fired{false};
std::atomic<bool> lasting{false};
std::atomic<bool> on_other_threads{false};
std::atomic<std::int64_t> successes_left{0};
thread_local bool is_test_thread = false;

bool must_fail() {
  if (!armed || is_test_thread == on_other_threads) return false;
  const std::int64_t left = successes_left.fetch_sub(1);
  if (left > 0 || (left < 0 && !lasting)) return false;
  fired = true;
  errno = ENOMEM;
  return true;
}

}  // namespace

AllocationFaults::AllocationFaults(std::uint64_t successes, Mode mode, Threads threads) {
  is_test_thread = true;
  fired = false;
  lasting = mode == Mode::FromThenOn;
  on_other_threads = threads == Threads::Others;
  successes_left = static_cast<std::int64_t>(successes);
  armed = true;
}

bool AllocationFaults::stop() {
  armed = false;
  return fired;
}

}  // namespace dewar::test

using dewar::test::must_fail;

// The linker's --wrap option sends this program's calls of each function here.
extern "C" {

void* __real_malloc(std::size_t bytes);
void* __wrap_malloc(std::size_t bytes) { return must_fail() ? nullptr : __real_malloc(bytes); }

void* __real_realloc(void* block, std::size_t bytes);
void* __wrap_realloc(void* block, std::size_t bytes) {
  return bytes != 0 && must_fail() ? nullptr : __real_realloc(block, bytes);
}

int __real_posix_memalign(void** block, std::size_t alignment, std::size_t bytes);
int __wrap_posix_memalign(void** block, std::size_t alignment, std::size_t bytes) {
  return must_fail() ? ENOMEM : __real_posix_memalign(block, alignment, bytes);
}

void* __real_mmap(void* at, std::size_t bytes, int access, int flags, int fd, off_t offset);
void* __wrap_mmap(void* at, std::size_t bytes, int access, int flags, int fd, off_t offset) {
  if ((flags & MAP_ANONYMOUS) != 0 && must_fail()) return MAP_FAILED;
  return __real_mmap(at, bytes, access, flags, fd, offset);
}

// These are weak, because a build without memkind has neither them nor a call of them.
[[gnu::weak]] void* __real_memkind_malloc(void* kind, std::size_t bytes);
void* __wrap_memkind_malloc(void* kind, std::size_t bytes) {
  return must_fail() ? nullptr : __real_memkind_malloc(kind, bytes);
}

[[gnu::weak]] int __real_memkind_posix_memalign(void* kind, void** block, std::size_t alignment,
                                                std::size_t bytes);
int __wrap_memkind_posix_memalign(void* kind, void** block, std::size_t alignment,
                                  std::size_t bytes) {
  return must_fail() ? ENOMEM : __real_memkind_posix_memalign(kind, block, alignment, bytes);
}

}  // extern "C"

// Every form is replaced, so that a sanitizer's own forms never meet these.

void* operator new(std::size_t bytes, std::align_val_t alignment,
                   const std::nothrow_t& /*tag*/) noexcept {
  void* block = nullptr;
  const auto unit = static_cast<std::size_t>(alignment);
  return __wrap_posix_memalign(&block, unit < sizeof(void*) ? sizeof(void*) : unit, bytes) == 0
             ? block
             : nullptr;
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  void* block = operator new(bytes, alignment, std::nothrow);
  return block != nullptr ? block : throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return __wrap_malloc(bytes);
}
void* operator new(std::size_t bytes) {
  void* block = __wrap_malloc(bytes);
  return block != nullptr ? block : throw std::bad_alloc();
}
void* operator new[](std::size_t bytes) { return operator new(bytes); }
void* operator new[](std::size_t bytes, const std::nothrow_t& tag) noexcept {
  return operator new(bytes, tag);
}
void* operator new[](std::size_t bytes, std::align_val_t alignment) {
  return operator new(bytes, alignment);
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(block);
}
void operator delete[](void* block) noexcept { std::free(block); }
void operator delete[](void* block, std::size_t /*bytes*/) noexcept { std::free(block); }
void operator delete[](void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }
void operator delete[](void* block, std::size_t /*bytes*/,
                       std::align_val_t /*alignment*/) noexcept {
  std::free(block);
}
