// One thread's libevent loop, and the queue of the sockets that are ready.
//
// libevent's callbacks only put a socket in that queue, so they never allocate or throw. The work
// is done between two calls into libevent. That is what lets a busy script run the loop again from
// inside a command.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "server/transport/intrusive_list.h"

struct event;
struct event_base;

namespace dewar::server {

class EventLoop;

struct EventDeleter {
  void operator()(event* owned) const;
  void operator()(event_base* owned) const;
};
using OwnedEvent = std::unique_ptr<event, EventDeleter>;

// The reasons for which an EventSource is in the ready queue, as a mask.
using ReadyEvents = std::uint8_t;
inline constexpr ReadyEvents kTimerFired = 1U << 0;
inline constexpr ReadyEvents kSocketReadable = 1U << 1;
inline constexpr ReadyEvents kSocketWritable = 1U << 2;
inline constexpr ReadyEvents kResumed = 1U << 3;

// A socket and a timer that a loop watches. Calls that are not noexcept throw std::bad_alloc if
// libevent or the kernel has no room, and the owner must then close the socket, because the event
// will never come.
class EventSource : public ListHook<EventSource> {
 public:
  // Starts to watch `fd` for input. This comes before any other call.
  void attach(EventLoop& loop, int fd);
  // Cancels every event, also those that are in the ready queue.
  void detach() noexcept;

  void stop_reading() noexcept;
  // Stops kSocketReadable only until resume_reading().
  void pause_reading() noexcept;
  void resume_reading();
  // Asks for one kSocketWritable.
  void await_writable();
  [[nodiscard]] bool awaiting_writable() const { return awaiting_writable_; }
  // Asks for one kTimerFired, in place of any earlier request. The timer can fire early, so whoever
  // has a deadline must check the time.
  void set_timer(std::int64_t millis);
  void cancel_timer() noexcept;

  // Queues it for the next iteration, without waiting for the socket.
  void make_ready(ReadyEvents events) noexcept;
  [[nodiscard]] ReadyEvents events() const { return events_; }
  [[nodiscard]] ReadyEvents take_events() noexcept {
    if ((events_ & kSocketWritable) != 0) awaiting_writable_ = false;
    return std::exchange(events_, 0);
  }

 protected:
  [[nodiscard]] const EventLoop& loop() const { return *loop_; }

 private:
  static void on_event(int fd, short what, void* source) noexcept;

  EventLoop* loop_ = nullptr;
  int fd_ = -1;
  ReadyEvents events_ = 0;
  bool awaiting_writable_ = false;
  bool paused_ = false;
  OwnedEvent on_readable_;
  OwnedEvent on_writable_;  // Most sockets never need this one or the next, so they are made late.
  OwnedEvent on_timer_;
};

class EventLoop {
 public:
  // Another thread ends a sleep by writing to the eventfd `wakeup_fd`. Throws if the loop cannot
  // be created.
  explicit EventLoop(int wakeup_fd);

  // Begins an iteration: collects the events that have happened, and reads the clock.
  void poll(bool may_sleep) noexcept;
  void read_clock() noexcept;
  // The next source of this iteration, or null. One that becomes ready during an iteration waits
  // for the next, so that no client can keep the thread to itself.
  [[nodiscard]] EventSource* next_ready() noexcept { return this_iteration_.pop_front(); }
  // Shows `visit` the sources that next_ready() is going to return, for as long as it says true.
  template <class Visit>
  void peek_ready(Visit visit) {
    this_iteration_.for_each_while(visit);
  }
  // Puts off a source that next_ready() has returned, with its events, until the next iteration.
  void requeue(EventSource& source) noexcept { next_iteration_.push_back(source); }
  [[nodiscard]] bool iteration_goes_on() const { return !this_iteration_.empty(); }
  [[nodiscard]] bool has_ready() const { return !next_iteration_.empty(); }

  // True once a second.
  [[nodiscard]] bool take_tick() { return std::exchange(ticked_, false); }
  // The steady clock, as of the last poll().
  [[nodiscard]] std::int64_t now_nanos() const { return now_nanos_; }
  [[nodiscard]] std::int64_t now_millis() const { return now_millis_; }

 private:
  friend class EventSource;

  std::unique_ptr<event_base, EventDeleter> base_;
  OwnedEvent on_wakeup_;
  OwnedEvent on_tick_;
  IntrusiveList<EventSource, EventSource> this_iteration_;
  IntrusiveList<EventSource, EventSource> next_iteration_;
  std::int64_t now_nanos_ = 0;
  std::int64_t now_millis_ = 0;
  bool ticked_ = false;
};

}  // namespace dewar::server
