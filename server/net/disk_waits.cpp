#include "server/net/disk_waits.h"

#include "storage/base/no_fail.h"
#include "storage/store.h"

namespace dewar::server {
namespace {

constexpr std::int64_t kRetryMillis = 1;
constexpr ClientId kNobody = 0;

void resume(Connection& connection) noexcept {
  connection.awaits_disk = false;
  if (!connection.closed()) connection.make_ready(kResumed);
}

}  // namespace

DiskWaits::DiskWaits(Dispatcher& dispatcher, EventLoop& loop) : dispatcher_(dispatcher) {
  storage::Store& store = dispatcher.server().store();
  if (!store.report().on_disk) return;
  reader_.emplace(store);
  attach(loop, reader_->descriptor());
  dispatcher.avoid_disk_waits();
  if (&dispatcher.worker_state() == dispatcher.shared().workers[0].get() &&
      reader_->method() != "io_uring")
    log::notice("io_uring is not available, so threads read the pool from its disk");
}

void DiskWaits::start_reads(Connection& connection) {
  std::vector<storage::PageRange>& wanted = dispatcher_.wanted_pages();
  const bool begins = connection.awaits_disk && !connection.closed();
  if (wanted.empty()) {
    if (begins) connection.set_timer(kRetryMillis);
    return;
  }
  const ScopeExit clear([&] { wanted.clear(); });
  Wait* wait = nullptr;
  if (begins) {
    wait = &waits_.emplace(connection.id, Wait{connection.shared_from_this()}).first->second;
    dispatcher_.worker_state().stats.disk_waits += 1;
  }
  const ScopeExit forget_if_unused([&] {
    if (begins && wait->reads == 0) waits_.erase(connection.id);
  });
  for (const storage::PageRange& range : wanted) {
    reader_->read({range, begins ? connection.id : kNobody});
    if (begins) ++wait->reads;
  }
}

void DiskWaits::collect() noexcept {
  if (!reader_) return;
  reader_->collect([this](ClientId id) {
    const auto wait = waits_.find(id);
    if (wait == waits_.end() || --wait->second.reads != 0) return;
    resume(static_cast<Connection&>(*wait->second.connection));
    waits_.erase(wait);
  });
}

void DiskWaits::on_timer(Connection& connection) {
  if (connection.awaits_disk && !waits_.contains(connection.id)) resume(connection);
}

}  // namespace dewar::server
