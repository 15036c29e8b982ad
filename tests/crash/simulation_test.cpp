// DEWAR_CRASH_IMAGES=10000000 makes a longer run, and DEWAR_CRASH_SEED=N starts from that seed.
#include "tests/crash/simulation.h"

#include <cstdio>
#include <cstdlib>

#include "tests/support/catch.h"

namespace dewar::test::sim {
namespace {

// CMake chooses by the kind of build.
#ifndef DEWAR_CRASH_IMAGES
#define DEWAR_CRASH_IMAGES 5000
#endif

// A search goes on until it has found what it is for, but not past this. Searches check the
// simulation itself, and a sanitizer would only slow them.
#ifdef DEWAR_SANITIZED
constexpr std::uint64_t kMostImagesToSearch = 0;
#else
constexpr std::uint64_t kMostImagesToSearch = 400'000;
#endif

std::uint64_t number_from_environment(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

// The first that the simulation has not reached, or nothing.
std::string first_unreached(const Outcome& outcome) {
  std::vector<std::string> paths{
      // Commands.
      "new key", "overwrite", "delete", "rename", "new deadline", "large value", "flush",
      "flush of all databases", "swap", "expiry on use", "shortcut: read", "shortcut: new key",
      "shortcut: overwrite", "upload: stored", "upload: given up",
      // Commits.
      "lane", "lane overflow", "group commit", "two transactions at once",
      "rollback for lack of room", "rollback by the caller", "release of extents",
      "expiry after a rollback",
      // The redo log.
      "log: commit", "log: too short for a commit", "log: checkpoint", "log: resumed",
      "log: redone and dropped", "everysec: sync", "everysec: checkpoint", "everysec: a full ring",
      "everysec: a power cut goes back",
      // Making room.
      "expiry by a sweep", "eviction", "relocation: head", "relocation: extent",
      "relocation: head with extents", "chunk reassignment",
      // Large collections.
      "parts: split", "parts: merge", "parts: compaction", "parts: move", "parts: conversion",
      "parts: staged conversion", "parts: freeing", "stream: pending entries",
      // Deadlines of hash fields.
      "fields: expiry on use", "fields: expiry by a sweep", "fields: the last expire",
      "fields: many expire at once",
      // Starting.
      "creation", "growth", "discard", "recovery: redo", "recovery: repair", "start: fresh",
      "start: clean", "start: recovered", "start: discarded", "a copy of a clean pool",
      // Ending.
      "a death while opening", "a death between two stores", "a power cut, then more work",
      "a lost page cache, then more work", "kill -9 with stores pending, then more work",
      "a failed sync", "a failed sync while opening"};
  for (const std::string type : {"string", "list", "set", "sorted set", "hash", "stream"})
    paths.insert(paths.end(), {"append: " + type, "rewrite: " + type});
  for (const std::string mode :
       {"pmem", "pool-sync no", "pool-sync everysec", "pool-sync always", "no redo log"})
    paths.push_back("growth while serving: " + mode);
  for (const std::string crash : {"image: a power cut", "image: kill -9", "image: a copy"})
    paths.insert(paths.end(), {crash + " on pmem", crash + " on a file"});
  for (const std::string& path : paths) {
    if (!outcome.reached.contains(path)) return path;
  }
  return {};
}

}  // namespace

TEST_CASE("every crash image recovers to a state that the promises allow", "[simulation]") {
  const std::uint64_t images = number_from_environment("DEWAR_CRASH_IMAGES", DEWAR_CRASH_IMAGES);
  const std::uint64_t first_seed = number_from_environment("DEWAR_CRASH_SEED", 0);
  Plan plan;
  Outcome outcome;
  for (plan.seed = first_seed; outcome.images < images || (outcome.images < kMostImagesToSearch &&
                                                           !first_unreached(outcome).empty());
       ++plan.seed) {
    simulate(plan, outcome);
    if (!outcome.violation.empty()) FAIL(outcome.violation);
  }
  if (kMostImagesToSearch != 0) CHECK_THAT(first_unreached(outcome), Catch::Matchers::Equals(""));
  std::printf("crash simulation: %ju images of %ju pools\n", std::uintmax_t{outcome.images},
              std::uintmax_t{plan.seed - first_seed});
}

TEST_CASE("a seed replays the same images, with two sessions too", "[simulation][threads]") {
  std::array<Outcome, 2> outcomes;
  for (Outcome& outcome : outcomes) {
    for (Plan plan; !outcome.reached.contains("two transactions at once"); ++plan.seed) {
      simulate(plan, outcome);
      REQUIRE(outcome.violation.empty());
    }
  }
  CHECK(outcomes[0].images == outcomes[1].images);
  CHECK(outcomes[0].trace == outcomes[1].trace);
}

#ifndef DEWAR_SANITIZED
// barriers_test.cpp and redo_log_test.cpp have the rest, which need a particular scenario.
TEST_CASE("the simulation finds a violation when a barrier is left out", "[simulation][barriers]") {
  using enum Barrier;
  using enum Plan::Phase;
  using enum Disk::Kind;
  struct Case {
    std::optional<Barrier> barrier;
    Plan::Phase phase;
    Disk::Kind kind;
  };
  const std::vector<Case> cases{
      {Fill, Serving, Pmem},        {Retire, Serving, Pmem},       {LaneCommit, Serving, Pmem},
      {LaneApply, Serving, Pmem},   {LaneRetire, Serving, Pmem},   {ChunkFree, Serving, Pmem},
      {ChunkZero, Serving, Pmem},   {ChunkPublish, Serving, Pmem}, {FormatBegin, Opening, Pmem},
      {FormatBody, Opening, Pmem},  {DiscardWipe, Opening, File},  {GrowTables, Opening, Pmem},
      {GrowTables, Serving, Pmem},  {GrowSize, Serving, Pmem},     {RunIdentity, Opening, Pmem},
      {RunStatus, Opening, File},   {Repair, Opening, Pmem},       {LogCommit, Serving, File},
      {Checkpoint, Serving, File},  {LogStart, Serving, File},     {LogSync, Serving, File},
      {LogInherit, Opening, File},  {Clean, Closing, File},        {std::nullopt, Opening, File},
      {std::nullopt, Closing, File}};
  for (const Case& omitted : cases) {
    Plan plan{0, omitted.kind, Plan::Omission{omitted.barrier, omitted.phase}};
    Outcome outcome;
    for (; outcome.violation.empty() && outcome.images < kMostImagesToSearch; ++plan.seed)
      simulate(plan, outcome);
    INFO("omitted " << &omitted - cases.data());
    CHECK(!outcome.violation.empty());
  }
}
#endif

}  // namespace dewar::test::sim
