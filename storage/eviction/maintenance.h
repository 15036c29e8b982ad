// Background work, in slices short enough that no client notices one.
#pragma once

#include <chrono>

#include "storage/eviction/page_keeper.h"
#include "storage/eviction/reclaimer.h"

namespace dewar::storage {

class Maintenance {
 public:
  Maintenance(SessionState& session, IndexOps& keys, Reclaimer& reclaimer);
  // Does one slice of work, and returns how long to sleep before the next.
  std::chrono::milliseconds step();
  // Runs another's slice of work as it runs its own. The slice says whether it has more to do.
  bool run_other(Visitor<bool()> job, bool reads_slowly) {
    return run(job, reads_slowly ? &other_reader_ : nullptr);
  }

 private:
  // Each says whether it has more to do at once.
  bool expire();
  bool free_parts();
  bool keep_to_limits();
  bool scrub();
  void watch_the_file();
  // Runs a job, and then reads the pages that it missed, with no lock held. With `slowly`, that is
  // done at a pace that clients do not notice.
  bool run(Visitor<bool()> job, SlowReader* slowly = nullptr);

  SessionState& session_;
  Engine& engine_;
  IndexOps& keys_;
  Reclaimer& reclaimer_;
  Millis last_heartbeat_ = 0;
  bool at_its_path_ = true;
  std::chrono::milliseconds rested_{0};
  ChunkId scrub_chunk_;
  std::uint32_t scrub_index_ = 0;
  unsigned scrub_reads_ = 0;  // at this place
  PageKeeper keeper_{engine_};
  SlowReader expiry_reader_{engine_};
  SlowReader scrub_reader_{engine_};
  SlowReader other_reader_{engine_};
};

}  // namespace dewar::storage
