#include "server/replication/replication.h"

#include <pthread.h>

#include "storage/base/dram.h"

namespace dewar::server::replication {

using namespace std::chrono_literals;
using FailoverState = Replication::Failover::State;

Replication::Replication(Server& server)
    : server_(server),
      timeline_(server),
      guard_(server),
      replicas_(server),
      link_(server, timeline_, sync_counts_, [this] {
        const std::lock_guard lock(mutex_);
        update_modes();
        if (failover_.state != FailoverState::None) wake();
      }) {}

void Replication::take_first_role() {
  const std::shared_ptr<const Settings> settings = server_.settings().get();
  const bool has_backlog = storage::Backlog(server_.store()).exists();
  timeline_.start(static_cast<bool>(settings->replicaof));
  adopt_settings(*settings);
  if (settings->replicaof) {
    guard_.forget_replicas();
    const std::lock_guard lock(mutex_);
    following_ = settings->replicaof;
    update_modes();
  } else {
    guard_.start(has_backlog);
  }
}

void Replication::start() {
  if (const Endpoint followed = primary()) link_.follow(followed, false);
  const bool has_backlog = storage::Backlog(server_.store()).exists();
  const std::lock_guard lock(mutex_);
  if (has_backlog || following_ || guard_.seconds_left() != 0) wake();
}

void Replication::stop() {
  server_.request_stop();
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
  link_.stop();
  replicas_.hurry();
  replicas_.reap(true);
  session_.reset();
}

void Replication::wake() {
  has_work_ = true;
  if (!thread_.joinable() && !stopping_) {
    thread_ = std::thread([this] { run(); });
    ::pthread_setname_np(thread_.native_handle(), "replication");
  }
  changed_.notify_all();
}

void Replication::update_modes() {
  const bool follows = static_cast<bool>(following_);
  const bool up = link_.status().state == PrimaryLink::State::Up;
  ServerModes& modes = server_.shared().modes;
  modes.set(kReadOnlyReplica, follows && read_only_);
  modes.set(kStale, follows && !serves_stale_data_ && !up);
  // The link sets kLoading just before it marks the history.
  if (link_.status().state != PrimaryLink::State::Syncing) {
    modes.set(kLoading, follows && timeline_.history().incomplete);
  }
  replicas_.set_minimum(follows ? 0 : min_replicas_, max_lag_);
}

void Replication::adopt_settings(const Settings& settings) {
  const std::lock_guard lock(mutex_);
  min_replicas_ = settings.min_replicas_to_write;
  max_lag_ = settings.min_replicas_max_lag;
  read_only_ = settings.replica_read_only;
  serves_stale_data_ = settings.replica_serve_stale_data;
  update_modes();
}

Endpoint Replication::primary() const {
  const std::lock_guard lock(mutex_);
  return requested_.value_or(following_);
}

// So that CONFIG REWRITE, which Sentinel sends next, writes the new role.
void Replication::store_replicaof(const Endpoint& primary) {
  server_.settings().update([&](Settings& settings) {
    settings.replicaof = primary;
    return true;
  });
}

void Replication::change_role(const Endpoint& primary) {
  store_replicaof(primary);
  const std::lock_guard lock(mutex_);
  wake();
  requested_ = primary;
  ++requests_;
  server_.shared().modes.set(kChangingRole, true);
  link_.interrupt();
}

void Replication::begin_failover(Failover failover) {
  const std::lock_guard lock(mutex_);
  wake();
  failover_ = std::move(failover);
  failover_.state = FailoverState::AwaitingReplica;
  server_.shared().pause.hold_writes(true);
  server_.apply_pause();
}

void Replication::abort_failover() {
  const std::lock_guard lock(mutex_);
  wake();
  failover_.aborted = true;
  server_.shared().modes.set(kChangingRole, true);
}

FailoverState Replication::failover_state() const {
  const std::lock_guard lock(mutex_);
  return failover_.state;
}

std::string_view Replication::refuse_sync(const SyncRequest& request) {
  const bool is_replica = !request.traits.wants_only_file;
  const ServerModes& modes = server_.shared().modes;
  if (is_replica && request.traits.is_returning && request.from &&
      !timeline_.history().includes(request.from->id, request.from->offset)) {
    guard_.meet_former_replica();
  }
  const std::lock_guard lock(mutex_);
  wake();
  if (modes.has(kAwaitingRole)) {
    return "NOMASTERLINK This primary has lost its data, and waits to be made a replica";
  }
  if (failover_.state != FailoverState::None) return "NOMASTERLINK Can't SYNC while failing over";
  const bool has_data = link_.status().state == PrimaryLink::State::Up ||
                        (!is_replica && !modes.has(kLoading | kStale));
  if (requested_.value_or(following_) && !has_data) {
    return "NOMASTERLINK Can't SYNC while not connected with my master";
  }
  if (replicas_.full()) return "ERR there are too many replicas and backups already";
  return {};
}

void Replication::serve_sync(SyncRequest request, Socket socket) {
  try {
    replicas_.add(*this, std::move(request), std::move(socket));
  } catch (const std::system_error& error) {
    log::warning("A replica cannot be served: {}", error.what());
  }
}

void Replication::note_replica() {
  if (!storage::Backlog(server_.store()).follows()) guard_.remember_replicas();
}

bool Replication::should_ask_for_ack(std::uint64_t offset) {
  return asked_offset_.exchange(offset) != offset;
}

void Replication::run() {
  storage::dram::attach_thread();
  last_ping_ = last_had_replica_ = steady_millis();
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    changed_.wait_for(lock, failover_.state == FailoverState::None ? 100ms : 2ms,
                      [this] { return stopping_ || has_work_; });
    if (stopping_) return;
    has_work_ = false;
    try {
      const std::optional<Endpoint> requested = requested_;
      const std::uint64_t requests = requests_;
      lock.unlock();
      if (requested) take_role(*requested);
      advance_failover();
      lock.lock();
      if (requests_ == requests) requested_.reset();
      if (!requested_ && !failover_.aborted) server_.shared().modes.set(kChangingRole, false);
      lock.unlock();
      do_periodic_work();
    } catch (const std::exception& error) {
      if (lock) lock.unlock();
      log::warning("Replication has failed a step, and will try it again: {}", error.what());
    }
  }
}

