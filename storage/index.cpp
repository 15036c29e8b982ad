#include "storage/index.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <new>

#include "storage/huge_pages.h"

namespace dewar::storage {
namespace {

constexpr std::size_t kRegionBytes = std::size_t{256} << 20;
constexpr std::uint32_t kCellsPerLine = kCacheLine / sizeof(Entry);

char* align_down(char* address, std::size_t unit) {
  return address - reinterpret_cast<std::uintptr_t>(address) % unit;
}

}  // namespace

IndexArena::~IndexArena() {
  for (const std::span<char> region : regions_) munmap(region.data(), region.size());
}

// A huge page is zeroed whole on first touch, which a store of a few keys should not pay for.
void IndexArena::add_region(std::size_t bytes) {
  const bool first = regions_.empty();
  const std::size_t size =
      round_up(std::max(bytes, first ? kHugePageBytes : kRegionBytes), kHugePageBytes);
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  if (!first) madvise(address, size, MADV_HUGEPAGE);
  regions_.emplace_back(static_cast<char*>(address), size);
  add_hole(static_cast<char*>(address), size);
}

void* IndexArena::allocate(std::size_t bytes) {
  const std::lock_guard guard(lock_);
  if (holes_by_size_.empty() || holes_by_size_.rbegin()->first < bytes) add_region(bytes);
  const auto [size, begin] = *holes_by_size_.lower_bound({bytes, nullptr});
  remove_hole(holes_.find(begin));
  if (size > bytes) add_hole(begin + bytes, size - bytes);
  bytes_ += bytes;
  return begin;
}

void IndexArena::release(void* block, std::size_t bytes) {
  const std::lock_guard guard(lock_);
  bytes_ -= bytes;
  char* begin = static_cast<char*>(block);
  const std::span<char> hole = add_hole(begin, bytes);
  // Give back the huge pages that this block was the last user of.
  char* from = std::max(align_down(begin, kHugePageBytes),
                        align_down(hole.data() + kHugePageBytes - 1, kHugePageBytes));
  char* to = std::min(align_down(begin + bytes + kHugePageBytes - 1, kHugePageBytes),
                      align_down(hole.data() + hole.size(), kHugePageBytes));
  if (from < to) madvise(from, to - from, MADV_DONTNEED);
}

std::span<char> IndexArena::add_hole(char* begin, std::size_t bytes) {
  if (const auto after = holes_.find(begin + bytes); after != holes_.end()) {
    bytes += after->second;
    remove_hole(after);
  }
  if (auto before = holes_.lower_bound(begin); before != holes_.begin()) {
    --before;
    if (before->first + before->second == begin) {
      begin = before->first;
      bytes += before->second;
      remove_hole(before);
    }
  }
  holes_.emplace(begin, bytes);
  holes_by_size_.emplace(bytes, begin);
  return {begin, bytes};
}

void IndexArena::remove_hole(std::map<char*, std::size_t>::iterator hole) {
  holes_by_size_.erase({hole->second, hole->first});
  holes_.erase(hole);
}

void Index::insert(Entry entry, IndexArena& arena) {
  Entry* at = seek(entry.tag());
  Entry* gap = at;
  while (!gap->empty()) ++gap;
  Entry* cells = cells_;
  if (cells == nullptr || size_ + 1 > homes_ * kMaxLoad || gap == cells + length_ - 1) {
    assign({cells, length_}, size_, kLoadAfterGrowth, arena);
    at = seek(entry.tag());
    for (gap = at; !gap->empty();) ++gap;
  }
  std::memmove(at + 1, at, (gap - at) * sizeof(Entry));
  *at = entry;
  size_ += 1;
}

void Index::erase(Entry* entry, IndexArena& arena) {
  Entry* cells = cells_;
  for (; !entry[1].empty() && cells + home(entry[1].tag()) <= entry; ++entry) entry[0] = entry[1];
  *entry = Entry();
  size_ -= 1;
  if (homes_ > 4 * kCellsPerLine && size_ < homes_ / 3)
    assign({cells, length_}, size_, kLoadAfterGrowth, arena);
}

void Index::assign(std::span<const Entry> sorted, std::uint32_t count, double load,
                   IndexArena& arena) {
  const auto homes = static_cast<std::uint32_t>((count + 2) / load);
  const auto place = [homes](const Entry& entry, std::uint64_t next) {
    return std::max(next, std::uint64_t{entry.tag()} * homes >> kTagBits);
  };
  std::uint64_t end = 0;
  for (const Entry& entry : sorted) end = entry.empty() ? end : place(entry, end) + 1;
  const std::uint64_t overflow = 2 + std::min(homes / 16, 64U);
  const auto length = static_cast<std::uint32_t>(
      round_up(std::max<std::uint64_t>(end, homes) + overflow, kCellsPerLine));

  auto* cells = static_cast<Entry*>(arena.allocate((length + kSeekCells) * sizeof(Entry)));
  std::uninitialized_fill_n(cells, length + kSeekCells, Entry());
  std::uint64_t next = 0;
  for (const Entry& entry : sorted) {
    // An empty cell is copied too, to be overwritten: a branch here would be a coin toss.
    const std::uint64_t at = entry.empty() ? next : place(entry, next);
    cells[at] = entry;
    next = at + (entry.empty() ? 0 : 1);
  }
  clear(arena);
  cells_ = cells;
  homes_ = homes;
  length_ = length;
  size_ = count;
}

void Index::clear(IndexArena& arena) {
  if (cells_ != nullptr) arena.release(cells_, (length_ + kSeekCells) * sizeof(Entry));
  cells_ = nullptr;
  homes_ = 0;
  length_ = 0;
  size_ = 0;
}

}  // namespace dewar::storage
