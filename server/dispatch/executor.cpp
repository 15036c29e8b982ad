#include "server/dispatch/executor.h"

#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

storage::Intent intent_of(std::uint32_t flags) {
  if ((flags & kDenyOom) != 0) return storage::Intent::Grow;
  const bool writes = (flags & (kWrite | kMayWrite | kScript)) != 0;
  return writes ? storage::Intent::Shrink : storage::Intent::Read;
}

bool tracks_this_read(const Client& client) {
  return client.has(kTracking) && !client.has(kBroadcast) &&
         client.has(kOptIn) == client.has(kCaching);
}

}  // namespace

std::string_view Executor::transact(Context& c, Step body, Step before_unlock) {
  Execution& execution = c.execution();
  Effects& effects = services_.effects;
  const proto::Writer::Mark start = c.reply.mark();
  const storage::Db selected = c.db;
  storage::Status status = storage::Status::Ok;
  const auto at_commit = [&] {
    before_unlock();
    if (!effects.empty()) effects.apply(c.client());
  };
  const std::string_view thrown = error_from([&] {
    storage::Txn txn(services_.store.session(), intent_of(effective_flags(c.client(), c.command)));
    execution.txn = &txn;
    if (execution.tentative) txn.make_tentative();
    locks_.declare(c);
    body();
    if (execution.failure.empty()) status = txn.commit(at_commit);
  });
  execution.txn = nullptr;
  services_.store.end_busy();

  if (status == storage::Status::Ok && thrown.empty() && execution.failure.empty()) [[likely]] {
    if (!effects.empty()) effects.apply(c.client());  // storage reported these after at_commit
    services_.accounting.count_changes(execution.nested_changes + (c.changed_any() ? 1 : 0));
    return {};
  }
  if (status == storage::Status::SyncFailed) services_.server.stop_for_failed_sync();
  if (execution.tentative && (execution.retry || services_.store.session().missed_pages())) {
    execution.undone = true;
    execution.block.reset();
    effects.discard();
    c.db = selected;
    c.reply.truncate(start);
    return errors::describe(storage::Status::NotInMemory);
  }
  if (execution.failure.empty()) {
    execution.failure = thrown.empty() ? errors::describe(status) : thrown;
  }
  effects.discard();
  c.db = selected;
  fail(c, start, execution.failure);
  return execution.failure;
}

void Executor::fail(Context& c, proto::Writer::Mark start, std::string_view error) {
  Client& client = c.client();
  c.execution().block.reset();
  c.reply.truncate(start);
  if (c.execution().irreversible) client.close_for_lost_output();
  // An EXEC that was sent along with a failed WATCH must not run unguarded.
  if (c.command.has(kWatches)) services_.shared.watches.make_dirty(client);
  if (!c.command.has(kRunsQueue)) return c.reply.error(error);
  services_.shared.end_multi(client);
  write_exec_abort(c.reply, error);
}

bool Executor::run_in_transaction(Context& c, bool give_way) {
  const std::optional<BlockRequest>& block = c.execution().block;
  std::shared_ptr<Waiter> waiter;
  bool gave_way = false;
  const auto body = [&] {
    gave_way = give_way && list_keys_with_older_waiters(c);
    if (gave_way) return;
    invoke(c);
    if (block) waiter = add_waiter(c);
  };
  const auto before_unlock = [&] {
    if (waiter && block) activate_waiter(waiter, *block);
  };
  if (transact(c, body, before_unlock).empty()) return !gave_way;
  if (waiter) services_.shared.waiters.cancel(*waiter);
  return true;
}

void Executor::run_without_transaction(Context& c) {
  const proto::Writer::Mark start = c.reply.mark();
  const std::string_view thrown = error_from([&] {
    invoke(c);
    const std::optional<BlockRequest>& block = c.execution().block;
    if (block) activate_waiter(add_waiter(c), *block);
  });
  if (!thrown.empty()) fail(c, start, thrown);
}

