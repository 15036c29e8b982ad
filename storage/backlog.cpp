#include "storage/backlog.h"

#include "storage/session.h"
#include "storage/store.h"
#include "storage/transactions/txn_core.h"
#include "storage/txn.h"

namespace dewar::storage {
namespace {

ChunkId chunks_for(Engine& engine, std::uint64_t bytes) {
  return static_cast<ChunkId>(std::clamp<std::uint64_t>(
      bytes / engine.geometry().chunk_bytes(), 1, std::max(engine.allocator().usable() / 4, 1U)));
}

}  // namespace

Backlog::Backlog(const Store& store) : engine_(*store.engine_), ring_(engine_.backlog()) {}

void Backlog::recover(Session& session) {
  const Key key = session.key(BacklogRing::kKey);
  Txn txn(session, Intent::Shrink);
  txn.declare_all();
  const Item item = txn.find(kSystemDb, key, Touch::None);
  std::uint64_t salt = 0;
  if (item.type == Type::String && txn.string_size(item) == sizeof salt) {
    txn.read(item, 0, {reinterpret_cast<char*>(&salt), sizeof salt});
    const Extents* const runs = session.txn_core().extents_of(kSystemDb, key);
    if (runs != nullptr && ring_.adopt(ring_.chunks_of(*runs), salt)) return;
  }
  if (txn.erase(kSystemDb, key)) engine_.report_damage("the replication backlog is bad");
  static_cast<void>(txn.commit());
}

Status Backlog::open(Session& session, std::uint64_t bytes, std::uint64_t offset, Db db) {
  if (offset > BacklogRing::kMostOffset) return Status::TooLarge;
  if (!engine_.pool().use_features(kFeatureBacklog)) return Status::SyncFailed;
  close(session);
  return replace(session, bytes, Start{offset, db});
}

void Backlog::resize(Session& session, std::uint64_t bytes) {
  const ChunkId chunks = chunks_for(engine_, bytes);
  if (ring_.exists() && chunks != ring_.chunks() && chunks <= engine_.allocator().spare())
    static_cast<void>(replace(session, bytes, std::nullopt));
}

Status Backlog::replace(Session& session, std::uint64_t bytes, std::optional<Start> given) {
  TxnCore& core = session.txn_core();
  const Key key = session.key(BacklogRing::kKey);
  Txn txn(session, Intent::Shrink);
  txn.declare_all();
  core.forbid_eviction();
  const Start start = given.value_or(Start{ring_.end(), ring_.relayed_database()});
  const std::uint64_t salt = core.session().random().next();
  txn.put(kSystemDb, key, {reinterpret_cast<const char*>(&salt), sizeof salt});
  core.add_runs(kSystemDb, key,
                std::clamp<ChunkId>(engine_.allocator().spare(), 1, chunks_for(engine_, bytes)));
  if (!core.usable()) return core.status();
  std::vector<Offset> chunks = ring_.chunks_of(*core.extents_of(kSystemDb, key));
  BacklogRing::format(core.session().persister(), chunks[0], start.offset, start.db);
  // The old ring's chunks are free by then, but nothing reuses them while the store is locked.
  return txn.commit([&] {
    ring_.adopt(std::move(chunks), salt);
    engine_.apply_limits();
  });
}

void Backlog::close(Session& session) {
  if (!ring_.exists()) return;
  Txn txn(session, Intent::Shrink);
  txn.declare_all();
  txn.erase(kSystemDb, session.key(BacklogRing::kKey));
  static_cast<void>(txn.commit([this] {
    ring_.drop();
    engine_.apply_limits();
  }));
}

void Backlog::set_follows(bool follows) noexcept {
  ring_.set_follows(follows);
  engine_.apply_limits();
}

void Backlog::forget_database() noexcept { ring_.forget_database(); }
bool Backlog::follows() const { return ring_.follows(); }
bool Backlog::exists() const { return ring_.exists(); }
std::uint64_t Backlog::start() const { return ring_.start(); }
std::uint64_t Backlog::end() const { return ring_.end(); }
std::uint64_t Backlog::capacity() const { return ring_.capacity(); }
Db Backlog::relayed_database() const { return ring_.relayed_database(); }
std::uint64_t Backlog::failures_to_make_room() const { return engine_.failures_to_make_room(); }
std::uint64_t Backlog::losses() const { return engine_.pool().losses(); }

void Backlog::keep_headroom(std::uint64_t ring_bytes) {
  engine_.keep_headroom(ring_bytes != 0 ? chunks_for(engine_, ring_bytes) : 0);
}

std::uint64_t Backlog::missing_headroom() const {
  return std::uint64_t{engine_.allocator().above_goal()} * engine_.geometry().chunk_bytes();
}

bool Backlog::attach(BacklogReader& reader, std::uint64_t offset) {
  return ring_.attach(reader, offset);
}
void Backlog::detach(BacklogReader& reader) noexcept { ring_.detach(reader); }
std::string_view Backlog::peek(const BacklogReader& reader) const { return ring_.peek(reader); }
bool Backlog::sleep(BacklogReader& reader) { return ring_.sleep(reader); }

}  // namespace dewar::storage
