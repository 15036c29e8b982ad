// A primary's link to one replica, or to a client that wants a backup: a thread that syncs it, and
// then sends it commands. Safe from any thread.
#pragma once

#include <thread>

#include "proto/parser.h"
#include "server/replication/channel.h"
#include "server/replication/snapshot_writer.h"
#include "server/replication/timeline.h"

namespace dewar::server::replication {

class Replication;

// What SYNC or PSYNC has asked for.
struct SyncRequest {
  ClientId client = 0;
  acl::UserId user = acl::kDefaultUserId;
  Client::Origin origin{};
  std::string name{};
  ReplicaTraits traits{};
  bool acknowledges = false;       // it sent PSYNC
  std::optional<Position> from{};  // where it wants to go on from
};

class ReplicaFeed {
 public:
  enum class State : std::uint8_t { Waiting, SendingFile, Online, Ended };
  struct Status {
    std::string ip;
    std::int64_t port = 0;
    State state = State::Waiting;
    std::uint64_t acknowledged = 0;
    std::int64_t silent_seconds = 0;
    std::uint64_t unsent_bytes = 0;
  };

  ReplicaFeed(Replication& owner, SyncRequest request, Socket socket);
  ~ReplicaFeed();

  [[nodiscard]] bool is_replica() const { return !request_.traits.wants_only_file; }
  [[nodiscard]] State state() const { return state_; }
  // Whether the replica has said that it has everything up to this offset.
  [[nodiscard]] bool has(std::uint64_t offset) const {
    return has_acknowledged_ && acknowledged_ >= offset;
  }
  [[nodiscard]] std::int64_t silent_seconds() const;
  [[nodiscard]] Status status() const;
  // Sends what has been committed now, instead of gathering more.
  void hurry() const { wakeup_->signal(); }

 private:
  void run() noexcept;
  void check() const;
  [[nodiscard]] bool resume();
  void prepare_backlog();
  void send_file();
  void queue_file_bytes(std::string_view bytes, const SnapshotWriter& writer);
  void send_spooled_file(storage::Visitor<bool()> must_not_wait);
  void idle_before_file();
  void send_commands();
  [[nodiscard]] bool send_output();
  void read_input();
  void apply_output_limits();

  Replication& owner_;
  Server& server_;
  const SyncRequest request_;
  const std::string ip_;
  const std::shared_ptr<const EventFd> wakeup_ = std::make_shared<EventFd>();
  const std::shared_ptr<PeerClient> client_;
  std::optional<Channel> channel_;
  SettingsView settings_;
  std::optional<ReplicaQueue> queue_;
  Spool file_;
  proto::Buffer output_;
  std::size_t sent_ = 0;  // of output_
  proto::Buffer input_;
  proto::Parser parser_;
  bool may_send_commands_ = false;
  std::int64_t last_sent_;  // these times are by steady_millis()
  std::int64_t over_soft_limit_since_ = 0;

  std::atomic<State> state_{State::Waiting};
  std::atomic<bool> has_acknowledged_{false};
  std::atomic<std::uint64_t> acknowledged_{0};
  std::atomic<std::int64_t> last_heard_;
  std::thread thread_;
};

}  // namespace dewar::server::replication
