// The state that the workers share, through which their clients affect each other.
//
// Locks are taken in this order: storage, the users, one of the tables here, the registry of
// clients, a client, and its worker's mailbox. A change of users takes the waiters inside pub/sub.
#pragma once

#include "server/acl/denial_log.h"
#include "server/base/clock.h"
#include "server/base/worker_hold.h"
#include "server/clients/client.h"
#include "server/clients/client_memory.h"
#include "server/clients/monitors.h"
#include "server/clients/pause.h"
#include "server/clients/pubsub.h"
#include "server/clients/script_gate.h"
#include "server/clients/tracking.h"
#include "server/clients/users.h"
#include "server/clients/waiters.h"
#include "server/clients/watches.h"
#include "server/stats/hot_keys.h"
#include "server/stats/worker_stats.h"

namespace dewar::server {

// The part of a worker that other threads may see.
struct WorkerState {
  explicit WorkerState(std::size_t command_count) : stats(command_count) {}

  Mailbox mailbox;
  WorkerStats stats;
  // When its loop last passed its once-a-second work, by steady_millis(). 0 until it runs.
  Relaxed<std::int64_t> last_tick;
  // Odd while the worker has sent mail about a batch that is still to be synced.
  alignas(64) std::atomic<std::uint32_t> unsynced_mail{0};
};

// Each member is safe from any thread by itself.
struct SharedState {
  SharedState(std::size_t worker_count, std::size_t command_count, acl::UserTable initial_users);

  // These two are for the client's own worker.
  // Drops the client's queued commands and its watches.
  void end_multi(Client& client) noexcept;
  // Ends MULTI, subscriptions, tracking and MONITOR.
  void leave_modes(Client& client) noexcept;

  // The last of `workers` serves no connections: it is the thread that applies a primary's
  // commands.
  [[nodiscard]] std::size_t link_worker() const { return workers.size() - 1; }

  // These are read for every request and seldom written.
  ServerModes modes;
  alignas(64) Observers observers{0};
  alignas(64) std::atomic<bool> sync_failed{false};
  // In kAwaitingRole: Sentinel has chosen another primary, and will demote this one once it
  // answers.
  std::atomic<bool> replaced_by_sentinel{false};
  const TickClock ticks;
  std::vector<std::unique_ptr<WorkerState>> workers;
  ScriptGate gate;
  WorkerHold hold;
  ClientMemory client_memory;

  Pause pause{modes};
  Monitors monitors{modes};
  ClientRegistry clients;
  Watches watches{observers};
  Waiters waiters{observers};
  PubSub pubsub;
  Tracking tracking{observers, clients};
  Users users;
  acl::DenialLog denials;
  HotKeys hot_keys{steady_millis()};

  EventFd stop_event;
  Counter connections_received;  // the accepting thread counts these two
  Counter rejected_connections;
};

}  // namespace dewar::server
