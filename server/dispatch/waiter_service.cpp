#include "server/dispatch/waiter_service.h"

#include "storage/base/no_fail.h"

namespace dewar::server {

bool WaiterService::serve_ready_keys() {
  bool served_all = true;
  // Serving a BLMOVE can make more keys ready.
  while (!ready_.empty()) {
    for (const ReadyKey& key : std::exchange(ready_, {})) served_all &= serve_key(key);
  }
  if (!served_all) waiters_.request_retry();
  return served_all;
}

void WaiterService::retry() {
  waiters_.begin_retry(ready_);
  serve_ready_keys();
}

bool WaiterService::serve_key(const ReadyKey& key) {
  const std::uint64_t signal = waiters_.unserved_signal(key.db, key.name);
  if (signal == 0) return true;
  for (auto waiter = waiters_.next(key, 0); waiter; waiter = waiters_.next(key, waiter->position)) {
    const Outcome outcome = serve_waiter(key, *waiter);
    if (outcome == Outcome::TryLater) return false;
    if (outcome == Outcome::KeyIsGone && !waiters_.is_needed(key)) break;
  }
  waiters_.mark_served(key, signal);
  return true;
}

WaiterService::Outcome WaiterService::serve_waiter(const ReadyKey& key, Waiter& waiter) {
  Client& client = *waiter.client;
  const Command& command = waiter.request.command();
  const Args args = waiter.request.args();
  constexpr Caller kCaller{Caller::Kind::Waiter};
  const Verdict verdict = services_.admission.check(client, &command, args, kCaller);
  proto::Buffer encoded;
  proto::Writer reply(encoded, client.protocol);
  if (verdict == Verdict::Postpone || !best_effort([&reply] { reserve_reply(reply); })) {
    return Outcome::TryLater;
  }

  Execution execution{services_, executor_, client};
  Context c(execution, command, args, reply, waiter.db);
  const std::int64_t began = TickClock::now();
  bool exists = true;
  bool claimed = false;
  const auto body = [&] {
    const storage::Item item = c.txn().find(key.db, c.key_named(key.name), storage::Touch::None);
    exists = static_cast<bool>(item);
    claimed = (item.type == waiter.type || waiter.needs_keys) && waiters_.claim(waiter);
    if (!claimed) return;
    if (verdict != Verdict::Run) {
      return reply.error(services_.admission.refuse(verdict, client, &command, args, kCaller));
    }
    command.handler(c);
    c.end_replication();
  };
  // This runs before the command's effects, so that the reply precedes any message that the command
  // causes, as it would have without the wait.
  const auto answer = [&] {
    if (!claimed) return;
    if (execution.block) return waiters_.put_back(waiter);
    if (verdict == Verdict::Run) {
      services_.accounting.end_wait(waiter, TickClock::now() - began);
      services_.accounting.count_if_error(command, encoded.view());
    } else {
      services_.accounting.count_rejection(&command, encoded.view().substr(1));
    }
    services_.effects.commit_point().hold_mail();
    waiters_.finish(waiter, encoded);
  };
  const std::string_view error = executor_.transact(c, body, answer);
  if (error.empty()) return exists ? Outcome::KeyRemains : Outcome::KeyIsGone;
  // A command that has started and failed answers with its error, like any other.
  answer();
  return !claimed && error == errors::kAllocationFailed ? Outcome::TryLater : Outcome::KeyRemains;
}

}  // namespace dewar::server
