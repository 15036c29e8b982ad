// Keeps workers out of storage while a script runs.
//
// A script locks the whole store for as long as it likes. A worker that waited for it inside
// storage could not answer BUSY or take a SCRIPT KILL, so workers wait here instead, and give up
// once the script is declared busy. Passing an open gate writes only the worker's own cache line.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string_view>
#include <vector>

namespace dewar::server {

class ScriptGate {
 public:
  explicit ScriptGate(std::size_t workers) : seats_(workers) {}

  // Both wait for a running script to end, and return false if it is busy.
  [[nodiscard]] bool enter(std::size_t worker) {
    seats_[worker].taken.store(true);
    return !closed_.load() || enter_after_script(worker);
  }
  // Also waits for every worker to leave, so the caller must not have entered.
  [[nodiscard]] bool close();

  void leave(std::size_t worker) { seats_[worker].taken.store(false, std::memory_order_release); }
  void open();

  // For the script's worker. Empty text ends the busy state.
  void set_busy(std::string_view error);
  [[nodiscard]] bool busy() const { return busy_.load(std::memory_order_relaxed); }
  // The latest text that set_busy() was given.
  [[nodiscard]] std::string_view busy_error() const;

 private:
  struct alignas(64) Seat {
    std::atomic<bool> taken{false};
  };

  bool enter_after_script(std::size_t worker);
  bool await_turn(std::unique_lock<std::mutex>& lock);

  std::vector<Seat> seats_;
  std::atomic<bool> closed_{false};
  std::atomic<bool> busy_{false};

  alignas(64) mutable std::mutex mutex_;  // guards what follows, and changes to the two above
  std::condition_variable changed_;
  std::string_view busy_error_;
  std::uint64_t openings_ = 0;
  std::size_t waiting_ = 0;
  std::size_t overdue_ = 0;  // those who were waiting at the last opening; they go first
};

}  // namespace dewar::server
