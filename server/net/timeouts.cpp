#include "server/net/timeouts.h"

namespace dewar::server {
namespace {

constexpr std::int64_t kHandshakeMillis = 10'000;
constexpr std::int64_t kPostponedRetryMillis = 10;

}  // namespace

void Timeouts::postpone(Connection& connection) {
  connection.postponed = true;
  dispatcher_.worker_state().stats.postponed_clients += 1;
  connection.set_timer(kPostponedRetryMillis);
}

void Timeouts::start_block_timeout(Connection& connection) {
  const storage::Millis timeout = connection.block_timeout;
  // The extra millisecond makes up for the part of this one that has passed.
  connection.set_block_deadline(timeout == 0 ? INT64_MAX : steady_millis() + timeout + 1);
  if (timeout != 0) connection.set_timer(timeout + 1);
}

void Timeouts::on_timer(Connection& connection) {
  if (connection.postponed) {
    connection.postponed = false;
    dispatcher_.worker_state().stats.postponed_clients -= 1;
    connection.make_ready(kResumed);
  } else if (connection.blocked) {
    // libevent's clock is coarse, and a timeout must not come early.
    const std::int64_t left = connection.block_deadline() - loop_.now_millis();
    if (left > 0) return connection.set_timer(left);
    dispatcher_.time_out(connection);
  }
}

void Timeouts::sweep() noexcept {
  connections_.for_each([this](Connection& connection) {
    if (has_expired(connection)) {
      log::verbose("Closing client {} at {}: it is idle", connection.id, connection.origin.address);
      dispatcher_.worker_state().stats.idle_disconnections += 1;
      connections_.close(connection);
    } else if (!connection.output().empty()) {
      sender_.flush_later(connection);  // A flush applies the soft limit.
    }
  });
  sender_.flush_pending();
}

bool Timeouts::has_expired(const Connection& connection) const {
  const std::int64_t now = loop_.now_millis();
  if (connection.socket().in_handshake() && now - connection.created > kHandshakeMillis)
    return true;
  const std::int64_t idle_limit = std::int64_t{dispatcher_.settings().timeout} * 1000;
  const bool waits =
      connection.blocked || connection.postponed || connection.awaits_disk || connection.listens();
  return idle_limit != 0 && !waits && now - connection.last_active > idle_limit;
}

}  // namespace dewar::server
