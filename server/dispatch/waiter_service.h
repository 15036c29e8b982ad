// Runs the commands of blocked clients once their keys are ready, on behalf of any worker's client.
#pragma once

#include "server/dispatch/executor.h"

namespace dewar::server {

// One for each worker. It needs an open batch, and no open transaction.
class WaiterService {
 public:
  WaiterService(Services& services, Executor& executor)
      : services_(services),
        waiters_(services.shared.waiters),
        ready_(services.effects.commit_point().ready_keys()),
        executor_(executor) {}

  [[nodiscard]] bool has_ready_keys() const { return !ready_.empty(); }
  // Serves the keys that this worker's commits have made ready. False if it had to leave one, for
  // lack of memory or because of a pause. That key's signal then stays unserved until retry().
  bool serve_ready_keys();

  [[nodiscard]] bool retry_requested() const { return waiters_.retry_requested(); }
  void retry();

 private:
  enum class Outcome : std::uint8_t { KeyRemains, KeyIsGone, TryLater };

  [[nodiscard]] bool serve_key(const ReadyKey& key);
  [[nodiscard]] Outcome serve_waiter(const ReadyKey& key, Waiter& waiter);

  Services& services_;
  Waiters& waiters_;
  std::vector<ReadyKey>& ready_;
  Executor& executor_;
};

}  // namespace dewar::server
