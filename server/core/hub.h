// The state that the workers share, through which their clients affect each other.
//
// Locks are taken in this order: storage, one of the tables here, the registry of clients, a
// client, and its worker's mailbox.
#pragma once

#include "server/core/client.h"
#include "server/core/clock.h"
#include "server/core/monitors.h"
#include "server/core/pause.h"
#include "server/core/pubsub.h"
#include "server/core/script_gate.h"
#include "server/core/tally.h"
#include "server/core/tracking.h"
#include "server/core/waiters.h"
#include "server/core/watches.h"

namespace dewar::server {

// The part of a worker that other threads may see.
struct Desk {
  explicit Desk(std::size_t command_count) : tally(command_count) {}

  Mailroom mailroom;
  Tally tally;
  // Odd while the worker has sent mail about a batch that is still to be synced.
  alignas(64) std::atomic<std::uint32_t> unsynced_mail{0};
};

// Each member is safe from any thread by itself.
struct Hub {
  Hub(std::size_t worker_count, std::size_t command_count);

  // These two are for the client's own worker.
  // Drops the client's queued commands and its watches.
  void end_multi(Client& client) noexcept;
  // Ends MULTI, subscriptions, tracking and MONITOR.
  void leave_modes(Client& client) noexcept;

  // These are read for every request and seldom written.
  ServerModes modes;
  alignas(64) Observers observers{0};
  alignas(64) std::atomic<bool> sync_failed{false};
  const TickClock ticks;
  std::vector<std::unique_ptr<Desk>> desks;
  ScriptGate gate;

  Pause pause{modes};
  Monitors monitors{modes};
  ClientRegistry clients;
  Watches watches{observers};
  Waiters waiters{observers};
  PubSub pubsub;
  Tracking tracking{observers, clients};

  Bell stop_bell;
  Counter connections_received;  // the accepting thread counts these two
  Counter rejected_connections;
};

}  // namespace dewar::server
