// The hot tier's allocator: memkind, or the system's where memkind is absent.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace dewar::storage::dram {

// Every thread that will use storage calls this as it starts. memkind sets up a thread's state at
// its first call of any kind, even a free, and crashes if there is no memory for that.
void attach_thread() noexcept;

// Throws std::bad_alloc. Zero bytes is allowed.
void* allocate(std::size_t bytes);
void release(void* block) noexcept;

// Usable bytes that this thread has allocated, less those it has released. The change across a
// piece of work is what that work cost, which is how collections are charged to dram-size.
inline constinit thread_local std::int64_t balance = 0;  // only allocate() and release() change it
inline std::int64_t thread_balance() noexcept { return balance; }

// Bytes lost to pages that are only partly in use. Slow, and zero for the system's allocator.
std::size_t fragmented_bytes() noexcept;

// Hands freed memory back to the system.
void trim() noexcept;

std::string_view allocator_name() noexcept;

template <class T>
struct Allocator {
  using value_type = T;
  Allocator() = default;
  template <class U>
  Allocator(const Allocator<U>& /*other*/) noexcept {}
  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may well be a pointer
  T* allocate(std::size_t n) { return static_cast<T*>(dram::allocate(n * sizeof(T))); }
  void deallocate(T* block, std::size_t /*n*/) noexcept { release(block); }
  friend bool operator==(const Allocator&, const Allocator&) = default;
};

template <class T>
using Vector = std::vector<T, Allocator<T>>;

// Derive from this to have `new` allocate in the hot tier.
struct Allocated {
  static void* operator new(std::size_t bytes) { return allocate(bytes); }
  static void operator delete(void* block) noexcept { release(block); }
};

enum class Kind : std::uint8_t { Default, DaxKmem };

// Whole pages, not zeroed and not in thread_balance(). Null if that kind of memory is absent.
void* allocate_pages(Kind kind, std::size_t bytes) noexcept;
void release_pages(void* block) noexcept;

}  // namespace dewar::storage::dram
