#include "storage/session.h"

#include "storage/maintenance.h"
#include "storage/worker.h"

namespace dewar::storage {
namespace {

constexpr std::uint64_t kPrefetchedBytes = 256;

}  // namespace

Session::Session(Store& store, Listener* listener)
    : worker_(std::make_unique<Worker>(*store.engine_, listener)) {}

Session::~Session() = default;

Key Session::key(std::string_view name) const { return {name, worker_->engine.hasher(name)}; }

void Session::begin_batch() { worker_->in_batch = true; }

Status Session::end_batch() {
  Worker& worker = *worker_;
  if (worker.settled.changes != 0) {
    worker.balance = dram::thread_balance();
    worker.commit_settled();
    worker.publish_dram(false);
  }
  worker.in_batch = false;
  worker.leave();
  return worker.out.failed() ? Status::SyncFailed : Status::Ok;
}

// Three passes, because each load's address comes from the one before.
void Session::prefetch(std::span<const Lookup> lookups) {
  Worker& worker = *worker_;
  const Engine& engine = worker.engine;
  worker.enter_shared();
  for (const Lookup& lookup : lookups)
    __builtin_prefetch(&engine.keyspace(lookup.db).shard(lookup.key.hash), 1);
  for (const Lookup& lookup : lookups) {
    const Place place = engine.place(lookup.db, lookup.key.hash);
    place.shard.index.prefetch(place.tag);
    if (lookup.writes) engine.ghosts.prefetch(lookup.key.hash);
  }
  for (const Lookup& lookup : lookups) worker.prefetch_record(lookup, kPrefetchedBytes);
  if (!worker.in_batch) worker.leave();
}

std::chrono::milliseconds Session::maintain() {
  if (!worker_->maintenance) worker_->maintenance = std::make_unique<Maintenance>(*worker_);
  return worker_->maintenance->step();
}

}  // namespace dewar::storage
