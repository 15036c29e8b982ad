// What a pool asks of its disk, and what it does when the disk is full.
#include <sched.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "tests/storage/sample_file.h"

// While it is not zero, this program's fallocate() is that of ZFS with this much free: it reserves
// nothing, and fails if the whole length is more than that.
static off_t free_on_zfs = 0;
extern "C" int fallocate_or_pretend(int fd, int mode, off_t at, off_t length) asm("fallocate");
int fallocate_or_pretend(int fd, int mode, off_t at, off_t length) {
  if (free_on_zfs == 0) return static_cast<int>(syscall(SYS_fallocate, fd, mode, at, length));
  errno = ENOSPC;
  return length > free_on_zfs ? -1 : 0;
}

namespace dewar::storage::sample {
namespace {

using test::Has;

// A tmpfs of 6 MiB that only this process sees.
class SmallDisk {
 public:
  SmallDisk()
      : mounted_(unshare(CLONE_NEWNS) == 0 &&
                 mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                 mount("tmpfs", dir.path().c_str(), "tmpfs", 0, "size=6m") == 0) {
    if (!mounted_) WARN("skipped: mounting a tmpfs needs root");
  }
  ~SmallDisk() {
    if (mounted_) umount2(dir.path().c_str(), MNT_DETACH);
  }
  explicit operator bool() const { return mounted_; }

  void fill() const {
    struct statvfs about {};
    REQUIRE(statvfs(dir.path().c_str(), &about) == 0);
    dir.write("ballast", std::string(about.f_bfree * about.f_bsize, 'x'));
  }

  test::TempDir dir;

 private:
  bool mounted_;
};

}  // namespace

TEST_CASE("A full disk refuses a new or larger pool, and harms nothing") {
  const SmallDisk disk;
  if (!disk) return;
  Options options = least_real_pool_options();
  options.path = disk.dir.file("pool");
  Options too_large = options;
  too_large.size = 2 * kMinPoolBytes;
  CHECK_THAT(refusal_to_open(too_large), Has("No space left on device"));
  CHECK(disk.dir.names().empty());

  PoolFile pool(Stop::Clean, options);
  const std::string before = pool.bytes();
  for (const std::string& refusal :
       {refusal_to_open(too_large), refusal_of([&] { grow_pool(options.path, too_large.size); }),
        refusal_of([&] { format_pool(options.path, too_large.size); })}) {
    CHECK_THAT(refusal, Has("No space left on device"));
  }
  CHECK((pool.bytes() == before));
  disk.fill();
  expect_start(pool, Start::Clean);
  Store store(pool.options);
  churn(store);

  options.path = disk.dir.write("sparse", "");
  REQUIRE(truncate(options.path.c_str(), kMinPoolBytes) == 0);
  CHECK_THAT(refusal_to_open(options), Has("No space left on device"));
}

TEST_CASE("A disk with no room for a redo log is synced without one, and says so") {
  const SmallDisk disk;
  if (!disk) return;
  Options options = least_real_pool_options();
  options.path = disk.dir.file("pool");
  options.sync_always = true;
  options.log_bytes = kMinPoolBytes;
  PoolFile pool(Stop::Killed, options);
  CHECK_THAT(pool.log, Has("no room for a redo log"));
  CHECK(pool.bytes().size() == kMinPoolBytes);
  pretend_another_boot(pool);
  expect_start(pool, Start::Recovered);
}

TEST_CASE("A sparse pool file gets its blocks at the start, not at a write that may fail") {
  const test::TempDir dir;
  Options options = least_real_pool_options();
  options.path = dir.write("pool", "");
  // A sparse file may be made by `truncate`, or by copying a pool with `cp` or `tar`.
  if (GENERATE(false, true)) {
    const Store store(options);
    REQUIRE(truncate(options.path.c_str(), 1 << 20) == 0);
  }
  REQUIRE(truncate(options.path.c_str(), kMinPoolBytes) == 0);
  options.size = 0;
  const Store store(options);
  CHECK(stat_of(options.path).st_blocks * 512 >= static_cast<blkcnt_t>(kMinPoolBytes));
}

TEST_CASE("On ZFS a pool opens although its disk has less free than its size") {
  const test::TempDir dir;
  Options options = least_real_pool_options();
  options.path = dir.write("pool", "");
  REQUIRE(truncate(options.path.c_str(), kMinPoolBytes) == 0);
  const auto refusal_with = [&](off_t free) {
    free_on_zfs = free;
    std::string refusal = refusal_to_open(options);
    free_on_zfs = 0;
    return refusal;
  };
  CHECK(refusal_with(100 << 20) == "it was not refused");
  CHECK(refusal_with(100 << 10) == "it was not refused");
  CHECK_THAT(refusal_with(1), Has("No space left on device"));
}

TEST_CASE("A small write to a pool on a disk dirties a few pages, not whole large folios",
          "[native]") {
  const auto bytes_dirtied = [] {
    const std::string io = read_file("/proc/self/io");
    const std::size_t at = io.find("\nwrite_bytes: ");
    return at == std::string::npos ? 0 : std::stoull(io.substr(io.find(' ', at)));
  };
  StoreFixture fixture(std::uint64_t{32} << 20);
  fixture.open();
  for (int i = 0; i < 20'000; ++i) fixture.client->put(std::to_string(i), pattern(1000, i));
  fixture.options.sync_always = true;
  Client& client = fixture.open();
  const std::uint64_t before = bytes_dirtied();
  for (int i = 0; i < 20; ++i) REQUIRE(client.put(std::to_string(i * 997), "new") == Status::Ok);
  CHECK(bytes_dirtied() - before <= 20 * 8 * kPageBytes);
}

}  // namespace dewar::storage::sample
