#include "server/net/worker.h"

#include <sched.h>

namespace dewar::server {

Worker::Worker(Server& server, std::size_t index)
    : dispatcher_(server, index, [this] { serve_during_script(); }),
      loop_(mailbox().wakeup.descriptor()) {}

void Worker::run() {
  mailbox().bind_to_this_thread();
  dispatcher_.worker_state().last_tick = steady_millis();
  while (!dispatcher_.server().stopping()) {
    const bool idle = !loop_.has_ready() && !mail_.pending();
    const bool polling = idle && should_busy_poll();
    if (polling) sched_yield();  // A client on this machine may be waiting for this core.
    run_iteration(runner_, idle && !polling);
    if (loop_.take_tick()) {
      dispatcher_.worker_state().last_tick = loop_.now_millis();
      timeouts_.sweep();
      runner_.free_spares();
      nested_runner_.free_spares();
      connections_.free_closed();
    }
    dispatcher_.shared().hold.pass();
  }
  mail_.deliver();
  sender_.flush_pending();
}

void Worker::adopt(Connection& connection) noexcept {
  connections_.count_assigned();
  connection.send({});  // The worker opens a connection when it delivers its first mail.
}

bool Worker::should_busy_poll() const {
  const std::int64_t poll_nanos = std::int64_t{dispatcher_.settings().busy_poll} * 1000;
  return loop_.now_nanos() - last_request_nanos_ < poll_nanos;
}

void Worker::run_iteration(RequestRunner& runner, bool may_sleep) {
  loop_.poll(may_sleep);
  dispatcher_.begin_turn();
  mail_.deliver();
  for (std::size_t read_ahead = 0; loop_.iteration_goes_on(); --read_ahead) {
    if (read_ahead == 0) read_ahead = read_ahead_.run();
    EventSource* const source = loop_.next_ready();
    if (source == &disk_) {
      static_cast<void>(disk_.take_events());
      continue;
    }
    sender_.begin_turn(loop_.iteration_goes_on());
    auto& connection = static_cast<Connection&>(*source);
    if (connection.closed()) continue;
    // A connection that is executing here is the one whose script is busy.
    connection.executing() ? loop_.requeue(connection) : handle_events(runner, connection);
    keep_to_client_memory();
  }
  disk_.submit();
  disk_.collect();
  disk_.submit();  // what had to wait for those to end
  mail_.deliver();
  sender_.flush_pending();
  connections_.free_closed();
  keep_to_client_memory();
}

// Evicted clients are freed at once, since each turn of this iteration may take more memory.
void Worker::keep_to_client_memory() noexcept {
  SharedState& shared = dispatcher_.shared();
  if (!shared.client_memory.needs_eviction()) [[likely]] {
    return;
  }
  shared.client_memory.evict_largest(shared.clients, shared.waiters);
  mail_.deliver();
  sender_.flush_pending();
  connections_.free_closed();
}

void Worker::handle_events(RequestRunner& runner, Connection& connection) {
  const ReadyEvents events = connection.take_events();
  const OutputLoss loss = catch_output_loss([&] {
    if ((events & kTimerFired) != 0) {
      timeouts_.on_timer(connection);
      disk_.on_timer(connection);
    }
    if ((events & kSocketWritable) != 0) sender_.flush_later(connection);
    // A TLS read may have been waiting to write, so any event is a reason to try it again.
    const bool readable = (events & kSocketReadable) != 0 || connection.socket().uses_tls();
    if (!readable && (events & kResumed) == 0) return;
    // Further requests stay in the socket meanwhile, which slows the sender.
    if (connection.awaits_disk) return connection.pause_reading();
    connection.resume_reading();
    if (runner.run_turn(connection, readable)) last_request_nanos_ = loop_.now_nanos();
    disk_.end_turn(connection);
  });
  if (loss != OutputLoss::None) connections_.drop(connection, loss);
}

// A script that is past its time limit calls this now and then, so that other clients are told BUSY
// and can send SCRIPT KILL.
void Worker::serve_during_script() {
  sender_.set_script_busy(true);
  run_iteration(nested_runner_, false);
  sender_.set_script_busy(false);
}

}  // namespace dewar::server
