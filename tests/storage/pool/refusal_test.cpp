// A file that is not understood is not touched.
#include <sys/stat.h>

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

void expect_refused_even_on_damage(PoolFile& pool, const std::string& cause) {
  pool.options.format_if_damaged = true;
  expect_refused_untouched(pool, cause);
}

void expect_formatted_on_damage(PoolFile& pool, const std::string& cause) {
  pool.options.format_if_damaged = true;
  pool.options.size_if_new = kMinPoolBytes;
  {
    Store store(pool.options);
    CHECK(name(store.report().start) == "discarded");
    CHECK_THAT(store.report().discard_reason, Has(cause));
    CHECK(contents_of(store, pool.written).empty());
    REQUIRE(populate(store));
  }
  expect_start(pool, Start::Recovered);
}

}  // namespace

TEST_CASE("A foreign file is refused untouched") {
  PoolFile pool;
  const std::string zeros(kMinPoolBytes, '\0');
  const std::string files[] = {"x", "REDIS0011" + text_of(100'000, 1), zeros + "x", "x" + zeros};
  pool.edit([&, index = GENERATE(0, 1, 2, 3)](std::string& image) { image = files[index]; });
  expect_refused_even_on_damage(pool, "it is not a Dewar pool");
}

TEST_CASE("A truncated pool is refused untouched") {
  PoolFile pool(GENERATE(Stop::Clean, Stop::Killed));
  const std::uint64_t size = GENERATE(8U, 300U, 9000U, 16384U, 100'000U, kSmallPoolBytes - 1);
  pool.edit([&](std::string& image) { image.resize(size); });
  expect_refused_untouched(pool, "it is truncated");
  expect_formatted_on_damage(pool, "it is truncated");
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
    if (change == 3) put_state(image, State::Features, Word{1} << 20);
    if (GENERATE(false, true)) image.resize(9000);
  });
  expect_refused_even_on_damage(pool, "newer format");
}

TEST_CASE("A pool whose features cannot be read is refused untouched") {
  PoolFile pool;
  for (const unsigned copy : {0U, 1U}) pool.flip(state_offset(State::Features, copy));
  expect_refused_even_on_damage(pool, "feature word are damaged");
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
  expect_formatted_on_damage(pool, "both superblocks are damaged");
}

TEST_CASE("Damaged superblocks of a later version are never formatted") {
  PoolFile pool;
  for (const Offset at : kSuperblocks) pool.flip(at + offsetof(Superblock, version), 1);
  expect_refused_even_on_damage(pool, "may hold a newer format");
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

}  // namespace dewar::storage::sample
