#include "server/admin/saver.h"

#include <chrono>
#include <ctime>
#include <utility>

#include "server/admin/latency_monitor.h"
#include "server/config/settings.h"
#include "server/dispatch/server.h"
#include "server/dispatch/shared_state.h"
#include "server/replication/rdb_file.h"
#include "storage/base/no_fail.h"
#include "storage/store.h"

namespace dewar::server {

Saver::Saver(Server& server, LatencyMonitor& latency)
    : server_(server),
      latency_(latency),
      status_{.last_save_time = std::time(nullptr)},
      thread_([this] { run(); }) {}

Saver::~Saver() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Saver::request(std::shared_ptr<Waiter> waiter) {
  const std::lock_guard lock(mutex_);
  if (waiter) waiters_.push_back(std::move(waiter));
  status_.requested = begun_ + 1;
  changed_.notify_one();
}

Saver::Status Saver::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void Saver::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || status_.busy(); });
    if (stopping_) return;
    ++begun_;
    const Status before = status_;
    const auto waiters = std::exchange(waiters_, {});
    lock.unlock();
    std::string error;
    Status after = sync(before, error);
    lock.lock();
    after.requested = status_.requested;
    status_ = after;
    Waiters& blocked = server_.shared().waiters;
    for (const auto& waiter : waiters) {
      if (!blocked.claim(*waiter)) continue;
      blocked.finish(*waiter, after.last_ok   ? "+OK\r\n"
                              : error.empty() ? "-ERR the pool could not be synced\r\n"
                                              : std::string_view(error));
    }
  }
}

Saver::Status Saver::sync(Status before, std::string& error) {
  using namespace std::chrono;
  const std::uint64_t changes = server_.changes();
  const auto start = steady_clock::now();
  Status after = before;
  after.last_ok = false;
  bool synced = false;
  best_effort([&] {
    storage::Store& store = server_.store();
    synced = !store.report().survives_kill || (store.sync() && store.is_at_its_path());
    const std::string file = server_.settings().get()->dbfilename;
    try {
      if (!file.empty()) replication::save_rdb_file(server_, file);
      after.last_ok = synced;
    } catch (const std::runtime_error& failure) {
      const std::string why =
          log::one_line(fmt::format("cannot write {}: {}", file, failure.what()));
      log::warning("SAVE {}", why);
      error = "-ERR " + why + "\r\n";
    }
  });
  const std::int64_t took = duration_cast<milliseconds>(steady_clock::now() - start).count();
  ++after.finished;
  after.last_seconds = took / 1000;
  if (after.last_ok) {
    after.last_save_time = std::time(nullptr);
    after.changes_saved = changes;
    log::notice("Synced the pool in {} ms", took);
  } else if (!synced) {
    log::warning("The pool could not be synced");
  }
  const auto threshold =
      static_cast<std::int64_t>(server_.settings().get()->latency_monitor_threshold);
  if (threshold != 0 && took >= threshold) {
    best_effort([&] { latency_.add("save", {std::time(nullptr), took}); });
  }
  return after;
}

}  // namespace dewar::server
