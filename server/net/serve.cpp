#include "server/net/serve.h"

#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "server/net/acceptor.h"
#include "server/net/worker.h"
#include "storage/base/dram.h"
#include "storage/store.h"

namespace dewar::server {
namespace {

void raise_descriptor_limit(const Settings& settings) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  if (::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const rlim_t own_use = 32 + rlim_t{4} * settings.threads;
  if (limit.rlim_cur < settings.maxclients + own_use) {
    log::warning("maxclients is {}, but the process may open only {} files (ulimit -n)",
                 settings.maxclients, limit.rlim_cur);
  }
}

// The store's background work. All that can fail is in the constructor, which runs before the
// thread starts.
class MaintenanceLoop {
 public:
  explicit MaintenanceLoop(Server& server)
      : server_(server),
        settings_(server.settings()),
        effects_(server.shared(), settings_, nullptr, false),
        session_(server.store(), &effects_) {}

  void run() {
    pollfd stop{server_.stop_descriptor(), POLLIN, 0};
    while (!server_.stopping()) {
      if (settings_.refresh()) effects_.commit_point().adopt_settings();
      const std::chrono::milliseconds rest = session_.maintain();
      if (rest.count() > 0) ::poll(&stop, 1, static_cast<int>(rest.count()));
    }
  }

 private:
  Server& server_;
  SettingsView settings_;
  Effects effects_;
  storage::Session session_;
};

// For the two threads of `pool-sync everysec`.
void keep_syncing(Server& server, std::chrono::milliseconds (storage::Store::*step)()) {
  pollfd stop{server.stop_descriptor(), POLLIN, 0};
  while (!server.stopping()) {
    const std::chrono::milliseconds rest = (server.store().*step)();
    if (server.store().failed()) return server.stop_for_failed_sync();
    ::poll(&stop, 1, static_cast<int>(rest.count()));
  }
}

// Stops the server and joins its threads, however serve() ends.
class ThreadGroup {
 public:
  explicit ThreadGroup(Server& server) : server_(server) {}
  ThreadGroup(const ThreadGroup&) = delete;
  ThreadGroup& operator=(const ThreadGroup&) = delete;
  ~ThreadGroup() {
    server_.request_stop();
    for (const auto& worker_state : server_.shared().workers) worker_state->mailbox.wakeup.signal();
    for (std::thread& thread : threads_) thread.join();
  }

  template <class Job>
  void start(const std::string& name, Job job) {
    // No client is served until every thread has what the allocator needs for it.
    attached_ = false;
    std::thread& thread = threads_.emplace_back([this, job] {
      storage::dram::attach_thread();
      attached_ = true;
      attached_.notify_one();
      job();
    });
    attached_.wait(false);
    ::pthread_setname_np(thread.native_handle(), name.c_str());
  }

 private:
  Server& server_;
  std::vector<std::thread> threads_;
  // A std::promise would not do here, because destroying an unused one allocates.
  std::atomic<bool> attached_{false};
};

using Workers = std::span<const std::unique_ptr<Worker>>;

void unpack_clients(CarriedClients carried, SharedState& shared, Workers workers) {
  if (carried.pause.writes > steady_millis()) {
    shared.pause.extend(carried.pause.writes, false);
    shared.pause.extend(carried.pause.reads, true);
  }
  std::vector<CarriedConnection>& all = carried.connections;
  std::sort(all.begin(), all.end(),
            [](const auto& a, const auto& b) { return a.block_position < b.block_position; });
  for (std::size_t i = 0; i < all.size(); ++i)
    workers[i % workers.size()]->carrier().unpack(all[i]);
  // Which keys the clients have cached is not carried, so they are told to forget them all.
  shared.tracking.invalidate_everything();
  for (std::size_t i = 0; i < all.size(); ++i)
    workers[i % workers.size()]->carrier().resume(all[i]);
}

CarriedClients pack_clients(SharedState& shared, Workers workers) {
  constexpr std::int64_t kLastRepliesMillis = 1000;
  CarriedClients carried{{}, shared.clients.last_id(), shared.pause.deadlines()};
  const std::int64_t deadline = steady_millis() + kLastRepliesMillis;
  for (const auto& worker : workers) worker->carrier().pack(carried.connections, deadline);
  return carried;
}

}  // namespace

bool serve(Server& server, const Listeners& listeners, CarriedClients* carried,
           const OtherThreads& others) {
  std::signal(SIGPIPE, SIG_IGN);
  raise_descriptor_limit(*server.settings().get());
  SharedState& shared = server.shared();
  std::vector<std::unique_ptr<Worker>> workers(shared.link_worker());
  for (std::size_t i = 0; i < workers.size(); ++i) workers[i] = std::make_unique<Worker>(server, i);
  MaintenanceLoop maintenance(server);
  if (carried != nullptr) unpack_clients(std::exchange(*carried, {}), shared, workers);
  server.apply_pause();
  others.start();
  {
    Acceptor acceptor(server, listeners, workers);
    ThreadGroup threads(server);
    for (std::size_t i = 0; i < workers.size(); ++i) {
      threads.start("worker-" + std::to_string(i), [&worker = *workers[i]] { worker.run(); });
    }
    threads.start("maintenance", [&maintenance] { maintenance.run(); });
    if (server.store().syncs_in_background()) {
      threads.start("log-sync", [&server] { keep_syncing(server, &storage::Store::sync_log); });
      threads.start("checkpoint", [&server] { keep_syncing(server, &storage::Store::checkpoint); });
    }
    acceptor.run();
  }
  if (carried != nullptr && server.upgrading() && !shared.sync_failed) {
    others.stop();
    *carried = pack_clients(shared, workers);
  }
  return !shared.sync_failed;
}

}  // namespace dewar::server