void Executor::run_queue(Context& exec) {
  Client& client = exec.client();
  exec.txn().lock();
  // Looking up a key that has expired since it was watched makes the client dirty.
  for (const auto& [db, key] : client.watched) {
    exec.txn().find(db, exec.key_named(key), storage::Touch::None);
  }
  const bool dirty = client.dirty;
  // If it may be tried again, the client keeps its queue and its watches until it has run.
  std::vector<StoredRequest> taken;
  std::span<const StoredRequest> queue = client.multi.requests();
  if (exec.execution().tentative) {
    client.set_modes(kInMulti, false);
  } else {
    queue = taken = client.multi.take();
    services_.shared.end_multi(client);
  }
  if (dirty) return exec.reply.null_array();

  exec.reply.array(queue.size());
  for (const StoredRequest& request : queue) {
    if (!exec.failure().empty()) return;
    services_.refresh_settings();
    const Command& command = request.command();
    const std::string refusal = exec.refusal_of(&command, request.args(), {Caller::Kind::Exec});
    if (!refusal.empty()) {
      exec.reply.error(refusal);
      continue;
    }
    Context inner(exec.execution(), command, request.args(), exec.reply, exec.db, Context::kInExec);
    run_nested(inner, command.flags);
    exec.db = inner.db;
  }
}

void Executor::run_nested(Context& inner, std::uint32_t flags) noexcept {
  const proto::Writer::Mark start = inner.reply.mark();
  const std::int64_t began = TickClock::now();
  const std::string_view thrown = error_from([&] {
    const storage::Intent intent = intent_of(flags);
    if (intent != storage::Intent::Read) inner.txn().set_intent(intent);
    invoke(inner);
    inner.txn().end_command();
  });
  if (!thrown.empty()) return inner.fail(thrown);
  services_.accounting.end_command(inner, inner.reply.since(start), TickClock::now() - began);
  inner.execution().nested_changes += inner.changed_any() ? 1 : 0;
}

void Executor::serve_others(std::string_view busy_error) {
  // The other clients' commands restart the clock, and the script's time must include them.
  const ScopeExit resume_clock([this, began = services_.accounting.started()] {
    services_.accounting.restart_clock(began);
  });
  services_.store.serve_others(busy_error);
}

void Executor::invoke(Context& c) {
  services_.accounting.begin_command(c);
  c.command.handler(c);
  c.end_replication();
  if (tracks_this_read(c.client())) [[unlikely]] {
    remember_reads(c);
  }
}

// A script's reads are remembered call by call.
void Executor::remember_reads(const Context& c) {
  if (!c.command.has(kReadOnly) || c.command.has(kScript)) return;
  for (const KeyList::Entry& key : locks_.keys_of(c.command, c.args).entries) {
    services_.effects.add_read(c.args[key.position]);
  }
}

// Another worker may have filled a key, and not yet have served the clients that wait for it.
bool Executor::list_keys_with_older_waiters(const Context& c) {
  CommitPoint& commit_point = services_.effects.commit_point();
  c.txn().lock();
  if (!commit_point.observed()) return false;
  for (const KeyList::Entry& key : locks_.keys_of(c.command, c.args).entries) {
    const std::string_view name = c.args[key.position];
    if (services_.shared.waiters.unserved_signal(c.db, name) != 0) {
      commit_point.ready_keys().push_back({c.db, std::string(name)});
    }
  }
  return !commit_point.ready_keys().empty();
}

std::shared_ptr<Waiter> Executor::add_waiter(Context& c) {
  const BlockRequest block = c.execution().block.value_or(BlockRequest{});
  auto waiter = std::make_shared<Waiter>(c.client(), c.command,
                                         block.request ? block.request->args() : c.args);
  waiter->keys = waiter->request.args().subspan(block.first_key, block.key_count);
  waiter->db = c.db;
  waiter->type = block.type;
  waiter->needs_keys = block.needs_keys;
  waiter->silent = c.execution().silent;
  waiter->ticks_run = TickClock::now() - services_.accounting.started();
  waiter->timeout_reply = c.reply.since(block.reply_start);
  c.reply.truncate(block.reply_start);
  services_.shared.waiters.add(waiter);
  return waiter;
}

void Executor::activate_waiter(const std::shared_ptr<Waiter>& waiter,
                               const BlockRequest& block) noexcept {
  constexpr std::string_view kNoMemory =
      "-OOM the server could not allocate memory for this command\r\n";
  static_assert(kNoMemory.substr(1).starts_with(errors::kAllocationFailed));
  Waiters& waiters = services_.shared.waiters;
  waiter->client->blocked = true;
  waiter->client->block_timeout = block.timeout;
  waiter->client->blocked_request_bytes = StoredRequest::footprint(waiter->request.args());
  waiters.activate(*waiter);
  if (block.hand_over == nullptr) return;
  if (!best_effort([&] { block.hand_over(services_.server, waiter); })) {
    waiters.release(waiter->client->id, kNoMemory);
  }
}

}  // namespace dewar::server
