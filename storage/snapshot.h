// Every key as it was at one moment, read while writes go on. A store has one at a time.
//
// Nothing is forked, and nobody waits for a large value. The memory that it takes is a few bits for
// each key, and under 1% of each large value that is waiting to be read.
#pragma once

#include <memory>

#include "storage/base/snapshot_sink.h"
#include "storage/base/visitor.h"

namespace dewar::storage {

class Session;
class SnapshotWalk;
class Txn;

// It has the session to itself. After any exception it must be destroyed.
class Snapshot {
 public:
  // `at_start` runs at the snapshot's moment, with the whole store locked. Writers give `early` the
  // keys that they are about to change, from any thread and with those keys locked.
  Snapshot(Session& session, SnapshotSink& early, OnFlush on_flush, Visitor<void(Txn&)> at_start);
  ~Snapshot();
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  // Reads a few keys, which are locked while the sink has them. False at the end, after which
  // `early` gets no more keys.
  [[nodiscard]] bool step(SnapshotSink& sink);
  // Reads one of the large values that step() and writers leave for later. Nothing is locked, so
  // the sink may wait. False if there is none for now.
  [[nodiscard]] bool read_large(SnapshotSink& sink);
  // Whether writers have freed room that stays in use until large values have been read.
  [[nodiscard]] bool withholds_room() const;

 private:
  Session& session_;
  std::unique_ptr<SnapshotWalk> walk_;
};

}  // namespace dewar::storage
