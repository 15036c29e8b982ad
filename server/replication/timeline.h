// The store's role, its backlog and its history, which change together. Safe from any thread.
//
// The history is in the pool, under the key "replication" in storage::kSystemDb. It is erased
// before the backlog is replaced, and written after, so a crash never pairs an id with a wrong
// offset.
//
// A call that changes something waits for the whole store, so no command's handler may make one.
#pragma once

#include <mutex>

#include "server/dispatch/server.h"
#include "server/replication/history.h"
#include "server/replication/replica_queue.h"
#include "storage/session.h"

namespace dewar::storage {
class Txn;
}

namespace dewar::server::replication {

// A place in a history: that many bytes of commands.
struct Position {
  std::string id;
  std::uint64_t offset = 0;
  storage::Db db = 0;  // the database that is selected there
};

class Timeline {
 public:
  explicit Timeline(Server& server);

  // These two never wait. A server that has no history still has an id to show.
  [[nodiscard]] History history() const;
  [[nodiscard]] std::uint64_t offset() const { return backlog_.exists() ? backlog_.end() : 0; }

  // Reads the history from the pool, and takes up a role. Call it before any other change.
  void start(bool follows);
  void lead();
  // With an offset, it does nothing and returns false unless the backlog ends there.
  bool follow(std::optional<std::uint64_t> only_at = std::nullopt);
  // Ends the history if the pool has lost keys, since no other server's data matches it then.
  // True if it did.
  bool end_if_damaged();
  [[nodiscard]] bool is_damaged() const { return backlog_.losses() != losses_; }
  // For the link to a primary, since any thread may be the one that ends the history. Throws
  // LinkError if keys have been lost since position() or begin_full_sync().
  void check_place() const;

  // For a server that has replicas.

  // Attaches the queue at the position, and returns the id to go on under. Nothing if a full sync
  // is needed.
  [[nodiscard]] std::optional<std::string> resume(ReplicaQueue& queue, const Position& from);
  // Gives a primary a backlog if it has none. Throws LinkError.
  void open_backlog();
  // Whoever starts a full sync holds this while it locks the store and calls attach_at_end().
  [[nodiscard]] std::unique_lock<std::mutex> prepare_full_sync();
  [[nodiscard]] Position attach_at_end(ReplicaQueue& queue);
  void detach(ReplicaQueue& queue) noexcept;
  void resize_backlog();
  // Frees a primary's backlog, unless a queue is attached. True if it has none now.
  bool close_backlog();

  // For a replica. They throw LinkError.

  // Where to ask its primary to go on from. Nothing if it needs a full sync.
  [[nodiscard]] std::optional<Position> position();
  void continue_under(const std::string& id, const std::string& source);
  // Marks the data as incomplete, and has it emptied.
  void begin_full_sync(const Position& at, storage::Visitor<void()> empty_store);
  void end_full_sync(const Position& at, const std::string& source);

  // The size that the settings ask for.
  [[nodiscard]] std::uint64_t backlog_bytes() const;

 private:
  // These need mutex_.
  [[nodiscard]] storage::Session& session();
  [[nodiscard]] History fresh_history();
  [[nodiscard]] bool write(const History& history, storage::Visitor<bool()> with_store_locked);
  void save(const History& history);
  void open_backlog_at(const Position& at);
  void share();
  void lead_from(History history);
  bool end_damaged_history();
  void cut_queues(const char* why) noexcept;

  Server& server_;
  storage::Backlog backlog_;
  const std::string idle_id_ = random_id();
  std::atomic<std::uint64_t> losses_{0};  // history_'s
  std::atomic<bool> lost_place_{false};

  std::mutex mutex_;  // orders changes, and is taken before the store's lock
  std::optional<storage::Session> session_;
  std::vector<ReplicaQueue*> queues_;
  mutable std::mutex history_mutex_;  // history_ is written under both
  History history_;
};

}  // namespace dewar::server::replication
