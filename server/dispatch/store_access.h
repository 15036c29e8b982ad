// One worker's way into the store.
//
// A worker enters once for a batch of requests, and leaves before it sends their replies. Entering
// passes the script gate, so it fails rather than waits while another client's script is busy.
#pragma once

#include <functional>

#include "server/dispatch/effects.h"
#include "server/dispatch/server.h"

namespace dewar::server {

class StoreAccess {
 public:
  // `serve_others` attends to this worker's other clients, without waiting, while a script is busy.
  StoreAccess(Server& server, std::size_t worker, Effects& effects,
              std::function<void()> serve_others);
  ~StoreAccess() { static_cast<void>(end_batch()); }
  StoreAccess(const StoreAccess&) = delete;
  StoreAccess& operator=(const StoreAccess&) = delete;

  // Hashing a key needs no batch. All else does.
  [[nodiscard]] storage::Session& session() { return session_; }

  // Whether a batch is open, and another command may use it.
  [[nodiscard]] bool entered() const { return in_batch_ && !serving_others_; }
  // Whether entering can take long, which is so if there are other workers to run scripts.
  [[nodiscard]] bool may_wait() const { return !only_worker_; }
  // Both open a batch if none is open, and return false if a script is busy. The second also keeps
  // the other workers out until the batch ends.
  [[nodiscard]] bool enter();
  [[nodiscard]] bool enter_for_script();
  // False if a sync has failed, and nothing more may be sent.
  [[nodiscard]] bool end_batch() noexcept;
  // Waits until the writes that other workers have sent mail about are durable. Same result.
  [[nodiscard]] bool await_other_batches() const;

  // For this worker's script, once it is over its time. Other clients get `busy_error`, a literal,
  // from the first call until end_busy().
  void serve_others(std::string_view busy_error);
  void end_busy() noexcept {
    if (busy_) [[unlikely]] {
      busy_ = false;
      shared_.gate.set_busy({});
    }
  }
  // True inside serve_others(), when the script's transaction is open further up the stack.
  [[nodiscard]] bool serving_others() const { return serving_others_; }

 private:
  void begin_batch();

  Server& server_;
  SharedState& shared_;
  const std::size_t worker_;
  const bool only_worker_;  // then there is nobody to keep out, and the gate is not used
  CommitPoint& commit_point_;
  const std::function<void()> serve_others_;
  storage::Session session_;

  bool in_batch_ = false;
  bool closed_gate_ = false;
  bool busy_ = false;
  bool serving_others_ = false;
};

}  // namespace dewar::server
