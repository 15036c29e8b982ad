#include "storage/index/index.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <new>

#include "storage/base/no_fail.h"
#include "storage/pool/huge_pages.h"

namespace dewar::storage {
namespace {

constexpr std::size_t kRegionBytes = std::size_t{256} << 20;
constexpr std::uint32_t kCellsPerLine = kCacheLine / sizeof(Entry);

char* align_down(char* address, std::size_t unit) {
  return address - reinterpret_cast<std::uintptr_t>(address) % unit;
}

std::uint32_t homes_for(std::uint32_t count, double load) {
  return static_cast<std::uint32_t>((count + 2) / load);
}

Entry* first_empty(Entry* from) {
  while (!from->empty()) ++from;
  return from;
}

// Moves the entries from `at` one cell towards the empty cell `gap`.
void insert_before(Entry* at, Entry* gap, Entry entry) {
  std::memmove(at + 1, at, (gap - at) * sizeof(Entry));
  *at = entry;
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
  reserve_more(regions_);
  Detached nodes = make_nodes();
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  if (!first) madvise(address, size, MADV_HUGEPAGE);
  regions_.emplace_back(static_cast<char*>(address), size);
  attach(std::move(nodes), static_cast<char*>(address), size);
}

void* IndexArena::allocate(std::size_t bytes) {
  const std::lock_guard guard(lock_);
  if (holes_by_size_.empty() || holes_by_size_.rbegin()->first < bytes) add_region(bytes);
  const auto [size, begin] = *holes_by_size_.lower_bound({bytes, nullptr});
  Detached nodes = detach(holes_.find(begin));
  if (size > bytes) attach(std::move(nodes), begin + bytes, size - bytes);
  bytes_ += bytes;
  return begin;
}

void IndexArena::release(void* block, std::size_t bytes) noexcept {
  const std::lock_guard guard(lock_);
  bytes_ -= bytes;
  char* begin = static_cast<char*>(block);
  std::span<char> hole(begin, bytes);
  Detached nodes;
  if (const auto after = holes_.find(begin + bytes); after != holes_.end()) {
    hole = {begin, bytes + after->second};
    nodes = detach(after);
  }
  if (auto before = holes_.lower_bound(begin); before != holes_.begin()) {
    --before;
    if (before->first + before->second == begin) {
      hole = {before->first, before->second + hole.size()};
      nodes = detach(before);
    }
  }
  // If there is no memory to record the hole, this one block is never reused.
  if (!nodes.by_size && !best_effort([&] { nodes = make_nodes(); })) return;
  attach(std::move(nodes), hole.data(), hole.size());

  // Give back the huge pages that this block was the last user of.
  char* from = std::max(align_down(begin, kHugePageBytes),
                        align_down(hole.data() + kHugePageBytes - 1, kHugePageBytes));
  char* to = std::min(align_down(begin + bytes + kHugePageBytes - 1, kHugePageBytes),
                      align_down(hole.data() + hole.size(), kHugePageBytes));
  if (from < to) madvise(from, to - from, MADV_DONTNEED);
}

IndexArena::Detached IndexArena::make_nodes() {
  Holes by_address{{nullptr, 0}};
  HolesBySize by_size{{0, nullptr}};
  return {by_address.extract(by_address.begin()), by_size.extract(by_size.begin())};
}

IndexArena::Detached IndexArena::detach(Holes::iterator hole) noexcept {
  HolesBySize::node_type by_size = holes_by_size_.extract({hole->second, hole->first});
  return {holes_.extract(hole), std::move(by_size)};
}

void IndexArena::attach(Detached nodes, char* begin, std::size_t bytes) noexcept {
  nodes.by_address.key() = begin;
  nodes.by_address.mapped() = bytes;
  nodes.by_size.value() = {bytes, begin};
  holes_.insert(std::move(nodes.by_address));
  holes_by_size_.insert(std::move(nodes.by_size));
}

void Index::insert(Entry entry, IndexArena& arena) {
  Entry* at = seek(entry.tag());
  Entry* gap = first_empty(at);
  Entry* cells = cells_;
  if (cells == nullptr || size_ + 1 > homes_ * kMaxLoad || gap == cells + length_ - 1) {
    // Neither the homes nor the overflow cells become fewer. So any entries that fitted in the old
    // table fit in the new one, which restore() relies on.
    rebuild({cells, length_}, size_, std::max(homes_for(size_, kLoadAfterGrowth), homes_.get()),
            length_ - homes_, arena);
    at = seek(entry.tag());
    gap = first_empty(at);
  }
  insert_before(at, gap, entry);
  size_ += 1;
}

void Index::restore(Entry entry) noexcept {
  Entry* at = seek(entry.tag());
  insert_before(at, first_empty(at), entry);
  size_ += 1;
}

void Index::erase(Entry* entry) noexcept {
  Entry* cells = cells_;
  for (; !entry[1].empty() && cells + home(entry[1].tag()) <= entry; ++entry) entry[0] = entry[1];
  *entry = Entry();
  size_ -= 1;
}

void Index::shrink(IndexArena& arena) noexcept {
  if (homes_ > 4 * kCellsPerLine)
    best_effort([&] { assign(cells(), size_, kLoadAfterGrowth, arena); });
}

void Index::assign(std::span<const Entry> sorted, std::uint32_t count, double load,
                   IndexArena& arena) {
  rebuild(sorted, count, homes_for(count, load), 0, arena);
}

void Index::rebuild(std::span<const Entry> sorted, std::uint32_t count, std::uint32_t homes,
                    std::uint32_t least_overflow, IndexArena& arena) {
  const auto place = [homes](const Entry& entry, std::uint64_t next) {
    return std::max(next, std::uint64_t{entry.tag()} * homes >> kTagBits);
  };
  std::uint64_t end = 0;
  for (const Entry& entry : sorted) end = entry.empty() ? end : place(entry, end) + 1;
  const std::uint64_t overflow = 2 + std::min(homes / 16, 64U);
  const std::uint64_t wanted = std::max<std::uint64_t>(end, homes) + overflow;
  const auto length = static_cast<std::uint32_t>(
      round_up(std::max<std::uint64_t>(wanted, homes + least_overflow), kCellsPerLine));

  auto* cells = static_cast<Entry*>(arena.allocate((length + kSeekCells) * sizeof(Entry)));
  std::uninitialized_fill_n(cells, length + kSeekCells, Entry());
  std::uint64_t next = 0;
  for (const Entry& entry : sorted) {
    // An empty cell is copied too, and overwritten later, because a branch would be unpredictable.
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

void Index::clear(IndexArena& arena) noexcept {
  if (cells_ != nullptr) arena.release(cells_, (length_ + kSeekCells) * sizeof(Entry));
  cells_ = nullptr;
  homes_ = 0;
  length_ = 0;
  size_ = 0;
}

}  // namespace dewar::storage
