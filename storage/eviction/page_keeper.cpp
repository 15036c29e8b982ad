#include "storage/eviction/page_keeper.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kPreloadBytesPerSlice = std::uint64_t{8} << 20;
constexpr std::uint64_t kSurveyBytesPerSlice = std::uint64_t{256} << 20;
constexpr std::uint64_t kSlowBytesPerMilli = 4096;

}  // namespace

PageKeeper::PageKeeper(Engine& engine)
    : engine_(engine),
      medium_(engine.pool().medium()),
      preloads_(!medium_.traits().on_disk ||
                std::uint64_t{engine.allocator().used()} * engine.geometry().chunk_bytes() <
                    engine.preload_bytes()),
      watch_(medium_, engine.pool().paging()),
      disk_waits_(medium_.disk_waits()) {}

std::uint64_t PageKeeper::used_bytes(ChunkId chunk) const {
  if (engine_.pool().quarantined()[chunk]) return 0;
  return std::uint64_t{engine_.allocator().chunks_in_use_at(chunk)} *
         engine_.geometry().chunk_bytes();
}

bool PageKeeper::preload() {
  if (!preloads_) return false;
  const Geometry& geometry = engine_.geometry();
  for (std::uint64_t bytes = 0; bytes < kPreloadBytesPerSlice && preload_chunk_ < geometry.chunks();
       ++preload_chunk_) {
    if (engine_.pool().quarantined()[preload_chunk_]) continue;
    const std::uint64_t used = used_bytes(preload_chunk_);
    const std::uint64_t size = medium_.traits().on_disk ? used : geometry.chunk_bytes();
    if (size != 0) engine_.pool().medium().prefault(geometry.chunk(preload_chunk_), size);
    bytes += size;
  }
  return preload_chunk_ < geometry.chunks();
}

// While pages may be missing, it goes through the chunks in use, and stays at one that lacks any.
// Afterwards it only looks for a sign that the kernel has dropped some: a thread has had to wait.
bool PageKeeper::survey() {
  if (!medium_.traits().on_disk) return false;
  Paging& paging = engine_.pool().paging();
  const std::uint64_t waits = medium_.disk_waits();
  if (std::exchange(disk_waits_, waits) != waits && !paging.may_miss()) paging.set_may_miss(true);
  if (!paging.may_miss()) return false;
  watch_.turn(true);
  const Geometry& geometry = engine_.geometry();
  for (std::uint64_t bytes = 0; survey_chunk_ < geometry.chunks(); ++survey_chunk_) {
    if (bytes >= kSurveyBytesPerSlice) return true;
    const std::uint64_t used = used_bytes(survey_chunk_);
    if (used != 0 && !watch_.resident(geometry.chunk(survey_chunk_), used)) {
      survey_stalled_ = true;
      return false;
    }
    bytes += used;
  }
  survey_chunk_ = 0;
  // While it stayed, earlier chunks may have left memory.
  if (std::exchange(survey_stalled_, false)) return true;
  paging.set_may_miss(false);
  return false;
}

void read_pages(Engine& engine, std::span<const PageRange> ranges) {
  const Medium& medium = engine.pool().medium();
  for (const PageRange& range : ranges) medium.read_ahead(Offset{range.at}, range.bytes);
  for (const PageRange& range : ranges) {
    if (!medium.can_read(Offset{range.at}, range.bytes)) engine.report_read_error(range);
    engine.count_disk_reads(1, range.bytes);
  }
}

bool SlowReader::read(std::vector<PageRange>& ranges, std::chrono::milliseconds now) {
  if (now < next_read_) {
    ranges.clear();
    return false;
  }
  release_oldest();
  borrowed_[1].swap(ranges);
  read_pages(engine_, borrowed_[1]);
  std::uint64_t bytes = 0;
  for (const PageRange& range : borrowed_[1]) bytes += range.bytes;
  next_read_ = now + std::chrono::milliseconds(bytes / kSlowBytesPerMilli);
  return true;
}

void SlowReader::release_oldest() {
  if (!borrowed_[0].empty()) engine_.pool().paging().set_may_miss(true);
  for (const PageRange& range : borrowed_[0])
    engine_.pool().medium().drop_pages(Offset{range.at}, range.bytes);
  borrowed_[0].clear();
  borrowed_[0].swap(borrowed_[1]);
}

void SlowReader::release_all() {
  release_oldest();
  release_oldest();
}

}  // namespace dewar::storage
