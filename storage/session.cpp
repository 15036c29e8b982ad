#include "storage/session.h"

#include "storage/maintenance.h"
#include "storage/prefetch.h"
#include "storage/worker.h"

namespace dewar::storage {

Session::Session(Store& store, Listener* listener)
    : worker_(std::make_unique<Worker>(*store.engine_, listener)) {}

Session::~Session() = default;

KeyHash Session::hash(std::string_view name) const { return worker_->engine.hasher(name); }

Millis Session::now() const { return worker_->engine.clock.now(); }

void Session::begin_batch() { worker_->in_batch = true; }

Status Session::end_batch() noexcept {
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

void Session::prefetch(std::span<const Lookup> lookups) {
  worker_->enter_shared();
  prefetch_keys(*worker_, lookups);
  if (!worker_->in_batch) worker_->leave();
}

std::chrono::milliseconds Session::maintain() noexcept { return worker_->maintenance->step(); }

}  // namespace dewar::storage
