// One seed is one pool's history: it is created, and then lives through several processes that each
// run random transactions and end in a clean stop, kill -9, a power cut or a failed sync. At their
// barriers, also those of opening and recovery, crash images are made, recovered and checked.
// Between its first steps and its last, a process may run many that only age the pool.
#pragma once

#include <map>
#include <string>

#include "tests/crash/disk.h"

namespace dewar::test::sim {

struct Plan {
  std::uint64_t seed = 0;
  std::optional<Disk::Kind> kind;  // or the seed chooses

  // A fault in the protocol, for the simulation to find.
  enum class Phase : std::uint8_t { Opening, Serving, Closing };
  struct Omission {
    std::optional<Barrier> barrier;  // or the sync of the whole pool
    Phase phase;
  };
  std::optional<Omission> omission;
};

struct Outcome {
  std::uint64_t images = 0;
  std::uint64_t trace = 0;                       // a hash of all the images
  std::map<std::string, std::uint64_t> reached;  // what happened while images were being made
  std::string violation;                         // the first; empty if there was none
};

// Adds to `outcome`.
void simulate(const Plan& plan, Outcome& outcome);

}  // namespace dewar::test::sim
