// Decides whether a worker that has run out of work should pause before it looks for more.
//
// A worker that keeps up with many pipelining clients sleeps and is woken for every few requests.
// That costs it more than the requests do, and costs their senders too. A short pause lets work
// gather, as a network card's interrupt moderation does. It adds to latency, so it is taken only
// while nearly all turns are those of connections that pipeline, and it is a small part of the
// time between two turns of one connection. A few threads that wait for replies on many pooled
// connections look the same, so it is also given up for a while if it lowers the rate of requests.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace dewar::server {

// Times are in nanoseconds.
class Pacer {
 public:
  // One connection's.
  struct History {
    std::int64_t last_turn = 0;
    std::size_t last_requests = 0;
    unsigned pipelining_turns = 0;  // for how many more it counts as pipelining
  };

  // `requests` is not zero, and `longest` bounds the period.
  void note_turn(History& connection, std::size_t requests, std::int64_t now,
                 std::int64_t longest) {
    // What was true of a load that has ended says nothing of the next.
    if (now - std::exchange(last_turn_, now) > kLongestLull) period_ = 0;
    requests_ += static_cast<std::int64_t>(requests);
    if (requests > 1) connection.pipelining_turns = kWindow;
    if (connection.pipelining_turns == 0) {
      ++plain_turns_;
    } else {
      --connection.pipelining_turns;
    }
    gaps_ += std::min(now - connection.last_turn, kLongestGap);
    connection.last_turn = now;
    connection.last_requests = requests;
    if (++turns_ == kWindow) end_window(now, longest);
  }

  [[nodiscard]] std::int64_t last_turn() const { return last_turn_; }

  // How long after the start of its last round the worker should start the next; or 0.
  [[nodiscard]] std::int64_t period() const { return period_; }

 private:
  static constexpr unsigned kWindow = 64;
  static constexpr std::int64_t kGapsPerPeriod = 8;
  static constexpr std::int64_t kLongestGap = 8'000'000;
  static constexpr std::int64_t kLongestLull = 2'000'000;
  // A timer costs more than a wake-up, so it has to save several.
  static constexpr std::int64_t kFewestGathered = 3;
  static constexpr unsigned kWindowsPerBaseline = 64;
  static constexpr unsigned kSlowWindowsToGiveUp = 6;
  static constexpr unsigned kWindowsGivenUp = 1024;

  void end_window(std::int64_t now, std::int64_t longest) {
    const std::int64_t took = now - std::exchange(window_start_, now);
    const bool slowed = was_slowed(took / requests_);
    const std::int64_t period = std::min(gaps_ / kWindow / kGapsPerPeriod, longest);
    const bool suits = plain_turns_ <= kWindow / 8 && period >= kFewestGathered * (took / kWindow);
    const bool allowed = ++windows_ >= resume_at_ && windows_ % kWindowsPerBaseline != 0 && !slowed;
    period_ = suits && allowed ? period : 0;
    turns_ = plain_turns_ = 0;
    gaps_ = requests_ = 0;
  }

  // After a slow window comes one without pauses, in case it is the load that has changed.
  bool was_slowed(std::int64_t per_request) {
    if (period_ == 0) {
      unpaused_per_request_ = per_request;
      return false;
    }
    const bool slow = per_request > unpaused_per_request_ * 3 / 2;
    slow_windows_ = slow ? slow_windows_ + 1 : 0;
    if (slow_windows_ >= kSlowWindowsToGiveUp) resume_at_ = windows_ + kWindowsGivenUp;
    return slow;
  }

  std::int64_t last_turn_ = 0;
  std::int64_t period_ = 0;

  // Of the window of turns in progress.
  std::int64_t window_start_ = 0;
  unsigned turns_ = 0;
  unsigned plain_turns_ = 0;
  std::int64_t gaps_ = 0;
  std::int64_t requests_ = 0;

  std::uint64_t windows_ = 0;
  std::uint64_t resume_at_ = 0;
  std::int64_t unpaused_per_request_ = 0;
  unsigned slow_windows_ = 0;  // in a row, of those with pauses
};

}  // namespace dewar::server
