#include "server/dispatch/server.h"

#include "server/acl/sources.h"
#include "server/config/settings.h"
#include "server/dispatch/shared_state.h"
#include "storage/store.h"

namespace dewar::server {
namespace {

ServerStats counts_since_start(const SharedState& shared) {
  ServerStats stats;
  stats.connections_received = shared.connections_received;
  stats.rejected_connections = shared.rejected_connections;
  for (const auto& worker_state : shared.workers) worker_state->stats.add_to(stats);
  return stats;
}

}  // namespace

Server::Server(LiveSettings& settings, storage::Store& store,
               const std::vector<CommandFamily>& families, const Settings* users)
    : settings_(settings),
      store_(store),
      commands_(families, settings.get()->renamings),
      shared_(std::make_unique<SharedState>(
          std::max(settings.get()->threads, 1U), commands_.all().size(),
          acl::load_users(commands_.catalog(), users != nullptr ? *users : *settings.get()))) {}

Server::~Server() = default;

ServerStats Server::stats() const {
  SharedState& shared = *shared_;
  ServerStats stats;
  {
    const std::lock_guard lock(baseline_mutex_);
    stats = counts_since_start(shared);
    subtract_counts(stats, baseline_);
  }
  for (const std::shared_ptr<Client>& client : shared.clients.all()) {
    stats.connected_clients += client->has(kReplicaLink) ? 0 : 1;
    stats.pubsub_clients += client->has(kSubscribed) ? 1 : 0;
  }
  stats.client_buffer_bytes = shared.client_memory.total();
  stats.blocked_clients += shared.waiters.clients();
  stats.blocking_keys = shared.waiters.keys();
  stats.needed_blocking_keys = shared.waiters.needed_keys();
  stats.watched_keys = shared.watches.size();
  stats.pubsub_channels = shared.pubsub.topic_count(Subscription::Channel);
  stats.pubsub_patterns = shared.pubsub.topic_count(Subscription::Pattern);
  stats.pubsub_shard_channels = shared.pubsub.topic_count(Subscription::Shard);
  stats.tracking_clients = shared.tracking.clients();
  stats.tracking_keys = shared.tracking.keys();
  stats.tracking_items = shared.tracking.items();
  stats.tracking_prefixes = shared.tracking.prefixes();
  return stats;
}

std::uint64_t Server::changes() const noexcept {
  std::uint64_t sum = 0;
  for (const auto& worker_state : shared_->workers) sum += worker_state->stats.changes;
  return sum;
}

std::size_t Server::stalled_workers() const noexcept {
  constexpr std::int64_t kTickSeconds = 1;
  const std::int64_t before =
      steady_millis() - (std::int64_t{settings_.get()->stall_threshold} + kTickSeconds) * 1000;
  return std::count_if(shared_->workers.begin(), shared_->workers.end(), [&](const auto& worker) {
    const std::int64_t tick = worker->last_tick;
    return tick != 0 && tick < before;
  });
}

void Server::reset_stats() {
  const std::lock_guard lock(baseline_mutex_);
  baseline_ = counts_since_start(*shared_);
}

void Server::apply_pause() noexcept {
  const storage::Millis now = storage::system_clock().now();
  const std::int64_t left = std::min(shared_->pause.millis_left(), INT64_MAX - now);
  store_.pause_removals(left == 0 ? 0 : now + left);
}

void Server::request_stop() noexcept {
  stopping_.store(true);
  shared_->stop_event.signal();
}

void Server::stop_for_upgrade() noexcept {
  upgrading_ = true;
  request_stop();
}

void Server::stop_for_failed_sync() noexcept {
  if (!shared_->sync_failed.exchange(true)) {
    log::warning("The pool could not be synced to its medium. Stopping without further replies.");
  }
  request_stop();
}

int Server::stop_descriptor() const { return shared_->stop_event.descriptor(); }

}  // namespace dewar::server
