// The states of a client and of the server that change how a request is treated.
//
// These bits are the only record of those states, and both kinds share one numbering. So one test
// of a mask tells that nothing special applies to a request, and that test cannot fall out of date.
#pragma once

#include <atomic>
#include <cstdint>

namespace dewar::server {

using Modes = std::uint32_t;

enum Mode : Modes {
  // Modes of one client.
  kUnauthenticated = 1U << 0,  // it has not logged in, which matters while that is required
  kInMulti = 1U << 1,
  kSubscribed = 1U << 2,
  kMonitoring = 1U << 3,  // it has sent MONITOR
  kReplyOff = 1U << 4,
  kReplySkip = 1U << 5,  // the reply to its next command is dropped
  kNoTouch = 1U << 6,
  kTracking = 1U << 7,
  kBroadcast = 1U << 8,  // this and the next three are options of CLIENT TRACKING
  kOptIn = 1U << 9,
  kOptOut = 1U << 10,
  kNoLoop = 1U << 11,
  kCaching = 1U << 12,      // CLIENT CACHING applies to its next command
  kRestricted = 1U << 13,   // its user may not do everything; Users sets it, from any thread
  kReplicaLink = 1U << 14,  // it is a replica of this server
  kPrimaryLink = 1U << 15,  // it is this server's primary

  // Modes of the whole server.
  kPaused = 1U << 16,      // a CLIENT PAUSE may still be in force
  kScriptBusy = 1U << 17,  // a script has run for longer than busy-reply-threshold
  kMonitored = 1U << 18,   // at least one client is in kMonitoring
  kReadOnlyReplica = 1U << 19,
  kTooFewReplicas = 1U << 20,  // for min-replicas-to-write
  kLoading = 1U << 21,         // a replica lacks part of its primary's data
  kStale = 1U << 22,           // a replica's link is down, and it may not serve stale data
  kAwaitingRole = 1U << 23,    // a primary has lost its data, and waits to be made a replica
  kChangingRole = 1U << 24,    // REPLICAOF has been answered, and has yet to take effect
};

inline constexpr Modes kTrackingModes = kTracking | kBroadcast | kOptIn | kOptOut | kNoLoop;

// Safe from any thread. Each bit has one owner, which orders its changes with its own mutex.
class alignas(64) ServerModes {
 public:
  [[nodiscard]] Modes get() const { return bits_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool has(Modes any_of) const { return (get() & any_of) != 0; }
  void set(Modes modes, bool on) noexcept { on ? bits_ |= modes : bits_ &= ~modes; }

 private:
  std::atomic<Modes> bits_{0};
};

}  // namespace dewar::server
