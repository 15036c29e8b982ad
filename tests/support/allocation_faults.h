// Makes allocations fail on demand: operator new anywhere in the program, and Dewar's own calls of
// malloc, realloc, memkind and anonymous mmap. A test runs an operation with the first allocation
// failing, then the second, and so on until a run ends before its turn has come.
//
// Only the programs in folders named *faults* link this.
#pragma once

#include <cstdint>

namespace dewar::test {

// One may exist at a time.
class AllocationFaults {
 public:
  enum class Mode : bool { Once, FromThenOn };
  enum class Threads : bool { This, Others };

  // Lets `successes` allocations through, and fails the next.
  AllocationFaults(std::uint64_t successes, Mode mode, Threads threads = Threads::This);
  ~AllocationFaults() { stop(); }
  AllocationFaults(const AllocationFaults&) = delete;
  AllocationFaults& operator=(const AllocationFaults&) = delete;

  // Lets all later allocations through. True if any has failed.
  static bool stop();
};

}  // namespace dewar::test
