// Works out from the command table which keys a request will use, and declares them to its
// transaction, which can then lock them all in one order.
#pragma once

#include "server/dispatch/command.h"
#include "server/dispatch/context.h"

namespace dewar::server {

class LockPlanner {
 public:
  explicit LockPlanner(const CommandTable& commands) : select_(commands.find_original("select")) {}

  void declare(const Context& c) {
    const KeyPositions& at = c.command.keys;
    if (at.first != 0 && at.first == at.last && at.find == nullptr &&
        !c.command.has(kWholeStore | kScript)) [[likely]] {
      return c.txn().declare(c.db, c.key(at.first));
    }
    c.command.has(kRunsQueue) ? declare_queue(c) : declare_request(c, c.command, c.args, c.db);
  }

  // Whether the transaction already has the locks that a nested command needs.
  [[nodiscard]] bool cover(const Context& c, const Command& command, Args args, storage::Db db);

  // The request's keys. The result lasts until the next call of either function.
  [[nodiscard]] const KeyList& keys_of(const Command& command, Args args);

 private:
  void declare_queue(const Context& c);
  void declare_request(const Context& c, const Command& command, Args args, storage::Db db);

  const Command* const select_;
  KeyList keys_;  // kept so that it seldom allocates
};

}  // namespace dewar::server
