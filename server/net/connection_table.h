// The connections of one worker, from their arrival until they are freed.
//
// Closing needs no memory. A closed connection stays valid until free_closed(), so code that may
// have closed one can still ask it whether that happened.
#pragma once

#include <atomic>

#include "server/dispatch/dispatcher.h"
#include "server/net/connection.h"

namespace dewar::server {

class ConnectionTable {
 public:
  ConnectionTable(Dispatcher& dispatcher, EventLoop& loop) : dispatcher_(dispatcher), loop_(loop) {}

  // These two are safe from any thread. A connection counts from the moment that it is assigned to
  // this worker, so that a burst of them is spread evenly.
  void count_assigned() noexcept { ++size_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  // If this throws, the connection is in the table all the same, and the caller must close it.
  void open(Connection& connection);
  void close(Connection& connection) noexcept;
  // Closes a connection that has lost output, and logs and counts the cause.
  void drop(Connection& connection, OutputLoss why) noexcept;
  // Call it when the connection's buffers may have changed in size.
  void count_memory(Connection& connection) noexcept {
    dispatcher_.shared().client_memory.count(
        connection, connection.input().capacity() + connection.output().capacity());
  }
  void close_all() noexcept;
  void free_closed() noexcept;

  // `visit` may close the connection that it is given, but no other.
  template <class Visit>
  void for_each(Visit visit) {
    open_.for_each(visit);
  }

 private:
  Dispatcher& dispatcher_;
  EventLoop& loop_;
  IntrusiveList<Connection, ConnectionTable> open_;
  IntrusiveList<Connection, ConnectionTable> closed_;
  std::atomic<std::size_t> size_{0};
};

// Runs `step`, which works on one connection's buffers, and says whether it ran out of room.
template <class Step>
[[nodiscard]] OutputLoss catch_output_loss(Step step) {
  try {
    step();
    return OutputLoss::None;
  } catch (const proto::BufferFull&) {
    return OutputLoss::OverLimit;
  } catch (const std::bad_alloc&) {
    return OutputLoss::OutOfMemory;
  }
}

}  // namespace dewar::server
