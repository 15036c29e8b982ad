// Runs a command that has been admitted, so that it happens whole or not at all.
//
// Whatever can fail comes before the commit, and a failure replaces the reply with its error.
// Nothing after the commit can throw. A command's state lives in its Execution, on the stack, so
// none of it reaches the next command.
#pragma once

#include "server/dispatch/context.h"
#include "server/dispatch/lock_planner.h"
#include "server/dispatch/services.h"
#include "storage/base/visitor.h"

namespace dewar::server {

// One for each worker. Each reply must have had reserve_reply().
class Executor {
 public:
  using Step = storage::Visitor<void()>;

  explicit Executor(Services& services) : services_(services), locks_(services.server.commands()) {}

  // Runs a request in a transaction, inside a batch. With `give_way`, it first looks for clients
  // that have waited longer for its keys. If there are some, it lists those keys as ready, runs
  // nothing, and returns false.
  [[nodiscard]] bool run_in_transaction(Context& c, bool give_way);
  // Runs a request that uses no keys, or one that is allowed while a script holds the store.
  void run_without_transaction(Context& c);

  // Runs `body` in a transaction on the command's keys, and `before_unlock`, which must not throw,
  // if that commits. Otherwise it returns the error, which it has also made the reply.
  std::string_view transact(Context& c, Step body, Step before_unlock);

  // These are for Context.
  [[nodiscard]] LockPlanner& locks() { return locks_; }
  // Runs EXEC's commands inside its transaction.
  void run_queue(Context& exec);
  // Runs one command of EXEC or of a script. If it throws, the whole transaction is marked failed.
  void run_nested(Context& inner, std::uint32_t flags) noexcept;
  void serve_others(std::string_view busy_error);

 private:
  void invoke(Context& c);
  void remember_reads(const Context& c);
  [[nodiscard]] bool list_keys_with_older_waiters(const Context& c);
  [[nodiscard]] std::shared_ptr<Waiter> add_waiter(Context& c);
  void activate_waiter(const std::shared_ptr<Waiter>& waiter, const BlockRequest& block) noexcept;
  void fail(Context& c, proto::Writer::Mark start, std::string_view error);

  Services& services_;
  LockPlanner locks_;
};

}  // namespace dewar::server
