// A replica's link to its primary: a thread that connects, syncs, and applies commands, again and
// again. Safe from any thread.
#pragma once

#include <condition_variable>
#include <thread>

#include "server/replication/applier.h"
#include "server/replication/timeline.h"

namespace dewar::server::replication {

struct SyncCounts {
  std::atomic<std::uint64_t> full{0};
  std::atomic<std::uint64_t> partial{0};
  std::atomic<std::uint64_t> partial_refused{0};
  std::atomic<std::uint64_t> input_bytes{0};
  std::atomic<std::uint64_t> output_bytes{0};

  void reset() { full = partial = partial_refused = input_bytes = output_bytes = 0; }
};

class PrimaryLink {
 public:
  // Halted is after something that cannot be applied. Only follow() ends it.
  enum class State : std::uint8_t { Idle, Connecting, Handshake, Syncing, Up, Halted };
  struct Status {
    State state = State::Idle;
    std::string error{};          // why the link last ended
    std::int64_t down_since = 0;  // by steady_millis(); 0 if it has never been up
    std::uint64_t failures = 0;   // since follow()
    bool accepted = false;        // whether the primary has answered a PSYNC since follow()
  };
  struct Counters {
    Relaxed<std::int64_t> last_input;  // by steady_millis()
    Relaxed<std::uint64_t> unapplied_bytes;
    Relaxed<std::uint64_t> sync_bytes;  // of the full sync in progress
  };

  // `on_change` is called on the link's thread when its state or the history has changed.
  PrimaryLink(Server& server, Timeline& timeline, SyncCounts& counts,
              std::function<void()> on_change);
  ~PrimaryLink() { stop(); }

  // These three are for one thread. The store must be a replica's.
  //
  // With `takes_over`, the other server is this one's replica, and is asked to become its primary.
  void follow(const Endpoint& primary, bool takes_over = false);
  // On return the link changes the store no more.
  void unfollow();
  void stop();

  // Waits for nothing. No command that the primary sends after this is applied, until follow().
  void interrupt();

  [[nodiscard]] Status status() const;
  [[nodiscard]] const Counters& counters() const { return counters_; }

 private:
  class Attempt;

  void run();
  void set_state(std::uint64_t generation, State state);
  void record_end(std::uint64_t generation, State state, const std::string& why);

  Server& server_;
  Timeline& timeline_;
  SyncCounts& counts_;
  const std::function<void()> on_change_;
  const std::shared_ptr<const EventFd> wakeup_ = std::make_shared<EventFd>();
  Counters counters_;
  std::mutex attempt_mutex_;  // held by an attempt for as long as it may change the store

  mutable std::mutex mutex_;  // guards what follows, and changes to generation_
  std::condition_variable changed_;
  std::atomic<std::uint64_t> generation_{0};  // counts the calls of follow() and interrupt()
  Endpoint primary_;
  bool takes_over_ = false;
  bool stopping_ = false;
  Status status_;
  std::thread thread_;
};

}  // namespace dewar::server::replication
