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

#include "server/clients/modes.h"

namespace dewar::server {

// It owns the server's kScriptBusy mode.
class ScriptGate {
 public:
  ScriptGate(std::size_t workers, ServerModes& modes) : modes_(modes), slots_(workers) {}

  // Both wait for a running script to end, and return false if it is busy.
  [[nodiscard]] bool enter(std::size_t worker) {
    slots_[worker].entered.store(true);
    return !closed_.load() || enter_after_script(worker);
  }
  // Also waits for every worker to leave, so the caller must not have entered.
  [[nodiscard]] bool close();

  void leave(std::size_t worker) { slots_[worker].entered.store(false, std::memory_order_release); }
  void open();

  // For the script's worker. The text is a literal, and an empty one ends the busy state.
  void set_busy(std::string_view error);
  // The latest text that set_busy() was given.
  [[nodiscard]] std::string_view busy_error() const;

 private:
  struct alignas(64) Slot {
    std::atomic<bool> entered{false};
  };

  bool enter_after_script(std::size_t worker);
  bool wait_until_open(std::unique_lock<std::mutex>& lock);

  ServerModes& modes_;
  std::vector<Slot> slots_;  // by worker
  std::atomic<bool> closed_{false};

  alignas(
      64) mutable std::mutex mutex_;  // guards what follows, and changes to closed_ and the mode
  std::condition_variable changed_;
  std::string_view busy_error_;
  std::uint64_t openings_ = 0;
  std::size_t waiting_ = 0;
  // The workers that were already waiting at the last opening. They go before any newcomer, so a
  // stream of scripts cannot starve them.
  std::size_t overdue_ = 0;
};

}  // namespace dewar::server
