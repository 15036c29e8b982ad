#include "server/core/server.h"

#include "server/config/settings.h"
#include "server/core/hub.h"

namespace dewar::server {
namespace {

ServerStats counts_since_start(const Hub& hub) {
  ServerStats stats;
  stats.connections_received = hub.connections_received;
  stats.rejected_connections = hub.rejected_connections;
  for (const auto& desk : hub.desks) desk->tally.add_to(stats);
  return stats;
}

}  // namespace

Server::Server(LiveSettings& settings, storage::Store& store,
               const std::vector<CommandFamily>& families)
    : settings_(settings),
      store_(store),
      commands_(families),
      hub_(std::make_unique<Hub>(std::max(settings.get()->threads, 1U), commands_.all().size())) {}

Server::~Server() = default;

ServerStats Server::stats() const {
  Hub& hub = *hub_;
  ServerStats stats;
  {
    const std::lock_guard lock(baseline_mutex_);
    stats = counts_since_start(hub);
    subtract_counts(stats, baseline_);
  }
  for (const std::shared_ptr<Client>& client : hub.clients.all()) {
    ++stats.connected_clients;
    stats.pubsub_clients += client->has(kSubscribed) ? 1 : 0;
    stats.client_buffer_bytes += client->input_bytes + client->output_bytes + client->multi.bytes();
  }
  stats.blocked_clients += hub.waiters.clients();
  stats.blocking_keys = hub.waiters.keys();
  stats.watched_keys = hub.watches.size();
  stats.pubsub_channels = hub.pubsub.topic_count(Subscription::Channel);
  stats.pubsub_patterns = hub.pubsub.topic_count(Subscription::Pattern);
  stats.pubsub_shard_channels = hub.pubsub.topic_count(Subscription::Shard);
  stats.tracking_clients = hub.tracking.clients();
  stats.tracking_keys = hub.tracking.keys();
  stats.tracking_items = hub.tracking.items();
  stats.tracking_prefixes = hub.tracking.prefixes();
  return stats;
}

std::uint64_t Server::changes() const noexcept {
  std::uint64_t sum = 0;
  for (const auto& desk : hub_->desks) sum += desk->tally.changes;
  return sum;
}

void Server::reset_stats() {
  const std::lock_guard lock(baseline_mutex_);
  baseline_ = counts_since_start(*hub_);
}

void Server::request_stop() noexcept {
  stopping_.store(true);
  hub_->stop_bell.ring();
}

void Server::stop_for_failed_sync() noexcept {
  if (!hub_->sync_failed.exchange(true)) {
    log::warning("The pool could not be synced to its medium. Stopping without further replies.");
  }
  request_stop();
}

int Server::stop_descriptor() const { return hub_->stop_bell.descriptor(); }

}  // namespace dewar::server
