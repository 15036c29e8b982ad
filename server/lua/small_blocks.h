// Keeps a few of the small blocks that an interpreter has freed, for its next allocations.
//
// Lua's collector frees in bursts that overflow malloc's own cache of seven blocks a size.
#pragma once

#include <array>
#include <cstddef>
#include <cstdlib>
#include <cstring>

namespace dewar::server::lua {

class SmallBlocks {
 public:
  SmallBlocks() = default;
  SmallBlocks(const SmallBlocks&) = delete;
  SmallBlocks& operator=(const SmallBlocks&) = delete;
  ~SmallBlocks() {
    for (List& list : lists_) {
      while (list.first != nullptr) std::free(pop(list));
    }
  }

  // These three are malloc(), realloc() and free(), for a caller that knows each block's size.
  void* allocate(std::size_t size) {
    if (size > kMostBytes) return std::malloc(size);
    List& list = list_for(size);
    return list.first != nullptr ? pop(list) : std::malloc(rounded(size));
  }
  static void* resize(void* block, std::size_t size) {
    return std::realloc(block, size > kMostBytes ? size : rounded(size));
  }
  void release(void* block, std::size_t size) {
    if (block == nullptr || size > kMostBytes || list_for(size).count == kMostKept)
      return std::free(block);
    List& list = list_for(size);
    std::memcpy(block, &list.first, sizeof list.first);
    list.first = block;
    ++list.count;
  }

 private:
  static constexpr std::size_t kStep = 16;
  static constexpr std::size_t kMostBytes = 128;
#ifdef __SANITIZE_ADDRESS__
  static constexpr std::size_t kMostKept = 0;  // or it could not see a use after a free
#else
  static constexpr std::size_t kMostKept = 512;
#endif

  struct List {
    void* first = nullptr;
    std::size_t count = 0;
  };

  static std::size_t rounded(std::size_t size) { return (size + kStep - 1) / kStep * kStep; }
  List& list_for(std::size_t size) { return lists_[(size - 1) / kStep]; }
  static void* pop(List& list) {
    void* const block = list.first;
    std::memcpy(&list.first, block, sizeof list.first);
    --list.count;
    return block;
  }

  std::array<List, kMostBytes / kStep> lists_;
};

}  // namespace dewar::server::lua
