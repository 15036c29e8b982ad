// 4 KiB pages, in Dewar and in the other ways to keep them. Nobody's pool is prefaulted, so a first
// write includes its page faults.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <optional>
#include <vector>

#include "bench/storage/bench.h"
#include "storage/base/hashing.h"

#ifdef DEWAR_HAVE_libpmemobj
#include <libpmemobj.h>
#endif
#ifdef DEWAR_HAVE_libpmemblk
#include <libpmemblk.h>
#endif
#ifdef DEWAR_HAVE_libpmemkv
#include <libpmemkv.h>
#endif
#ifdef DEWAR_HAVE_memkind
#include <memkind.h>
#endif

namespace dewar::bench {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::uint64_t kPages = 100'000;
constexpr std::uint64_t kPagePool = std::uint64_t{1} << 30;

// Each has write(number, page, first), read(number, page), overhead(), and reopen() if it can.
class DewarPages {
 public:
  explicit DewarPages(const std::string& path) : options_(pool_options(path, kPagePool)) {
    reopen();
  }
  void write(std::uint64_t number, const std::string& page, bool /*first*/) {
    put(*session_, bytes_of(number), page);
  }
  void read(std::uint64_t number, std::string& page) { get(*session_, bytes_of(number), page); }
  double overhead() {
    return static_cast<double>(store_->stats().pool_used) / kPages + sizeof(std::uint64_t) - kPage;
  }
  void close() {
    session_.reset();
    store_.reset();
  }
  void reopen() { session_.emplace(store_.emplace(options_)); }

 private:
  storage::Options options_;
  std::optional<storage::Store> store_;
  std::optional<storage::Session> session_;
};

#ifdef DEWAR_HAVE_libpmemobj
class ObjPages {
 public:
  explicit ObjPages(std::string path) : path_(std::move(path)) {
    attach(pmemobj_create(path_.c_str(), "pages", kPagePool, 0600));
  }
  void write(std::uint64_t number, const std::string& page, bool first) {
    require(pmemobj_tx_begin(pool_, nullptr, TX_PARAM_NONE) == 0, "pmemobj_tx_begin");
    if (first) {
      pmemobj_tx_add_range_direct(&pages_[number], sizeof(PMEMoid));
      pages_[number] = pmemobj_tx_alloc(kPage, 1);
    } else {
      pmemobj_tx_add_range(pages_[number], 0, kPage);
    }
    std::memcpy(pmemobj_direct(pages_[number]), page.data(), kPage);
    pmemobj_tx_commit();
    require(pmemobj_tx_end() == 0, "pmemobj_tx_end");
  }
  void read(std::uint64_t number, std::string& page) {
    std::memcpy(page.data(), pmemobj_direct(pages_[number]), kPage);
  }
  // Its size class's slack, a 16-byte header, and the pointer that leads to it.
  double overhead() {
    return static_cast<double>(pmemobj_alloc_usable_size(pages_[0]) + 16 + sizeof(PMEMoid) - kPage);
  }
  void close() { pmemobj_close(pool_); }
  void reopen() { attach(pmemobj_open(path_.c_str(), "pages")); }

 private:
  void attach(PMEMobjpool* pool) {
    require(pool != nullptr, "opening a libpmemobj pool");
    pool_ = pool;
    pages_ = static_cast<PMEMoid*>(pmemobj_direct(pmemobj_root(pool, kPages * sizeof(PMEMoid))));
  }
  std::string path_;
  PMEMobjpool* pool_ = nullptr;
  PMEMoid* pages_ = nullptr;
};
#endif

#ifdef DEWAR_HAVE_libpmemblk
class BlkPages {
 public:
  explicit BlkPages(std::string path)
      : path_(std::move(path)), pool_(pmemblk_create(path_.c_str(), kPage, kPagePool, 0600)) {
    require(pool_ != nullptr, "creating a libpmemblk pool");
  }
  void write(std::uint64_t number, const std::string& page, bool /*first*/) {
    require(pmemblk_write(pool_, page.data(), static_cast<long long>(number)) == 0,
            "pmemblk_write");
  }
  void read(std::uint64_t number, std::string& page) {
    pmemblk_read(pool_, page.data(), static_cast<long long>(number));
  }
  double overhead() {
    return static_cast<double>(kPagePool) / static_cast<double>(pmemblk_nblock(pool_)) - kPage;
  }
  void close() { pmemblk_close(pool_); }
  void reopen() { pool_ = pmemblk_open(path_.c_str(), kPage); }

 private:
  std::string path_;
  PMEMblkpool* pool_;
};
#endif

#ifdef DEWAR_HAVE_libpmemkv
class KvPages {
 public:
  explicit KvPages(std::string path) : path_(std::move(path)) { open(true); }
  void write(std::uint64_t number, const std::string& page, bool /*first*/) {
    require(pmemkv_put(db_, bytes_of(number).data(), sizeof number, page.data(), kPage) ==
                PMEMKV_STATUS_OK,
            "pmemkv_put");
  }
  void read(std::uint64_t number, std::string& page) {
    std::size_t size = 0;
    pmemkv_get_copy(db_, bytes_of(number).data(), sizeof number, page.data(), kPage, &size);
  }
  static double overhead() { return -1; }  // it has no way to ask
  void close() { pmemkv_close(db_); }
  void reopen() { open(false); }

