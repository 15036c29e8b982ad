// One thread that serves connections. It owns the parts that do the work, and runs them in order.
//
// Running out of memory never stops a worker. At worst it closes the connection that it was
// serving.
#pragma once

#include "server/net/connection_carrier.h"
#include "server/net/disk_waits.h"
#include "server/net/read_ahead.h"
#include "server/net/request_runner.h"

namespace dewar::server {

class Worker {
 public:
  Worker(Server& server, std::size_t index);
  ~Worker() { connections_.close_all(); }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Serves until the server stops.
  void run();
  // Use it only before run() or after.
  [[nodiscard]] ConnectionCarrier& carrier() { return carrier_; }

  // These three are safe from any thread.
  void adopt(Connection& connection) noexcept;
  [[nodiscard]] std::size_t load() const { return connections_.size(); }
  [[nodiscard]] Mailbox& mailbox() const { return dispatcher_.worker_state().mailbox; }

 private:
  [[nodiscard]] bool should_busy_poll() const;
  void run_iteration(RequestRunner& runner, bool may_sleep);
  void handle_events(RequestRunner& runner, Connection& connection);
  void keep_to_client_memory() noexcept;
  void serve_during_script();

  Dispatcher dispatcher_;
  EventLoop loop_;
  ConnectionTable connections_{dispatcher_, loop_};
  ReplySender sender_{dispatcher_, connections_};
  MailDelivery mail_{mailbox(), loop_, connections_, sender_};
  Timeouts timeouts_{dispatcher_, loop_, connections_, sender_};
  DiskWaits disk_{dispatcher_, loop_};
  ReadAhead read_ahead_{dispatcher_, loop_, sender_, disk_};
  RequestRunner runner_{dispatcher_, mail_, timeouts_, sender_};
  // A busy script's turn is still using the first runner's buffers, so other clients get this one.
  RequestRunner nested_runner_{dispatcher_, mail_, timeouts_, sender_};
  ConnectionCarrier carrier_{
      dispatcher_, loop_,   connections_,
      mail_,       sender_, [this](Connection& connection) { handle_events(runner_, connection); }};
  std::int64_t last_request_nanos_ = 0;
};

}  // namespace dewar::server
