// Opening, judging, refusing and administering pools, on real files.
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "tests/storage/sample_file.h"

namespace dewar::storage::sample {
namespace {

using test::Has;

// Nothing but `format` may change it, whatever is asked of it.
void expect_refused_untouched(PoolFile& pool, const std::string& cause) {
  const std::string before = pool.bytes();
  const std::string& path = pool.options.path;
  Options larger = pool.options;
  larger.size = 2 * kMinPoolBytes;
  for (const std::string& refusal :
       {refusal_to_open(pool.options), refusal_to_open(larger),
        refusal_of([&] { grow_pool(path, larger.size); }), refusal_of([&] { inspect_pool(path); }),
        refusal_of([&] { check_pool(path, {}); })}) {
    CHECK_THAT(refusal, Has(path) && Has(cause));
  }
  CHECK((pool.bytes() == before));
}

void expect_start(PoolFile& pool, Start start) {
  Store store(pool.options);
  CHECK(name(store.report().start) == name(start));
  CHECK(store.report().recovered_keys == pool.written.size());
  CHECK(pool.lost_from(store).empty());
}

// The keys stay gone at the start after that, which has no reason to discard anything.
void expect_discard(PoolFile& pool, const std::string& reason) {
  for (const Start start : {Start::Discarded, Start::Recovered}) {
    Store store(pool.options);
    CHECK(name(store.report().start) == name(start));
    if (start == Start::Discarded) CHECK_THAT(store.report().discard_reason, Has(reason));
    CHECK(contents_of(store, pool.written).empty());
  }
}

Options options_syncing(bool always) {
  Options options = small_pool_options();
  options.sync_always = always;
  return options;
}

void pretend_another_boot(PoolFile& pool) {
  pool.edit([](std::string& image) { put_state(image, State::BootId, 12345); });
}

void switch_to_a_copy(PoolFile& pool) { pool.options.path = pool.dir.write("copy", pool.bytes()); }

struct stat stat_of(const std::string& path) {
  struct stat about {};
  REQUIRE(stat(path.c_str(), &about) == 0);
  return about;
}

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

// ---- What is not understood is not touched.

TEST_CASE("A foreign file is refused untouched") {
  PoolFile pool;
  const std::string zeros(kMinPoolBytes, '\0');
  const std::string files[] = {"x", "REDIS0011" + text_of(100'000, 1), zeros + "x", "x" + zeros};
  pool.edit([&, index = GENERATE(0, 1, 2, 3)](std::string& image) { image = files[index]; });
  expect_refused_untouched(pool, "it is not a Dewar pool");
}

TEST_CASE("A truncated pool is refused untouched") {
  PoolFile pool(GENERATE(Stop::Clean, Stop::Killed));
  const std::uint64_t size = GENERATE(8U, 300U, 9000U, 16384U, 100'000U, kSmallPoolBytes - 1);
  pool.edit([&](std::string& image) { image.resize(size); });
  expect_refused_untouched(pool, "it is truncated");
}

TEST_CASE("A newer format is refused untouched, even if only one superblock says so") {
  PoolFile pool;
  Superblock super = Atlas(pool.bytes()).super;
  std::uint32_t change = GENERATE(0U, 1U, 2U, 3U);
  const Offset copy = kSuperblocks[GENERATE(0, 1)];
  if (change == 0) super.version += 1;
  if (change == 1) super.incompatible_features = 4;
  if (change == 2) super.hash_algorithm += 1;
  super.checksum = superblock_checksum(super);
  pool.edit([&](std::string& image) {
    std::memcpy(&image[raw(copy)], &super, sizeof super);
    if (change == 3) put_state(image, State::Features, 1);
  });
  expect_refused_untouched(pool, "newer format");
}

TEST_CASE("A pool whose features cannot be read is refused untouched") {
  PoolFile pool;
  for (const unsigned copy : {0U, 1U}) pool.flip(state_offset(State::Features, copy));
  expect_refused_untouched(pool, "feature word are damaged");
}

TEST_CASE("A compatible feature that is unknown does no harm") {
  PoolFile pool;
  Superblock super = Atlas(pool.bytes()).super;
  super.compatible_features = 1;
  super.checksum = superblock_checksum(super);
  pool.edit([&](std::string& image) {
    for (const Offset at : kSuperblocks) std::memcpy(&image[raw(at)], &super, sizeof super);
  });
  expect_start(pool, Start::Clean);
}

TEST_CASE("A pool with both superblocks damaged is refused untouched") {
  PoolFile pool;
  for (const Offset at : kSuperblocks) pool.flip(at + 70);
  expect_refused_untouched(pool, "both superblocks are damaged");
}

TEST_CASE("A path that cannot be a pool is refused with its cause") {
  const test::TempDir dir;
  REQUIRE(mkfifo(dir.file("fifo").c_str(), 0600) == 0);
  const std::pair<std::string, std::string> causes[] = {
      {dir.path(), "not an ordinary file"},
      {dir.file("fifo"), "not an ordinary file"},
      {dir.file("missing/pool"), "No such file or directory"},
  };
  Options options = small_pool_options();
  for (const auto& cause : causes) {
    options.path = cause.first;
    CHECK_THAT(refusal_to_open(options), Has(cause.second));
  }
  CHECK(dir.names() == std::vector<std::string>{"fifo"});
}

// ---- Trust after a crash.

TEST_CASE("A pool is trusted after a kill in the same boot") {
  PoolFile pool(Stop::Killed, options_syncing(GENERATE(false, true)));
  expect_start(pool, Start::Recovered);
}

TEST_CASE("A cleanly stopped pool can be copied, and outlives its boot") {
  PoolFile pool;
  pretend_another_boot(pool);
  switch_to_a_copy(pool);
  expect_start(pool, Start::Clean);
}

TEST_CASE("A copy of a dirty pool starts empty") {
  PoolFile pool(Stop::Killed, options_syncing(GENERATE(false, true)));
  switch_to_a_copy(pool);
  expect_discard(pool, "it is a copy");
}

TEST_CASE("A dirty pool can be renamed") {
  PoolFile pool(Stop::Killed);
  const std::string old_path = std::exchange(pool.options.path, pool.dir.file("renamed"));
  REQUIRE(rename(old_path.c_str(), pool.options.path.c_str()) == 0);
  expect_start(pool, Start::Recovered);
}

TEST_CASE("After a host crash, the last run's pool-sync decides and not the next one's") {
  const bool synced = GENERATE(false, true);
  PoolFile pool(Stop::Killed, options_syncing(synced));
  pretend_another_boot(pool);
  pool.options.sync_always = GENERATE(false, true);
  CHECK(inspect_pool(pool.options.path).distrust.empty() == synced);
  synced ? expect_start(pool, Start::Recovered) : expect_discard(pool, "the host went down");
}

TEST_CASE("pool-max-downtime starts empty after a longer gap, and only then") {
  const Stop stop = GENERATE(Stop::Clean, Stop::Killed);
  PoolFile pool(stop);
  pool.options.max_downtime = 10'000;
  if (GENERATE(false, true)) {
    pool.clock.time += 10'001;
    expect_discard(pool, "down for 10.0 s, longer than pool-max-downtime");
  } else {
    pool.clock.time += 10'000;
    expect_start(pool, stop == Stop::Clean ? Start::Clean : Start::Recovered);
  }
}

TEST_CASE("Downtime counts from the last heartbeat, not from the start") {
  PoolFile pool;
  pool.options.max_downtime = 10'000;
  {
    Store store(pool.options);
    pool.clock.time += 3'600'000;
    Session(store).maintain();
  }
  pool.clock.time += 9000;
  expect_start(pool, Start::Recovered);
}

TEST_CASE("Opening a pool without serving it does not shorten its downtime") {
  PoolFile pool;
  pool.options.max_downtime = 10'000;
  pool.clock.time += 9000;
  if (GENERATE(false, true)) {
    grow_pool(pool.options.path, kMinPoolBytes);
  } else {
    const Store killed_in_recovery(pool.options);
  }
  pool.clock.time += 9000;
  expect_discard(pool, "down for 18.0 s");
}

// ---- One owner.

TEST_CASE("A pool in use is refused, but can be inspected") {
  PoolFile pool;
  const std::string& path = pool.options.path;
  CHECK(!inspect_pool(path).in_use);
  Store owner(pool.options);
  const std::string before = pool.bytes();
  for (const std::string& refusal :
       {refusal_to_open(pool.options), refusal_of([&] { format_pool(path, 0); }),
        refusal_of([&] { grow_pool(path, kMinPoolBytes); }),
        refusal_of([&] { check_pool(path, {}); })}) {
    CHECK_THAT(refusal, Has("it is in use by another process"));
  }
  CHECK(inspect_pool(path).in_use);
  CHECK((pool.bytes() == before));
}

TEST_CASE("A start waits for the lock of a process that is being killed") {
  PoolFile pool;
  int ready[2];
  REQUIRE(pipe(ready) == 0);
  const pid_t child = fork();
  if (child == 0) {
    const Store owner(pool.options);
    close(ready[1]);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    raise(SIGKILL);
  }
  close(ready[1]);
  char nothing = 0;
  CHECK(read(ready[0], &nothing, 1) == 0);
  close(ready[0]);
  expect_start(pool, Start::Recovered);
  CHECK(waitpid(child, nullptr, 0) == child);
}

TEST_CASE("The heartbeat keeps a second store off a device until the first is gone") {
  std::string device(kSmallPoolBytes, '\0');
  const auto open_device = [&] {
    return std::make_unique<Store>(small_pool_options(),
                                   std::make_unique<StringMedium>(device, true));
  };
  std::unique_ptr<Store> first = open_device();
  REQUIRE(populate(*first));
  const Contents written = contents_of(*first);
  CHECK_THAT(refusal_of(open_device), Has("perhaps in another container"));
  if (GENERATE(false, true)) CHECK(first->close());
  first.reset();
  CHECK((contents_of(*open_device()) == written));
}

TEST_CASE("Of two stores that find a device blank, the slower leaves the other's pool alone") {
  struct Overtaken final : StringMedium {
    using StringMedium::StringMedium;
    void extend(std::uint64_t /*size*/) override { meanwhile(); }
    std::function<void()> meanwhile;
  };
  std::string device(kSmallPoolBytes, '\0');
  std::optional<Store> quicker;
  const bool still_running = GENERATE(false, true);
  auto medium = std::make_unique<Overtaken>(device, true);
  medium->meanwhile = [&] {
    quicker.emplace(small_pool_options(), std::make_unique<StringMedium>(device, true));
    REQUIRE(populate(*quicker));
    if (!still_running) quicker.reset();
  };
  CHECK_THAT(refusal_of([&] { const Store slower(small_pool_options(), std::move(medium)); }),
             Has("another process"));
  quicker.reset();
  const Store next(small_pool_options(), std::make_unique<StringMedium>(device, true));
  CHECK(next.report().recovered_keys == 47);
}

// ---- Sizes, threads and the tools.

TEST_CASE("A pool is private to its owner, whatever the umask") {
  const mode_t before = umask(0);
  const test::TempDir dir;
  Options options = small_pool_options();
  for (const std::string& path : {dir.file("new"), dir.write("empty", ""),
                                  dir.write("zeros", std::string(kMinPoolBytes, '\0'))}) {
    options.path = path;
    CHECK(Store(options).report().start == Start::Fresh);
  }
  format_pool(dir.write("formatted", "foreign"), kMinPoolBytes);
  umask(before);
  CHECK(dir.names() == std::vector<std::string>{"empty", "formatted", "new", "zeros"});
  for (const std::string& file : dir.names()) {
    CHECK((stat_of(dir.file(file)).st_mode & 0777) == 0600);
  }
}

TEST_CASE("Any number of recovery threads finds the same keys", "[threads]") {
  PoolFile pool(Stop::Killed);
  for (const unsigned threads : {2U, 7U, 64U, 1U}) {
    pool.options.recovery_threads = threads;
    expect_start(pool, Start::Recovered);
  }
}

TEST_CASE("A smaller pool-size is refused untouched, with what to do instead") {
  PoolFile pool;
  const std::string before = pool.bytes();
  pool.options.size = kSmallPoolBytes / 2;
  CHECK_THAT(refusal_to_open(pool.options), Has("cannot shrink") && Has("lower maxmemory"));
  CHECK((pool.bytes() == before));
}

TEST_CASE("Growing keeps every key, and the new room is used") {
  PoolFile pool(GENERATE(Stop::Clean, Stop::Killed));
  // What a crash during an earlier growth may leave past the end must not be taken for tables.
  pool.edit([](std::string& image) { image += image.substr(raw(kLanesOffset)); });
  const std::uint64_t size = kMinPoolBytes + 12'345;
  if (GENERATE(false, true)) {
    grow_pool(pool.options.path, size);
  } else {
    pool.options.size = size;
  }
  pool.options.limits.policy = Policy::NoEviction;
  {
    Store store(pool.options);
    CHECK(store.stats().pool_size == size);
    CHECK(pool.lost_from(store).empty());
    Session session(store);
    const std::string value(size / 2, 'v');
    CHECK(transact(session, [&](Txn& txn) { txn.put(0, session.key("new"), value); }) ==
          Status::Ok);
    pool.written["new"] = "0 1 0 " + value + ",";
  }
  pool.options.size = 0;
  expect_start(pool, Start::Recovered);
  CHECK(pool.log.empty());
}

TEST_CASE("grow refuses to shrink a pool, or to vouch for one that is not trusted") {
  Options options = least_real_pool_options();
  options.size += 1 << 20;
  PoolFile pool(Stop::Killed, options);
  const auto refusal_to_grow = [&](std::uint64_t size) {
    const std::string before = pool.bytes();
    std::string refusal = refusal_of([&] { grow_pool(pool.options.path, size); });
    CHECK((pool.bytes() == before));
    return refusal;
  };
  CHECK_THAT(refusal_to_grow(kMinPoolBytes), Has("cannot shrink"));
  CHECK_THAT(refusal_to_grow(kMaxPoolBytes + 1), Has("out of range"));
  pretend_another_boot(pool);
  CHECK_THAT(refusal_to_grow(2 * kMinPoolBytes), Has("its keys cannot be kept"));
}

TEST_CASE("check and inspect report on a pool without changing it") {
  const Stop stop = GENERATE(Stop::Clean, Stop::Killed);
  PoolFile pool(stop);
  const bool damaged = GENERATE(false, true);
  if (damaged) pool.flip(Atlas(pool.bytes()).head("elsewhere").begin + kPlainKeyOffset + 10);
  const std::string before = pool.bytes();

  std::vector<std::uint64_t> left;
  const CheckReport report =
      check_pool(pool.options.path,
                 [&](std::uint64_t done, std::uint64_t all) { left.push_back(all - done); });
  CHECK(report.records == pool.written.size());
  REQUIRE(report.damaged == (damaged ? 1 : 0));
  if (damaged) CHECK_THAT(report.findings.at(0), Has("in database 1 is bad"));
  CHECK((left.size() > 2 && left.back() == 0 && std::is_sorted(left.rbegin(), left.rend())));

  const PoolInfo info = inspect_pool(pool.options.path);
  CHECK(info.clean == (stop == Stop::Clean));
  CHECK((info.keys[0] == pool.written.size() - 1 && info.keys[1] == 1));
  CHECK((info.size == kSmallPoolBytes && info.starts == 1));
  CHECK(info.last_heartbeat == pool.clock.time);
  CHECK((pool.bytes() == before));
}

TEST_CASE("format leaves an empty pool, whatever was there") {
  Options options = least_real_pool_options();
  options.size *= 2;
  PoolFile pool(Stop::Killed, options);
  const std::string uuid = inspect_pool(pool.options.path).uuid;
  if (GENERATE(false, true))
    pool.edit([](std::string& image) { image.replace(0, 9000, 9000, 'x'); });
  const std::uint64_t size = GENERATE(0U, 1U, 3U) * kMinPoolBytes;
  format_pool(pool.options.path, size);
  CHECK(pool.bytes().size() == (size != 0 ? size : options.size));
  CHECK(inspect_pool(pool.options.path).uuid != uuid);
  CHECK(pool.check().damaged == 0);
  Store store(pool.options);
  CHECK(store.report().start == Start::Clean);
  CHECK(contents_of(store, pool.written).empty());
}

// ---- A full disk.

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
  // As `truncate` makes one, or as `cp` and `tar` may copy one.
  if (GENERATE(false, true)) {
    const Store store(options);
    REQUIRE(truncate(options.path.c_str(), 1 << 20) == 0);
  }
  REQUIRE(truncate(options.path.c_str(), kMinPoolBytes) == 0);
  options.size = 0;
  const Store store(options);
  CHECK(stat_of(options.path).st_blocks * 512 >= static_cast<blkcnt_t>(kMinPoolBytes));
}

TEST_CASE("A small write to a pool on a disk dirties a few pages, not whole large folios") {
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
