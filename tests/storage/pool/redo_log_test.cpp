// The redo log of pool-sync always, on real files.
#include "tests/storage/sample_file.h"

namespace dewar::storage::sample {
namespace {

using test::Has;

constexpr std::uint64_t kSampleLogBytes = 256 << 10;
constexpr Offset kSampleLog = LogRing::after(kSmallPoolBytes);

Options logged_options() {
  Options options = small_pool_options();
  options.sync_always = true;
  options.log_bytes = kSampleLogBytes;
  return options;
}

// Simulates a host crash in which only the pages of the header and the log were written back.
void lose_the_page_cache(PoolFile& pool) {
  pool.edit([](std::string& image) {
    REQUIRE(read_state(image.data(), State::LogStart) == Word{0});
    std::fill(&image[raw(kLanesOffset)], &image[kSmallPoolBytes], '\0');
  });
  pretend_another_boot(pool);
}

std::uint64_t logged_bytes(const PoolFile& pool) {
  return read_state(pool.bytes().data(), State::LogDone).value() * kLogUnit;
}

}  // namespace

TEST_CASE("After a host crash, every key comes back from the redo log") {
  PoolFile pool(Stop::Killed, logged_options());
  lose_the_page_cache(pool);

  const std::string before = pool.bytes();
  CHECK(pool.check().records == pool.written.size());
  CHECK(pool.check().damaged == 0);
  CHECK(inspect_pool(pool.options.path).keys[0] == pool.written.size() - 1);
  CHECK((pool.bytes() == before));

  pool.options.sync_always = GENERATE(false, true);
  pool.options.size = GENERATE(std::uint64_t{0}, 4 * kSmallPoolBytes);
  for (int start = 0; start < 2; ++start) {
    Store store(pool.options);
    CHECK(pool.lost_from(store).empty());
    CHECK(store.stats().corrupt_records == 0);
  }
}

TEST_CASE("A pool whose redo log is damaged is not trusted, in any boot") {
  PoolFile pool(Stop::Killed, logged_options());
  if (GENERATE(false, true)) lose_the_page_cache(pool);
  SECTION("the first entry's length") { pool.flip(kSampleLog + offsetof(LogEntry, what), 50); }
  SECTION("an early entry, of which the header on the disk knows nothing") {
    pool.edit([](std::string& image) { put_state(image, State::LogDone, 0); });
    pool.flip(kSampleLog + sizeof(LogEntry));
  }
  SECTION("the last entry's payload") { pool.flip(kSampleLog + (logged_bytes(pool) - kLogUnit)); }
  SECTION("the file is cut to the pool's size") {
    pool.edit([](std::string& image) { image.resize(kSmallPoolBytes); });
  }
  CHECK(pool.check().findings.at(0) == "the redo log is bad");
  CHECK_THAT(inspect_pool(pool.options.path).distrust, test::Has("its redo log is damaged"));
  Store store(pool.options);
  CHECK(pool.lost_from(store).size() == pool.written.size());
  CHECK_THAT(store.report().discard_reason, test::Has("its redo log is damaged"));
}

TEST_CASE("A redo log is no part of the pool's size") {
  Options options = logged_options();
  options.size = kMinPoolBytes;
  PoolFile pool(GENERATE(Stop::Clean, Stop::Killed), options);
  CHECK(pool.bytes().size() == kMinPoolBytes + kSampleLogBytes);
  CHECK(inspect_pool(pool.options.path).size == kMinPoolBytes);
  CHECK(Store(pool.options).stats().pool_size == kMinPoolBytes);
  format_pool(pool.options.path, 0);
  CHECK(pool.bytes().size() == kMinPoolBytes);
}

TEST_CASE("Random overwrites under pool-sync always share the pool's pages") {
  constexpr unsigned kKeys = 20'000;
  constexpr unsigned kBatch = 500;
  Options options = logged_options();
  options.size = kMinPoolBytes * 2;
  options.shape = {};
  PoolFile pool(Stop::Clean, options);
  Store store(pool.options);
  Session session(store);
  Random random(1);
  unsigned writes = 0;
  const auto write_batch = [&] {
    const Status status = transact(session, [&](Txn& txn) {
      for (const unsigned end = writes + kBatch; writes < end; ++writes) {
        const std::string name = std::to_string(writes < kKeys ? writes : random.below(kKeys));
        txn.put(0, session.key(name), fmt::format("<{}>{:100}", writes / kBatch, ""));
      }
    });
    REQUIRE(status == Status::Ok);
  };
  while (writes < 4 * kKeys) write_batch();

  const std::string image = pool.bytes().substr(0, options.size);
  const std::string mark = fmt::format("<{}> ", writes / kBatch - 1);
  std::set<std::size_t> pages;
  for (std::size_t at = image.find(mark); at != std::string::npos; at = image.find(mark, at + 1))
    pages.insert(at / kPageBytes);
  CHECK(pages.size() > kBatch * 100 / kPageBytes);
  CHECK(pages.size() < kBatch / 5);
}

}  // namespace dewar::storage::sample
