// Durable allocations of 128 to 448 KiB until the pool is full. Neither side writes the blocks.
#include <fmt/core.h>

#include "bench/storage/bench.h"
#include "storage/engine/engine.h"

#ifdef DEWAR_HAVE_libpmemobj
#include <libpmemobj.h>
#endif

namespace dewar::bench {
namespace {

constexpr std::uint64_t kAllocationPool = std::uint64_t{2} << 30;
constexpr std::uint32_t kAllocationChunk = 64 << 10;

// Returns microseconds for each, and how many there were.
template <class Allocate>
Figures allocate_until_full(Allocate allocate) {
  double count = 0;
  const double took = seconds([&] {
    while (allocate()) ++count;
  });
  return {1e6 * took / count, count};
}

Figures allocate_runs(const std::string& path, std::uint32_t bytes) {
  using namespace storage;
  Options options = pool_options(path, kAllocationPool);
  options.shape.chunk_bytes = kAllocationChunk;
  Engine engine(options, open_medium(path, Access::Serve, kAllocationPool));
  recover(engine, 1);
  engine.set_limits(options.limits);
  Persister out = engine.pool().persister();
  Heap& heap = engine.databases().keyspace(0).heap;
  // What a large write does for its extents, and the persist that it would share with their bytes.
  return allocate_until_full([&] {
    for (ChunkId left = bytes / kAllocationChunk; left > 0;) {
      const SlotRef run = engine.allocator().take_run(heap, left, Reserve::Keep);
      if (run == SlotRef::None) return false;
      const ChunkId chunk = engine.geometry().chunk_of(run);
      const Offset entry = engine.geometry().format_word(chunk);
      out.store(
          entry,
          ChunkFormat{ChunkFormat::Kind::Run, engine.map().run_chunks(chunk), heap.keyspace}.encode(
              entry));
      out.store(engine.map().word_offset(run),
                CommitWord::extent(engine.map().word_offset(run), run, 0));
      left -= engine.map().run_chunks(chunk);
    }
    out.barrier(Barrier::Fill);
    return true;
  });
}

}  // namespace

void run_allocation(const Folders& folders) {
  fmt::print(
      "| KiB | Dewar, µs | Blocks | pmemobj_alloc, µs | Blocks | Latency cut by "
      "|\n|---|---|---|---|---|---|\n");
  for (const std::uint32_t kib : {128, 256, 384, 448}) {
    const Figures ours = isolated(folders.memory, Flush::Forced, [kib](const std::string& path) {
      return allocate_runs(path, kib << 10);
    });
    fmt::print("| {} | {:.2f} | {} |", kib, ours[0], ours[1]);
#ifdef DEWAR_HAVE_libpmemobj
    const Figures theirs = isolated(folders.memory, Flush::Forced, [kib](const std::string& path) {
      PMEMobjpool* pool = pmemobj_create(path.c_str(), "blocks", kAllocationPool, 0600);
      require(pool != nullptr, "creating a libpmemobj pool");
      PMEMoid block{};
      return allocate_until_full([&] {
        return pmemobj_alloc(pool, &block, std::size_t{kib} << 10, 1, nullptr, nullptr) == 0;
      });
    });
    fmt::print(" {:.2f} | {} | {:.0f}% |\n", theirs[0], theirs[1], 100 * (1 - ours[0] / theirs[0]));
#else
    fmt::print(" not installed at build time | | |\n");
#endif
  }
}

}  // namespace dewar::bench