 private:
  void open(bool create) {
    pmemkv_config* config = pmemkv_config_new();
    pmemkv_config_put_string(config, "path", path_.c_str());
    pmemkv_config_put_uint64(config, "size", kPagePool);
    pmemkv_config_put_uint64(config, "force_create", create ? 1 : 0);
    require(pmemkv_open("cmap", config, &db_) == PMEMKV_STATUS_OK, "pmemkv_open");
  }
  std::string path_;
  pmemkv_db* db_ = nullptr;
};
#endif

// A table of pages from some allocator, which nothing makes durable.
class HeapPages {
 public:
  explicit HeapPages(std::function<void*()> allocate)
      : allocate_(std::move(allocate)), pages_(kPages) {}
  void write(std::uint64_t number, const std::string& page, bool first) {
    if (first) pages_[number] = allocate_();
    require(pages_[number] != nullptr, "allocating a page");
    std::memcpy(pages_[number], page.data(), kPage);
  }
  void read(std::uint64_t number, std::string& page) {
    std::memcpy(page.data(), pages_[number], kPage);
  }
  static double overhead() { return sizeof(void*); }

 private:
  std::function<void*()> allocate_;
  std::vector<void*> pages_;
};

// In place, so unlike the others a crash can tear a page.
class SyncedPages {
 public:
  explicit SyncedPages(std::string path) : path_(std::move(path)) { reopen(); }
  void write(std::uint64_t number, const std::string& page, bool /*first*/) {
    std::memcpy(base_ + number * kPage, page.data(), kPage);
    require(msync(base_ + number * kPage, kPage, MS_SYNC) == 0, "msync");
  }
  void read(std::uint64_t number, std::string& page) {
    std::memcpy(page.data(), base_ + number * kPage, kPage);
  }
  static double overhead() { return 0; }
  void close() { munmap(base_, kPages * kPage); }
  void reopen() {
    const int file = ::open(path_.c_str(), O_RDWR | O_CREAT, 0600);
    require(file >= 0 && posix_fallocate(file, 0, kPages * kPage) == 0, "making a file");
    base_ = static_cast<char*>(
        mmap(nullptr, kPages * kPage, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    require(base_ != MAP_FAILED && ::close(file) == 0, "mapping a file");
  }

 private:
  std::string path_;
  char* base_ = nullptr;
};

template <class Pages>
Figures measure_pages(Pages pages, std::uint64_t count = kPages) {
  std::string page(kPage, 'x');
  storage::Random random(1);
  const auto write = [&](std::uint64_t number, bool first) {
    std::memcpy(page.data(), &number, sizeof number);
    pages.write(number, page, first);
  };
  const auto check = [&](std::uint64_t number) {
    pages.read(number, page);
    require(page.starts_with(bytes_of(number)), "reading a page back");
  };
  const auto micros = [count](std::uint64_t passes, auto step) {
    return 1e6 / static_cast<double>(passes * count) * seconds([&] {
             for (std::uint64_t i = 0; i < passes * count; ++i) step(i);
           });
  };
  Figures figures{};
  figures[0] = micros(1, [&](std::uint64_t i) { write(i, true); });
  figures[1] = micros(3, [&](std::uint64_t /*i*/) { write(random.below(count), false); });
  figures[2] = micros(3, [&](std::uint64_t /*i*/) { check(random.below(count)); });
  figures[3] = -1;
  figures[4] = pages.overhead();
  if constexpr (requires { pages.reopen(); }) {
    pages.close();
    figures[3] = 1e3 * seconds([&] {
                   pages.reopen();
                   check(count - 1);
                 });
  }
  return figures;
}

}  // namespace

void run_pages(const Folders& folders) {
  fmt::print(
      "| | First write, µs | Overwrite, µs | Read, µs | Reopen, ms | Overhead, bytes a page | "
      "Overwrite / Dewar's |\n|---|---|---|---|---|---|---|\n");
  double ours = 0;
  const auto row = [&](const char* name, const std::function<Figures(const std::string&)>& measure,
                       bool disk = false) {
    const Figures got = isolated(disk ? folders.disk : folders.memory, Flush::Forced, measure);
    if (ours == 0) ours = got[1];
    const auto optional = [](double figure) {
      return figure < 0 ? "" : fmt::format("{:.1f}", figure);
    };
    fmt::print("| {} | {:.2f} | {:.2f} | {:.2f} | {} | {} | {:.2f}x |\n", name, got[0], got[1],
               got[2], optional(got[3]), optional(got[4]), got[1] / ours);
  };
  std::string missing;
  row("Dewar", [](const std::string& path) { return measure_pages(DewarPages(path)); });
#ifdef DEWAR_HAVE_libpmemobj
  row("libpmemobj transaction",
      [](const std::string& path) { return measure_pages(ObjPages(path)); });
#else
  missing += " libpmemobj";
#endif
#ifdef DEWAR_HAVE_libpmemblk
  row("libpmemblk", [](const std::string& path) { return measure_pages(BlkPages(path)); });
#else
  missing += " libpmemblk";
#endif
#ifdef DEWAR_HAVE_libpmemkv
  row("pmemkv", [](const std::string& path) { return measure_pages(KvPages(path)); });
#else
  missing += " pmemkv";
#endif
#ifdef DEWAR_HAVE_memkind
  row("memkind on a file", [&](const std::string& /*path*/) {
    memkind_t kind = nullptr;
    require(memkind_create_pmem(folders.memory.c_str(), kPagePool, &kind) == 0,
            "memkind_create_pmem");
    return measure_pages(HeapPages([kind] { return memkind_malloc(kind, kPage); }));
  });
#else
  missing += " memkind";
#endif
  row("DRAM", [](const std::string& /*path*/) {
    return measure_pages(HeapPages([] { return std::malloc(kPage); }));
  });
  row(
      "msync on the disk",
      [](const std::string& path) { return measure_pages(SyncedPages(path), kPages / 100); }, true);
  if (!missing.empty()) fmt::print("Not installed at build time:{}\n", missing);
}

}  // namespace dewar::bench
