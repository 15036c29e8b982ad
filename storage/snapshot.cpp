#include "storage/snapshot.h"

#include "storage/session.h"
#include "storage/transactions/snapshot_walk.h"
#include "storage/txn.h"

namespace dewar::storage {

Snapshot::Snapshot(Session& session, SnapshotSink& early, OnFlush on_flush,
                   Visitor<void(Txn&)> at_start)
    : session_(session) {
  Engine& engine = session.txn_core().engine();
  Txn txn(session, Intent::Read);
  txn.declare_all();
  if (engine.snapshot() != nullptr) throw std::logic_error("a snapshot is being taken already");
  at_start(txn);
  walk_ = std::make_unique<SnapshotWalk>(engine, early, on_flush);
  engine.set_snapshot(walk_.get());
}

Snapshot::~Snapshot() {
  SessionState& session = session_.txn_core().session();
  session.lock_exclusive();
  session.engine().set_snapshot(nullptr);
  session.unlock();
  walk_->abandon(session);
  session.unlock();
}

bool Snapshot::step(SnapshotSink& sink) {
  Txn txn(session_, Intent::Read);
  const bool more = walk_->step(session_.txn_core(), sink);
  if (txn.commit() != Status::Ok) throw SnapshotError("the pool could not be synced");
  return more;
}

bool Snapshot::read_large(SnapshotSink& sink) {
  const Txn txn(session_, Intent::Read);
  return walk_->read_frozen(session_.txn_core(), sink);
}

bool Snapshot::withholds_room() const {
  return session_.txn_core().engine().allocator().holds().withholds_room();
}

}  // namespace dewar::storage