void Replication::take_role(const Endpoint& primary) {
  link_.unfollow();
  guard_.release();
  if (primary) {
    timeline_.follow();
    log::notice("Following the primary at {}", primary.text());
  } else if (storage::Backlog(server_.store()).follows()) {
    timeline_.lead();
    last_had_replica_ = steady_millis();
    log::notice("Now a primary, at offset {}", timeline_.offset());
  }
  set_following(primary, false);
}

void Replication::set_following(const Endpoint& primary, bool takes_over) {
  std::unique_lock lock(mutex_);
  const bool was_primary = !std::exchange(following_, primary);
  update_modes();
  lock.unlock();
  asked_offset_ = 0;
  if (!primary) return;
  if (was_primary) {
    guard_.forget_replicas();
    SharedState& shared = server_.shared();
    for (const std::shared_ptr<Client>& client : shared.clients.all()) {
      shared.waiters.release(client->id,
                             "-UNBLOCKED force unblock from blocking operation, instance state "
                             "changed (master -> replica?)\r\n");
    }
  }
  link_.follow(primary, takes_over);
}

void Replication::advance_failover() {
  std::unique_lock lock(mutex_);
  const Failover failover = failover_;
  lock.unlock();
  if (failover.state == FailoverState::HandingOver) {
    const PrimaryLink::Status link = link_.status();
    if (!failover.aborted && !link.accepted && link.failures == 0) return;
    if (failover.aborted || !link.accepted) {
      log::warning("FAILOVER is given up: {}", failover.aborted ? "it was aborted" : link.error);
      store_replicaof({});
      take_role({});
    }
    return end_failover();
  }
  if (failover.aborted) return end_failover();
  if (failover.state == FailoverState::None) return;

  if (!std::exchange(failover_announced_, true)) tell_replicas({"REPLCONF", "GETACK", "*"});
  const std::uint64_t offset = timeline_.offset();
  const bool late = failover.deadline != 0 && steady_millis() >= failover.deadline;
  if (late && !failover.force) {
    log::warning("FAILOVER is given up: no replica has caught up in time");
    return end_failover();
  }
  const Endpoint target = late ? failover.target : failover_candidate(failover, offset);
  if (!target || !timeline_.follow(late ? std::nullopt : std::optional(offset))) return;
  log::notice("Handing over to {}", target.text());
  store_replicaof(target);
  lock.lock();
  failover_.state = FailoverState::HandingOver;
  lock.unlock();
  set_following(target, true);
}

Endpoint Replication::failover_candidate(const Failover& failover, std::uint64_t offset) const {
  for (const ReplicaFeed::Status& replica : replicas_.statuses()) {
    Endpoint address{replica.ip, static_cast<std::uint16_t>(replica.port)};
    if (replica.state == ReplicaFeed::State::Online && replica.acknowledged == offset &&
        address.port != 0 && (!failover.target || failover.target == address)) {
      return address;
    }
  }
  return {};
}

void Replication::end_failover() {
  const std::lock_guard lock(mutex_);
  failover_ = {};
  failover_announced_ = false;
  server_.shared().pause.hold_writes(false);
  server_.apply_pause();
}

void Replication::tell_replicas(std::initializer_list<std::string_view> command) {
  if (!session_) session_.emplace(server_.store());
  server::tell_replicas(*session_, command);
}

void Replication::do_periodic_work() {
  const std::shared_ptr<const Settings> settings = server_.settings().get();
  const std::int64_t now = steady_millis();
  guard_.tick();
  replicas_.reap();
  replicas_.reconsider();
  const storage::Backlog backlog(server_.store());
  if (!replicas_.statuses().empty()) {
    last_had_replica_ = now;
  } else {
    last_ping_ = now;
  }
  if (!backlog.exists()) return;
  timeline_.end_if_damaged();
  timeline_.resize_backlog();
  if (backlog.follows()) return;
  // A pause is for keeping the offset still.
  if ((now - last_ping_) / 1000 >= settings->repl_ping_replica_period &&
      !server_.shared().pause.holds(true)) {
    last_ping_ = now;
    tell_replicas({"PING"});
  }
  const std::uint32_t ttl = settings->repl_backlog_ttl;
  if (ttl != 0 && (now - last_had_replica_) / 1000 >= ttl && timeline_.close_backlog()) {
    guard_.forget_replicas();
    log::notice("Freed the replication backlog, after {} s without a replica", ttl);
  }
}

}  // namespace dewar::server::replication
