// A server's role, and all that goes with it. Safe from any thread.
//
// A handler may be inside a transaction, as Sentinel's REPLICAOF is, and a change of role needs the
// whole store. So handlers only ask for a change. A thread of its own makes it, and requests wait
// meanwhile. That thread also does what is periodic, and starts only when replication is first
// used.
#pragma once

#include <condition_variable>

#include "server/replication/empty_primary.h"
#include "server/replication/primary_link.h"
#include "server/replication/replica_set.h"

namespace dewar::server::replication {

// It owns the server's modes kReadOnlyReplica, kLoading, kStale and kChangingRole.
class Replication final : public Extension {
 public:
  static constexpr Slot kSlot = Slot::Replication;

  struct Failover {
    enum class State : std::uint8_t { None, AwaitingReplica, HandingOver };
    State state = State::None;
    Endpoint target{};          // none for any replica
    std::int64_t deadline = 0;  // by steady_millis(); 0 is none
    bool force = false;
    bool aborted = false;
  };

  explicit Replication(Server& server);
  ~Replication() override { stop(); }

  // Sets the server's modes from the settings and the pool, before any command runs.
  void take_first_role();
  // The threads run between these two. stop() may be called more than once.
  void start();
  void stop();

  // For commands.

  // The primary that this server follows, or has been told to follow. None on a primary.
  [[nodiscard]] Endpoint primary() const;
  // Follows that primary, or with none, becomes one. The old one's later writes are not applied.
  void change_role(const Endpoint& primary);
  void begin_failover(Failover failover);
  void abort_failover();
  [[nodiscard]] Failover::State failover_state() const;
  void adopt_settings(const Settings& settings);
  // Why a sync cannot be served now, as an error reply, or nothing.
  [[nodiscard]] std::string_view refuse_sync(const SyncRequest& request);
  void serve_sync(SyncRequest request, Socket socket);
  // True, once, if replicas have yet to be asked to acknowledge this offset.
  [[nodiscard]] bool should_ask_for_ack(std::uint64_t offset);

  [[nodiscard]] Server& server() const { return server_; }
  [[nodiscard]] Timeline& timeline() { return timeline_; }
  [[nodiscard]] ReplicaSet& replicas() { return replicas_; }
  [[nodiscard]] const PrimaryLink& link() const { return link_; }
  [[nodiscard]] const EmptyPrimaryGuard& guard() const { return guard_; }
  [[nodiscard]] SnapshotQueue& snapshot_queue() { return snapshot_queue_; }
  [[nodiscard]] SyncCounts& sync_counts() { return sync_counts_; }
  // A replica has been accepted.
  void note_replica();

 private:
  // These need mutex_.
  void wake();
  void update_modes();

  // These run on the thread.
  void run();
  void take_role(const Endpoint& primary);
  void set_following(const Endpoint& primary, bool takes_over);
  void advance_failover();
  [[nodiscard]] Endpoint failover_candidate(const Failover& failover, std::uint64_t offset) const;
  void end_failover();
  void do_periodic_work();
  void tell_replicas(std::initializer_list<std::string_view> command);
  void store_replicaof(const Endpoint& primary);

  Server& server_;
  Timeline timeline_;
  SnapshotQueue snapshot_queue_;
  SyncCounts sync_counts_;
  EmptyPrimaryGuard guard_;
  ReplicaSet replicas_;
  PrimaryLink link_;
  std::atomic<std::uint64_t> asked_offset_{0};

  // Only the thread uses these. The times are by steady_millis().
  std::optional<storage::Session> session_;
  std::int64_t last_ping_ = 0;
  std::int64_t last_had_replica_ = 0;
  bool failover_announced_ = false;

  mutable std::mutex mutex_;  // guards what follows
  std::condition_variable changed_;
  Endpoint following_;
  std::optional<Endpoint> requested_;
  std::uint64_t requests_ = 0;  // how many there have been
  Failover failover_;
  std::uint32_t min_replicas_ = 0;
  std::uint32_t max_lag_ = 0;
  bool read_only_ = true;
  bool serves_stale_data_ = true;
  bool has_work_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace dewar::server::replication
