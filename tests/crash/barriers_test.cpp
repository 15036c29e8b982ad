// The barriers that simulation_test.cpp does not leave out. Each scenario runs with the barrier,
// and then without it to show the harm.
#include <utility>

#include "storage/pool/pool.h"
#include "tests/crash/scenario.h"
#include "tests/support/catch.h"

namespace dewar::test::sim {
namespace {

using Recovered = std::set<Contents>;

// This many power cuts are enough to find the one harmful subset of a few pending stores.
constexpr unsigned kManyCuts = 160;

struct Omitter final : Observer {
  explicit Omitter(std::optional<Barrier> left_out) : barrier(left_out) {}
  Verdict before_barrier(const Persister* /*writer*/, std::optional<Barrier> why) override {
    return why == barrier ? Verdict::LeaveOut : Verdict::Hold;
  }
  std::optional<Barrier> barrier;
};

void check_needed(Barrier barrier, Disk::Kind kind, const Recovered& allowed, const Contents& harm,
                  const std::function<Recovered(Scenario&)>& scenario) {
  Scenario sound(kind);
  sound.start();
  CHECK(scenario(sound) == allowed);
  Scenario faulty(kind);
  faulty.left_out = barrier;
  faulty.start();
  CHECK(scenario(faulty).contains(harm));
}

}  // namespace

TEST_CASE("a key's old word goes only once its new one is durable", "[barriers]") {
  check_needed(Barrier::Publish, Disk::Kind::Pmem, {{{"k", "old"}}, {{"k", "new"}}}, {},
               [](Scenario& pool) {
                 const auto left_out = std::exchange(pool.left_out, {});
                 put_all(*pool.session, {{"k", "old"}});
                 pool.left_out = left_out;
                 return pool.crashing([&] { put_all(*pool.session, {{"k", "new"}}); }, kManyCuts);
               });
}

TEST_CASE("a run of chunks is durably free before another session takes it", "[barriers]") {
  const Contents wide{{"wide", std::string(4 * kTinyChunk, 'w')}};
  check_needed(Barrier::Release, Disk::Kind::Pmem, {wide}, {{"!damaged", ""}}, [&](Scenario& pool) {
    const std::string half(2 * kTinyChunk, 'h');
    put_all(*pool.session, {{"a", half}, {"b", half}});
    erase(*pool.session, "a");
    erase(*pool.session, "b");
    Session other(*pool.store);
    put_all(other, wide);
    return pool.after_power_cuts();
  });
}

TEST_CASE("a discard that is cut short is finished, even if its reason has gone", "[barriers]") {
  const Contents keys{{"large", std::string(200, 'v')}, {"small", "v"}};
  check_needed(Barrier::DiscardBegin, Disk::Kind::Pmem, {keys, {}}, {{"small", "v"}},
               [&](Scenario& pool) {
                 put_all(*pool.session, keys);
                 pool.clock.time += 2000;
                 pool.options.max_downtime = 1000;
                 Recovered found;
                 pool.at_barrier = [&](Barrier /*why*/) {
                   pool.options.max_downtime = 0;
                   found.merge(pool.after_power_cuts(kManyCuts));
                 };
                 pool.start();
                 pool.at_barrier = {};
                 return found;
               });
}

TEST_CASE("a lane that a killed process committed is flushed before it is redone", "[barriers]") {
  const Contents both{{"a", "1"}, {"b", "2"}};
  check_needed(Barrier::Inherit, Disk::Kind::Pmem, {both, {}}, {{"a", "1"}}, [&](Scenario& pool) {
    const Disk left = pool.killed_at(Barrier::LaneCommit, [&] { put_all(*pool.session, both); });
    return pool.crashing([&] { pool.start(left); }, kManyCuts);
  });
}

TEST_CASE("a redo is durable before its lane is retired", "[barriers]") {
  const Contents both{{"a", "1"}, {"b", "2"}};
  check_needed(Barrier::LaneApply, Disk::Kind::Pmem, {both}, {{"a", "1"}}, [&](Scenario& pool) {
    const Disk left = pool.killed_at(Barrier::LaneApply, [&] { put_all(*pool.session, both); });
    return pool.crashing([&] { pool.start(left.after_losing_all_pending()); }, kManyCuts);
  });
}

TEST_CASE("a word that a killed process stored is flushed before it is served", "[barriers]") {
  const Contents both{{"a", "1"}, {"b", "2"}};
  check_needed(Barrier::Inherit, Disk::Kind::Pmem, {both}, {{"a", "1"}}, [](Scenario& pool) {
    put_all(*pool.session, {{"a", "1"}});
    pool.start(pool.killed_at(Barrier::Publish, [&] { put_all(*pool.session, {{"b", "2"}}); }));
    return pool.after_power_cuts();
  });
}

TEST_CASE("a deadline that a killed process stored is flushed before it is served", "[barriers]") {
  check_needed(Barrier::Inherit, Disk::Kind::Pmem, {{{"k", "v"}}}, {}, [](Scenario& pool) {
    put_all(*pool.session, {{"k", "v"}}, pool.clock.time + 10);
    pool.start(pool.killed_at(Barrier::Publish, [&] {
      Txn txn(*pool.session, Intent::Shrink);
      txn.declare(0, pool.session->key("k"));
      txn.set_expiry(0, pool.session->key("k"), pool.clock.time + 1000);
      REQUIRE(txn.commit() == Status::Ok);
    }));
    pool.clock.time += 20;
    CHECK(get(*pool.session, "k") == "v");
    return pool.after_power_cuts();
  });
}

TEST_CASE("downtime after a power cut counts from the last heartbeat", "[barriers]") {
  for (const Disk::Kind kind : {Disk::Kind::Pmem, Disk::Kind::File}) {
    check_needed(Barrier::Heartbeat, kind, {{{"k", "v"}}}, {}, [](Scenario& pool) {
      pool.options.max_downtime = 1000;
      pool.start();
      put_all(*pool.session, {{"k", "v"}});
      pool.clock.time += 5000;
      pool.session->maintain();
      pool.clock.time += 500;
      return pool.after_power_cuts();
    });
  }
}

TEST_CASE("a feature bit survives a power cut, whatever pool-sync says", "[barriers]") {
  constexpr Word kFeature = Word{1} << 54;
  const auto refused = [](Disk::Kind kind, bool sync_always, std::optional<Barrier> left_out) {
    Omitter omitter(left_out);
    Scenario rig(kind);
    rig.options.sync_always = sync_always;
    Options later = rig.options;
    later.extra_features = kFeature;
    Pool pool(std::make_unique<SimulatedMedium>(rig.disk, &omitter), later);
    REQUIRE(pool.use_features(kFeature));
    return rig.recover(rig.disk.after_losing_all_pending()).contains("!refused");
  };
  for (const Disk::Kind kind : {Disk::Kind::Pmem, Disk::Kind::File}) {
    for (const bool sync_always : {false, true}) {
      CHECK(refused(kind, sync_always, {}));
      CHECK_FALSE(refused(kind, sync_always, Barrier::Feature));
    }
  }
}

TEST_CASE("a quarantine survives a power cut", "[barriers]") {
  const auto remembered = [](Disk::Kind kind, std::optional<Barrier> left_out) {
    Omitter omitter(left_out);
    Scenario rig(kind);
    Pool pool(std::make_unique<SimulatedMedium>(rig.disk, &omitter), rig.options);
    REQUIRE(pool.quarantine(Offset{8 * kPageBytes}, 12));
    Disk image = rig.disk.after_losing_all_pending();
    return Pool(std::make_unique<SimulatedMedium>(image), rig.options).quarantined_bytes();
  };
  for (const Disk::Kind kind : {Disk::Kind::Pmem, Disk::Kind::File}) {
    CHECK(remembered(kind, {}) == kPageBytes);
    CHECK(remembered(kind, Barrier::Quarantine) == 0);
  }
}

TEST_CASE("a store that bypasses the persister is noticed", "[barriers]") {
  Scenario pool(Disk::Kind::Pmem);
  pool.start();
  put_all(*pool.session, {{"k", "v"}});
  CHECK(!pool.disk.bypassed());
  SimulatedMedium(pool.disk).bytes().back() ^= 1;
  CHECK(pool.disk.bypassed());
}

}  // namespace dewar::test::sim
