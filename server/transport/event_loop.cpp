#include "server/transport/event_loop.h"

#include <event2/event.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <new>
#include <stdexcept>

#include "server/base/clock.h"

namespace dewar::server {
namespace {

event_base* new_event_base() {
  const std::unique_ptr<event_config, void (*)(event_config*)> config(event_config_new(),
                                                                      event_config_free);
  if (!config) throw std::bad_alloc();
  event_config_set_flag(config.get(), EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
  // If epoll could not be set up, libevent would otherwise fall back to poll(), which is slow.
  event_config_require_features(config.get(), EV_FEATURE_O1);
  event_base* const base = event_base_new_with_config(config.get());
  if (base == nullptr) throw std::runtime_error("cannot create an event loop");
  return base;
}

OwnedEvent new_event(event_base* base, int fd, short what, event_callback_fn callback, void* arg) {
  OwnedEvent made(event_new(base, fd, what, callback, arg));
  if (!made) throw std::bad_alloc();
  return made;
}

void add_event(const OwnedEvent& added, const timeval* delay = nullptr) {
  if (event_add(added.get(), delay) != 0) throw std::bad_alloc();
}

void clear_wakeup(int fd, short /*what*/, void* /*arg*/) noexcept {
  eventfd_t count = 0;
  ::eventfd_read(fd, &count);
}

void set_tick_flag(int /*fd*/, short /*what*/, void* flag) noexcept {
  *static_cast<bool*>(flag) = true;
}

}  // namespace

void EventDeleter::operator()(event* owned) const { event_free(owned); }

void EventDeleter::operator()(event_base* owned) const { event_base_free(owned); }

void EventSource::attach(EventLoop& loop, int fd) {
  loop_ = &loop;
  fd_ = fd;
  on_readable_ = new_event(loop.base_.get(), fd, EV_READ | EV_PERSIST, on_event, this);
  add_event(on_readable_);
}

void EventSource::detach() noexcept {
  on_readable_.reset();
  on_writable_.reset();
  on_timer_.reset();
  unlink();
}

void EventSource::stop_reading() noexcept {
  event_del(on_readable_.get());
  paused_ = false;
}

void EventSource::pause_reading() noexcept {
  if (event_pending(on_readable_.get(), EV_READ, nullptr) == 0) return;
  event_del(on_readable_.get());
  paused_ = true;
}

void EventSource::resume_reading() {
  if (std::exchange(paused_, false)) add_event(on_readable_);
}

void EventSource::await_writable() {
  if (awaiting_writable_) return;
  if (!on_writable_) on_writable_ = new_event(loop_->base_.get(), fd_, EV_WRITE, on_event, this);
  add_event(on_writable_);
  awaiting_writable_ = true;
}

void EventSource::set_timer(std::int64_t millis) {
  constexpr std::int64_t kLongest = std::int64_t{24} * 3600 * 1000;
  millis = std::min(millis, kLongest);
  if (!on_timer_) on_timer_ = new_event(loop_->base_.get(), -1, 0, on_event, this);
  const timeval delay{millis / 1000, millis % 1000 * 1000};
  add_event(on_timer_, &delay);
}

void EventSource::cancel_timer() noexcept {
  if (on_timer_) event_del(on_timer_.get());
}

void EventSource::make_ready(ReadyEvents events) noexcept {
  if (!linked()) loop_->next_iteration_.push_back(*this);
  events_ |= events;
}

void EventSource::on_event(int /*fd*/, short what, void* source) noexcept {
  const ReadyEvents events = (what & EV_READ) != 0    ? kSocketReadable
                             : (what & EV_WRITE) != 0 ? kSocketWritable
                                                      : kTimerFired;
  static_cast<EventSource*>(source)->make_ready(events);
}

EventLoop::EventLoop(int wakeup_fd)
    : base_(new_event_base()),
      on_wakeup_(new_event(base_.get(), wakeup_fd, EV_READ | EV_PERSIST, clear_wakeup, nullptr)),
      on_tick_(new_event(base_.get(), -1, EV_PERSIST, set_tick_flag, &ticked_)) {
  const timeval second{1, 0};
  add_event(on_wakeup_);
  add_event(on_tick_, &second);
}

void EventLoop::poll(bool may_sleep) noexcept {
  event_base_loop(base_.get(), may_sleep ? EVLOOP_ONCE : EVLOOP_ONCE | EVLOOP_NONBLOCK);
  read_clock();
  this_iteration_.splice(next_iteration_);
}

void EventLoop::read_clock() noexcept {
  now_nanos_ = steady_nanos();
  now_millis_ = now_nanos_ / 1'000'000;
}

}  // namespace dewar::server
