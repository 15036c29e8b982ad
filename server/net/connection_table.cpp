#include "server/net/connection_table.h"

namespace dewar::server {

void ConnectionTable::open(Connection& connection) {
  open_.push_back(connection);
  connection.open(loop_);
}

void ConnectionTable::close(Connection& connection) noexcept {
  if (connection.closed()) return;
  dispatcher_.disconnect(connection);
  if (connection.postponed) dispatcher_.worker_state().stats.postponed_clients -= 1;
  connection.close();
  closed_.push_back(connection);
  --size_;
}

void ConnectionTable::drop(Connection& connection, OutputLoss why) noexcept {
  if (connection.closed()) return;
  WorkerStats& stats = dispatcher_.worker_state().stats;
  std::string_view cause = "there is no memory for its buffers";
  if (why == OutputLoss::OverLimit) {
    stats.output_buffer_disconnections += 1;
    cause = "it is over client-output-buffer-limit";
  } else if (why == OutputLoss::Evicted) {
    stats.evicted_clients += 1;
    cause = "the clients together are over maxmemory-clients";
  }
  log::warning("Closing client {} at {}: {}", connection.id, connection.origin.address, cause);
  close(connection);
}

void ConnectionTable::close_all() noexcept {
  for_each([this](Connection& connection) { close(connection); });
  free_closed();
}

void ConnectionTable::free_closed() noexcept {
  while (Connection* const connection = closed_.pop_front()) connection->release();
}

}  // namespace dewar::server
