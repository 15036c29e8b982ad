// One worker's way into the store.
//
// A worker enters once for a batch of requests, and leaves before it sends their replies. Entering
// passes the script gate, so it fails rather than waits while another client's script is busy.
#pragma once

#include <functional>

#include "server/dispatch/effects.h"
#include "server/dispatch/server.h"

namespace dewar::server {

// StoreAccess::tell_replicas(), for a thread that is not a worker.
void tell_replicas(storage::Session& session, Args command);

class StoreAccess {
 public:
  // `serve_others` attends to this worker's other clients, without waiting, while a script is busy.
  StoreAccess(Server& server, std::size_t worker, Effects& effects,
              std::function<void()> serve_others);
  ~StoreAccess() { static_cast<void>(end_batch()); }
  StoreAccess(const StoreAccess&) = delete;
  StoreAccess& operator=(const StoreAccess&) = delete;

  [[nodiscard]] std::size_t worker() const { return worker_; }
  // Hashing a key needs no batch. All else does.
  [[nodiscard]] storage::Session& session() { return session_; }

  // For a worker that can put a request off while its pages are read.
  void avoid_disk_waits() { avoids_disk_waits_ = true; }
  [[nodiscard]] bool avoids_disk_waits() const { return avoids_disk_waits_; }

  // Whether a batch is open, and another command may use it.
  [[nodiscard]] bool entered() const { return in_batch_ && !serving_others_; }
  // Whether entering can take long, which is so if there are other workers to run scripts.
  [[nodiscard]] bool may_wait() const { return !only_worker_; }
  // Whether a script would keep another worker waiting by taking the whole store.
  [[nodiscard]] bool is_shared() const { return !only_worker_ && !closed_gate_; }
  // Both open a batch if none is open, and return false if a script is busy. The second also keeps
  // the other workers out until the batch ends.
  [[nodiscard]] bool enter();
  [[nodiscard]] bool enter_for_script();
  // False if a sync has failed, and nothing more may be sent.
  [[nodiscard]] bool end_batch() noexcept;
  // Waits until the writes that other workers have sent mail about are durable. Same result.
  [[nodiscard]] bool await_other_batches() const;

  // Sends replicas a command that changes no key, if this is a primary. It opens a batch if need
  // be.
  void tell_replicas(Args command);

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
  // Then there is nobody to keep out, and the gate is not used. Nor does a replica's link use it,
  // which has no clients to answer, and can wait inside storage.
  const bool only_worker_;
  CommitPoint& commit_point_;
  const std::function<void()> serve_others_;
  storage::Session session_;

  bool avoids_disk_waits_ = false;
  bool in_batch_ = false;
  bool closed_gate_ = false;
  bool busy_ = false;
  bool serving_others_ = false;
};

// While one of these is true, the store fails what would wait for the disk, and the request can be
// tried again. A request that has wasted too much time that way is left to wait instead.
class DiskWatch {
 public:
  static constexpr std::uint64_t kMostNanosUndone = 100'000'000;

  DiskWatch(StoreAccess& store, const Client& client, bool repeatable = true) {
    if (store.avoids_disk_waits() && repeatable && client.nanos_undone < kMostNanosUndone &&
        !store.serving_others() && store.session().avoid_disk_waits(true)) [[unlikely]] {
      session_ = &store.session();
    }
  }
  DiskWatch(const DiskWatch&) = delete;
  DiskWatch& operator=(const DiskWatch&) = delete;
  ~DiskWatch() {
    if (session_ != nullptr) session_->avoid_disk_waits(false);
  }

  explicit operator bool() const { return session_ != nullptr; }

 private:
  storage::Session* session_ = nullptr;
};

}  // namespace dewar::server
