#include "server/dispatch/store_access.h"

#include <utility>

#include "storage/backlog.h"
#include "storage/base/no_fail.h"
#include "storage/txn.h"

namespace dewar::server {

StoreAccess::StoreAccess(Server& server, std::size_t worker, Effects& effects,
                         std::function<void()> serve_others)
    : server_(server),
      shared_(server.shared()),
      worker_(worker),
      only_worker_(shared_.link_worker() == 1 || worker == shared_.link_worker()),
      commit_point_(effects.commit_point()),
      serve_others_(std::move(serve_others)),
      session_(server.store(), &effects) {}

void StoreAccess::begin_batch() {
  in_batch_ = true;
  session_.begin_batch();
}

bool StoreAccess::enter() {
  if (in_batch_) return !serving_others_;
  if (!only_worker_ && !shared_.gate.enter(worker_)) return false;
  begin_batch();
  return true;
}

// The gate stays closed for the rest of the batch, so a pipeline of scripts closes it once.
bool StoreAccess::enter_for_script() {
  if (serving_others_) return false;
  // Other workers wait for the sync of a batch that has sent them mail. If a long script joined
  // that batch, they could not answer BUSY. So such a batch ends first.
  const bool may_keep_batch = (only_worker_ || closed_gate_) && !commit_point_.holding_mail();
  if (!may_keep_batch) static_cast<void>(end_batch());  // a failure is seen again before any send
  if (only_worker_ || closed_gate_) return enter();
  if (!shared_.gate.close()) return false;
  closed_gate_ = true;
  begin_batch();
  return true;
}

bool StoreAccess::end_batch() noexcept {
  if (entered()) {
    in_batch_ = false;
    if (session_.end_batch() != storage::Status::Ok) server_.stop_for_failed_sync();
    commit_point_.batch_synced();
    std::exchange(closed_gate_, false) ? shared_.gate.open() : shared_.gate.leave(worker_);
  }
  return !shared_.sync_failed;
}

bool StoreAccess::await_other_batches() const {
  for (std::size_t other = 0; other < shared_.workers.size(); ++other) {
    const auto& unsynced_mail = shared_.workers[other]->unsynced_mail;
    const std::uint32_t seen = unsynced_mail;
    if (other != worker_ && seen % 2 != 0) unsynced_mail.wait(seen);
  }
  return !shared_.sync_failed;
}

void StoreAccess::tell_replicas(Args command) {
  const storage::Backlog backlog(server_.store());
  if (backlog.exists() && !backlog.follows() && enter()) server::tell_replicas(session_, command);
}

void tell_replicas(storage::Session& session, Args command) {
  storage::Txn txn(session, storage::Intent::Shrink);
  if (txn.role() == storage::Txn::Role::Primary) txn.backlog_text().add(storage::kAnyDb, command);
  static_cast<void>(txn.commit());  // only a sync can fail, which is seen before any reply
}

void StoreAccess::serve_others(std::string_view busy_error) {
  if (!std::exchange(busy_, true)) shared_.gate.set_busy(busy_error);
  serving_others_ = true;
  const ScopeExit done([this] { serving_others_ = false; });
  serve_others_();
}

}  // namespace dewar::server
