// Making, growing, checking and formatting a pool.
#include <sys/stat.h>

#include "tests/storage/sample_file.h"

namespace dewar::storage::sample {

using test::Has;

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

}  // namespace dewar::storage::sample
