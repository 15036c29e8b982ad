// Keeps a primary that has lost its data from emptying its replicas.
//
// It may be back before Sentinel has noticed anything. Its replicas would then get a full sync of
// nothing. So it serves no data and no replica, and looks dead to Sentinel, until it is given a
// role or repl-empty-primary-wait has passed since its start.
//
// It knows that it had replicas from a file in `dir`. If that is lost too, a Dewar replica tells
// it, by saying that its data came from this address. Safe from any thread.
#pragma once

#include <mutex>
#include <optional>

#include "server/clients/client.h"
#include "server/dispatch/server.h"

namespace dewar::server::replication {

// It owns the server's kAwaitingRole mode.
class EmptyPrimaryGuard {
 public:
  explicit EmptyPrimaryGuard(Server& server) : server_(server) {}
  ~EmptyPrimaryGuard();

  // For a server that starts as a primary. `has_history` is whether its pool has a backlog.
  void start(bool has_history);
  // A replica has come whose data is from an earlier run of this server, of which nothing is known.
  void meet_former_replica();
  // The server has been given a role.
  void release();
  // Call it several times a second while waiting.
  void tick();

  void remember_replicas();
  void forget_replicas();
  [[nodiscard]] std::int64_t seconds_left() const;

 private:
  // These need mutex_.
  void begin_waiting(std::string_view evidence);
  void end_waiting();
  void read_hello(std::string_view hello);
  [[nodiscard]] bool is_own_address(const std::string& host, std::string_view port) const;
  [[nodiscard]] std::int64_t millis_left() const;
  [[nodiscard]] std::string marker_path() const;

  Server& server_;
  mutable std::mutex mutex_;  // guards what follows
  std::int64_t started_ = 0;  // by steady_millis()
  bool may_wait_ = false;
  bool has_marker_ = false;
  // While waiting, it hears the Sentinels' announcements through these.
  std::optional<Mailbox> mailbox_;
  std::shared_ptr<Client> listener_;
  std::optional<std::int64_t> first_epoch_;
};

// "10.0.0.1:6379" or "[::1]:6379", without the port and the brackets.
[[nodiscard]] std::string host_of(std::string_view address);
// The port at which other servers are to reach this one.
[[nodiscard]] unsigned announced_port(const Settings& settings);

}  // namespace dewar::server::replication
