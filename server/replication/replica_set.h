// A server's replicas, and what depends on their answers: WAIT and min-replicas-to-write. Safe from
// any thread.
#pragma once

#include <list>

#include "server/clients/waiters.h"
#include "server/replication/replica_feed.h"

namespace dewar::server::replication {

// It owns the server's kTooFewReplicas mode.
class ReplicaSet {
 public:
  static constexpr std::size_t kMostFeeds = 256;

  explicit ReplicaSet(Server& server) : server_(server) {}

  void add(Replication& owner, SyncRequest request, Socket socket);
  [[nodiscard]] bool full() const;
  // Frees the feeds that have ended, or waits for all to end once the server is stopping.
  void reap(bool all = false);

  [[nodiscard]] std::vector<ReplicaFeed::Status> statuses() const;
  [[nodiscard]] std::size_t count_acknowledged(std::uint64_t offset) const;
  // Those that count for min-replicas-to-write.
  [[nodiscard]] std::size_t count_good() const;
  void hurry() const;

  // Answers the waiter once that many replicas have the offset.
  void await(const std::shared_ptr<Waiter>& waiter, std::uint64_t offset, std::size_t replicas);
  // Call it when a replica has answered, come or gone, and as time passes.
  void reconsider() noexcept;
  void set_minimum(std::uint32_t replicas, std::uint32_t most_lag_seconds) noexcept;

 private:
  struct Wait {
    std::weak_ptr<Waiter> waiter;  // it expires with its timeout or its client
    std::uint64_t offset;
    std::size_t replicas;
  };

  // These need mutex_.
  [[nodiscard]] std::size_t acknowledged(std::uint64_t offset) const;
  [[nodiscard]] std::size_t good() const;
  [[nodiscard]] bool answer_if_done(const Wait& wait) noexcept;

  Server& server_;
  mutable std::mutex mutex_;  // guards what follows
  std::list<ReplicaFeed> feeds_;
  std::vector<Wait> waits_;
  std::uint32_t minimum_ = 0;
  std::uint32_t most_lag_seconds_ = 0;
};

}  // namespace dewar::server::replication
