// Expiry of hash fields, with each of its allocations failing in turn.
#include "storage/base/no_fail.h"
#include "tests/storage/sample_pool.h"
#include "tests/support/allocation_faults.h"
#include "tests/support/catch.h"

namespace dewar::storage::sample {
namespace {

// Runs `expire` on a pool with expired fields, and then lets the background finish. Returns what
// the pool holds with the clock set back, when only the fields that were removed are missing.
Contents after_expiry(const std::function<void(Session&)>& expire) {
  std::string pool(kSmallPoolBytes, '\0');
  SetClock clock;
  Options options = small_pool_options();
  options.clock = &clock;
  {
    Store store(options, std::make_unique<StringMedium>(pool));
    REQUIRE(add_expiring_hashes(store, clock.now()));
    Session session(store);
    expire(session);
    for (int slice = 0; slice < 3; ++slice) session.maintain();
  }
  clock.time = 1;
  Store store(options, std::make_unique<StringMedium>(pool));
  return contents_of(store);
}

}  // namespace

TEST_CASE("expiry of fields that runs out of memory damages nothing, and is done later") {
  using test::AllocationFaults;
  const bool by_command = GENERATE(false, true);
  const auto mode = GENERATE(AllocationFaults::Mode::Once, AllocationFaults::Mode::FromThenOn);
  const Contents expected = after_expiry([](Session& /*session*/) {});
  const std::string& small = expected.at("small expiring hash");
  REQUIRE(std::count(small.begin(), small.end(), ',') == 4);  // two fields and their values

  std::uint64_t successes = 0;
  for (bool fired = true; fired; ++successes) {
    const Contents found = after_expiry([&](Session& session) {
      const AllocationFaults faults(successes, mode);
      best_effort([&] {
        if (!by_command) return void(session.maintain());
        transact(session, [&](Txn& txn) {
          for (const char* name : {"small expiring hash", "large expiring hash"})
            txn.find(0, session.key(name));
        });
      });
      fired = AllocationFaults::stop();
    });
    INFO("allocation " << successes + 1);
    REQUIRE((found == expected));
  }
  CHECK(successes > 5);
}

}  // namespace dewar::storage::sample
