#include "server/net/worker.h"

#include <event2/event.h>
#include <sched.h>
#include <sys/prctl.h>

#include <ctime>
#include <stdexcept>

namespace dewar::server {
namespace {

constexpr std::int64_t kHandshakeMillis = 10'000;
constexpr std::int64_t kShortestPauseNanos = 20'000;
// The default would lengthen each pause by 50 microseconds.
constexpr unsigned long kTimerSlackNanos = 1000;

// A client that is behind with its replies is left unread for this long, or up to this much input.
constexpr timeval kLongestHold{0, 10'000};
constexpr int kMostHeldInput = 32 << 10;

// Not an event of libevent's: the connection has input that it may now be able to run.
constexpr short kResumeEvent = 0x4000;

event_base* new_event_base() {
  const std::unique_ptr<event_config, void (*)(event_config*)> config(event_config_new(),
                                                                      event_config_free);
  if (config)
    event_config_set_flag(config.get(), EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
  event_base* const base = config ? event_base_new_with_config(config.get()) : nullptr;
  if (base == nullptr) throw std::runtime_error("cannot create an event loop");
  return base;
}

OwnedEvent new_event(event_base* base, int fd, short what, event_callback_fn callback, void* arg) {
  OwnedEvent made(event_new(base, fd, what, callback, arg));
  if (!made) throw std::bad_alloc();
  return made;
}

}  // namespace

Worker::Worker(Server& server, std::size_t index)
    : server_(server),
      dispatcher_(server, index, [this] { serve_under_script(); }),
      desk_(dispatcher_.desk()),
      base_(new_event_base(), event_base_free) {
  Bell& bell = desk_.mailroom.bell;
  on_bell_ = new_event(
      base_.get(), bell.descriptor(), EV_READ | EV_PERSIST,
      [](int, short, void* rung) { static_cast<Bell*>(rung)->clear(); }, &bell);
  on_second_ = new_event(
      base_.get(), -1, EV_PERSIST,
      [](int, short, void* passed) { *static_cast<bool*>(passed) = true; }, &second_passed_);
  const timeval second{1, 0};
  if (event_add(on_bell_.get(), nullptr) != 0 || event_add(on_second_.get(), &second) != 0) {
    throw std::runtime_error("cannot start an event loop");
  }
}

Worker::~Worker() = default;

void Worker::run() {
  desk_.mailroom.attend();
  prctl(PR_SET_TIMERSLACK, kTimerSlackNanos);
  while (!server_.stopping()) {
    const bool idle = queue_.empty() && !desk_.mailroom.pending();
    const bool polling = woke_ - pacer_.last_turn() < std::int64_t{settings().busy_poll} * 1000;
    if (idle && polling) {
      sched_yield();  // a local client may be waiting for this very core
    } else if (idle) {
      let_work_gather();
    }
    turn(idle && !polling);
  }
  turn_away_everyone();
}

void Worker::let_work_gather() {
  const std::int64_t period = pacer_.period();
  if (period == 0) return;
  const timespec pause{0, woke_ + period - steady_nanos()};
  if (pause.tv_nsec >= kShortestPauseNanos) nanosleep(&pause, nullptr);
}

void Worker::turn_away_everyone() {
  collect_mail();
  flush_listed();
  while (!connections_.empty()) {
    const std::shared_ptr<Connection> connection = connections_.begin()->second;
    close(*connection);
  }
}

void Worker::adopt(const std::shared_ptr<Connection>& connection) {
  ++load_;
  connection->send({});  // its first mail is what starts it
}

void Worker::turn(bool may_sleep) {
  event_base_loop(base_.get(), may_sleep ? EVLOOP_ONCE : EVLOOP_ONCE | EVLOOP_NONBLOCK);
  woke_ = steady_nanos();
  now_ = woke_ / 1'000'000;
  dispatcher_.refresh_settings();
  collect_mail();
  // Those who are queued meanwhile wait for the next turn, so nobody can hog the worker.
  for (std::size_t left = queue_.size(); left > 0 && !queue_.empty(); --left) {
    const std::shared_ptr<Connection> connection = std::move(queue_.front());
    queue_.pop_front();
    if (connection->executing) {
      queue_.push_back(connection);
    } else {
      attend(*connection);
    }
  }
  collect_mail();
  flush_listed();
  if (!under_script_ && std::exchange(second_passed_, false)) enforce_timeouts();
}

void Worker::serve_under_script() {
  under_script_ = true;
  turn(false);
  under_script_ = false;
}

void Worker::on_connection_event(int /*fd*/, short what, void* connection) {
  auto& woken = *static_cast<Connection*>(connection);
  woken.worker.enqueue(woken, what);
}

void Worker::enqueue(Connection& connection, short what) {
  if (connection.due == 0) {
    queue_.push_back(std::static_pointer_cast<Connection>(connection.shared_from_this()));
  }
  connection.due = static_cast<short>(connection.due | what);
}

void Worker::resume(Connection& connection) { enqueue(connection, kResumeEvent); }

void Worker::attend(Connection& connection) {
  const short due = std::exchange(connection.due, 0);
  if (!connection.socket) return;
  if (connection.holding) {
    event_del(connection.on_caught_up.get());
    connection.end_holding();
  }
  try {
    if ((due & EV_TIMEOUT) != 0) on_timeout(connection);
    if ((due & EV_WRITE) != 0) {
      connection.awaiting_writable = false;
      flush_later(connection);
    }
    // TLS may have to write in order to read.
    const bool readable = (due & EV_READ) != 0 || connection.tls;
    if (readable || (due & kResumeEvent) != 0) receive(connection, readable);
  } catch (const std::bad_alloc&) {
    abandon(connection, "there is no memory for its buffers");
  } catch (const proto::BufferFull&) {
    desk_.tally.output_buffer_disconnections += 1;
    abandon(connection, "it is over client-output-buffer-limit");
  }
}

void Worker::abandon(Connection& connection, std::string_view why) {
  log::warning("Closing client {} at {}: {}", connection.id, connection.origin.address, why);
  // If its turn was cut short, the next client must not inherit its replies.
  connection.executing = false;
  workspace().output.release();
  close(connection);
}

void Worker::on_timeout(Connection& connection) {
  if (connection.postponed) {
    connection.postponed = false;
    desk_.tally.postponed_clients -= 1;
    resume(connection);
  } else if (connection.blocked) {
    // libevent's clock is coarse, and a timeout must not come early.
    const std::int64_t left = connection.wake_at - now_;
    if (left > 0) return set_timer(connection, left);
    server_.hub().waiters.release(connection.id);
  }
}

void Worker::set_timer(Connection& connection, std::int64_t millis) {
  constexpr std::int64_t kLongest = std::int64_t{24} * 3600 * 1000;
  millis = std::min(millis, kLongest);
  if (!connection.on_timer) {
    connection.on_timer = new_event(base_.get(), -1, 0, on_connection_event, &connection);
  }
  const timeval delay{millis / 1000, millis % 1000 * 1000};
  event_add(connection.on_timer.get(), &delay);
}

void Worker::await_writable(Connection& connection) {
  if (connection.awaiting_writable) return;
  if (!connection.on_writable) {
    connection.on_writable =
        new_event(base_.get(), connection.socket.get(), EV_WRITE, on_connection_event, &connection);
  }
  connection.awaiting_writable = event_add(connection.on_writable.get(), nullptr) == 0;
}

// A client that reads slowly sends a new request for each reply that it gets through. Answering
// those one by one only lengthens a queue in the kernel, so they gather until that has shortened.
void Worker::hold_if_behind(Connection& connection) {
  const bool idle = connection.socket && connection.due == 0 && !connection.awaiting_writable;
  if (!idle || connection.pace.pipelining_turns == 0 || settings().pipeline_pause == 0) return;
  if (!connection.on_caught_up) {
    const auto resume_it = [](int, short, void* held) {
      static_cast<Connection*>(held)->worker.enqueue(*static_cast<Connection*>(held), EV_READ);
    };
    connection.on_caught_up =
        new_event(base_.get(), connection.socket.get(), EV_WRITE, resume_it, &connection);
  }
  if (connection.begin_holding(kMostHeldInput) &&
      event_add(connection.on_caught_up.get(), &kLongestHold) != 0) {
    connection.end_holding();
  }
}

void Worker::start(Connection& connection) {
  connections_.emplace(connection.id,
                       std::static_pointer_cast<Connection>(connection.shared_from_this()));
  connection.on_readable = new_event(base_.get(), connection.socket.get(), EV_READ | EV_PERSIST,
                                     on_connection_event, &connection);
  if (event_add(connection.on_readable.get(), nullptr) != 0) throw std::bad_alloc();
  connection.started = true;
}

void Worker::close(Connection& connection) {
  if (!connection.socket) return;
  dispatcher_.disconnect(connection);
  if (connection.postponed) desk_.tally.postponed_clients -= 1;
  connection.closing = true;
  connection.on_readable.reset();
  connection.on_writable.reset();
  connection.on_caught_up.reset();
  connection.on_timer.reset();
  if (connection.tls) connection.tls->say_goodbye();
  connection.tls.reset();
  connection.socket.reset();
  --load_;
  connections_.erase(connection.id);  // every caller holds a reference of its own
}

void Worker::collect_mail(Connection* current) {
  if (!desk_.mailroom.pending()) return;
  opened_mail_ = true;
  for (std::shared_ptr<Client>& client : desk_.mailroom.take()) {
    auto& connection = static_cast<Connection&>(*client);
    if (connection.executing && &connection != current) {
      desk_.mailroom.add(std::move(client));  // it is in the middle of the busy script's reply
      continue;
    }
    try {
      open_mail(connection);
    } catch (const std::exception&) {
      // The current connection is still using its buffers, and is closed when its turn ends.
      connection.overflowed = true;
      connection.closing = true;
      flush_later(connection);
    }
  }
}

void Worker::open_mail(Connection& connection) {
  Mail mail = connection.take_mail();
  if (!connection.socket) return;
  if (!connection.started) start(connection);
  if (connection.executing) {
    workspace().output.append(mail.bytes.view());
  } else {
    connection.output.take(mail.bytes);
  }
  if (mail.unblocked) {
    connection.blocked = false;
    connection.last_active = now_;
    if (connection.on_timer) event_del(connection.on_timer.get());
  }
  connection.killed = connection.killed || mail.killed;
  connection.overflowed = connection.overflowed || mail.overflowed;
  if (connection.killed || connection.overflowed) connection.closing = true;
  flush_later(connection);
}

void Worker::enforce_timeouts() {
  const std::int64_t idle_limit = std::int64_t{settings().timeout} * 1000;
  std::vector<std::shared_ptr<Connection>> expired;
  for (const auto& [id, connection] : connections_) {
    const bool waits = connection->blocked || connection->postponed || connection->listens();
    const bool idle = idle_limit != 0 && !waits && now_ - connection->last_active > idle_limit;
    const bool stalled = connection->tls && !connection->tls->established() &&
                         now_ - connection->created > kHandshakeMillis;
    if (idle || stalled) {
      expired.push_back(connection);
    } else if (!connection->output.empty()) {
      flush_later(*connection);  // which applies the soft limit
    }
  }
  for (const std::shared_ptr<Connection>& connection : expired) {
    log::verbose("Closing client {} at {}: it is idle", connection->id, connection->origin.address);
    desk_.tally.idle_disconnections += 1;
    close(*connection);
  }
  flush_listed();
}

}  // namespace dewar::server
