// Storing to the mapping, syncing it, and its pages in memory.
#include "storage/pool/mapped_medium.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <libpmem.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "storage/pool/file_system.h"
#include "storage/pool/huge_pages.h"
#include "storage/pool/persister.h"
#include "storage/pool/stream_lines.h"

namespace dewar::storage {
namespace {

// The kernel cuts a request short at the disk's read-ahead size, whose usual least is this.
constexpr std::size_t kReadAheadBytes = std::size_t{128} << 10;
constexpr std::size_t kStreamingCopyBytes = 256;

}  // namespace

void MappedMedium::stored(const Persister& writer, Offset at, std::size_t size) {
  if (writer.durability() == Durability::Flush) pmem_flush(base_ + raw(at), size);
}

void MappedMedium::copy(const Persister& writer, Offset at, std::span<const std::string_view> parts,
                        std::size_t room) {
  const bool flushes = writer.durability() == Durability::Flush;
  if (kHasStreamingStores && room >= (flushes ? kLineAlignedSlotBytes : kUncachedFillBytes) &&
      (raw(at) | room) % kCacheLine == 0) {
    stream_lines(base_ + raw(at), parts);
    // Non-temporal stores are ordered only by a fence, and a barrier has one only if it flushes.
    if (!flushes) pmem_drain();
  } else if (flushes && parts.size() == 1 && room >= kStreamingCopyBytes) {
    pmem_memcpy_nodrain(base_ + raw(at), parts[0].data(), parts[0].size());
  } else {
    Medium::copy(writer, at, parts, room);
  }
}

bool MappedMedium::write_file(Offset at, std::string_view bytes) {
  return pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(raw(at))) ==
         std::ssize(bytes);
}

bool MappedMedium::barrier(const Persister& writer, Barrier why, Offset begin, Offset end) {
  if (writer.durability() != Durability::Msync) {
    pmem_drain();
    if (why == Barrier::RunStatus || why == Barrier::Clean) drain_to_media();
    return true;
  }
  if (why == Barrier::Checkpoint || why == Barrier::Heartbeat)
    return sync_separately(raw(begin), raw(end));
  // The kernel writes only the dirty pages in a range, so one wide call beats many narrow ones.
  return pmem_msync(base_ + raw(begin), raw(end) - raw(begin)) == 0;
}

bool MappedMedium::sync_all() {
  drain_to_media();
  return traits_.is_device || sync_separately(0, size_);
}

void MappedMedium::refresh_view(Offset at, std::size_t size) {
  advise(view_ + raw(at), size, MADV_DONTNEED);
}

void MappedMedium::prefault(Offset at, std::size_t size) {
  read_ahead(at, size);
  const std::size_t unit = traits_.is_device ? kHugePageBytes : traits_.page_bytes;
  const std::uint64_t begin = raw(at) / unit * unit;
  const std::uint64_t end = std::min<std::uint64_t>(round_up(raw(at) + size, unit), size_);
  const bool dax = traits_.is_pmem && !traits_.in_memory;
  // Populating a disk's pages for writing would have them all written back.
  madvise(used_mapping() + begin, end - begin, dax ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
  // The file may be a copy, or from a time when the kernel had no huge pages to spare.
  const std::uint64_t huge_end = end / kHugePageBytes * kHugePageBytes;
  if (traits_.in_memory && !traits_.is_device && huge_end > begin)
    collapse_to_huge_page(base_ + huge_end - kHugePageBytes);
}

void MappedMedium::read_ahead(Offset at, std::size_t size) const {
  if (!on_disk()) return;
  const std::uint64_t end = raw(at) + size;
  for (std::uint64_t from = raw(at) - raw(at) % traits_.page_bytes; from < end;
       from += kReadAheadBytes)
    madvise(base_ + from, std::min<std::uint64_t>(kReadAheadBytes, end - from), MADV_WILLNEED);
}

bool MappedMedium::can_read(Offset at, std::size_t size) const {
  read_ahead(at, size);
  if (advise(base_ + raw(at), size, MADV_POPULATE_READ)) return true;
  // Perhaps the kernel is older than 5.14.
  char byte = 0;
  for (std::uint64_t page = raw(at); page < raw(at) + size; page += kPageBytes) {
    if (pread(file_.get(), &byte, 1, static_cast<off_t>(page)) != 1) return false;
  }
  return true;
}

void MappedMedium::find_resident(Offset at, std::span<std::uint8_t> pages) const {
  char* const first = (raw(at) < view_bytes_ ? view_ : base_) + raw(at);
  const std::span<char> whole = whole_pages(first, pages.size() * kPageBytes);
  if (mincore(whole.data(), whole.size(), pages.data()) != 0)
    return Medium::find_resident(at, pages);
  // The kernel answers once for each of its own pages, which may be larger.
  for (std::size_t i = pages.size(); traits_.page_bytes != kPageBytes && i-- > 0;)
    pages[i] = pages[(first + i * kPageBytes - whole.data()) / traits_.page_bytes];
}

// The kernel keeps pages that are mapped. Only MADV_PAGEOUT spares the view's private ones.
void MappedMedium::drop_pages(Offset at, std::size_t size) {
  const std::span<char> pages = whole_pages(base_ + raw(at), size);
  madvise(pages.data(), pages.size(), MADV_DONTNEED);
  if (view_ != nullptr) advise(view_ + raw(at), size, MADV_PAGEOUT);
  posix_fadvise(file_.get(), pages.data() - base_, std::ssize(pages), POSIX_FADV_DONTNEED);
}

std::uint64_t MappedMedium::disk_waits() const {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

bool MappedMedium::truncated() const {
  struct stat about {};
  return !traits_.is_device && fstat(file_.get(), &about) == 0 &&
         static_cast<std::size_t>(about.st_size) < size_;
}

bool MappedMedium::is_at_its_path() const {
  return traits_.is_device || is_named(file_.get(), traits_.path);
}

void MappedMedium::fail(const std::string& cause) const {
  throw OpenError(fmt::format("pool {}: {}", traits_.path, cause));
}

// Empties the memory controller's queues, which an unsafe shutdown would lose. The kernel lets
// only root do that, so a failure is no error.
void MappedMedium::drain_to_media() const {
  if (from_libpmem_) pmem_deep_drain(base_, size_);
}

// For a sync that may overlap a commit's. The kernel reports a failed write once to each open of
// a file, so this one must not use the mapping's, or the commit might be told that all went well.
bool MappedMedium::sync_separately(std::uint64_t begin, std::uint64_t end) const {
  const std::uint64_t from = begin - begin % traits_.page_bytes;
  void* view =
      mmap(nullptr, end - from, PROT_READ, MAP_SHARED, file_.get(), static_cast<off_t>(from));
  if (view == MAP_FAILED) return fdatasync(file_.get()) == 0;
  const bool synced = msync(view, end - from, MS_SYNC) == 0;
  munmap(view, end - from);
  return synced;
}

}  // namespace dewar::storage
