#include "server/dispatch/shared_state.h"

namespace dewar::server {

SharedState::SharedState(std::size_t worker_count, std::size_t command_count,
                         acl::UserTable initial_users)
    : gate(worker_count + 1, modes), users(std::move(initial_users), clients, pubsub, waiters) {
  workers.resize(worker_count + 1);
  for (auto& worker_state : workers) {
    worker_state = std::make_unique<WorkerState>(command_count);
    worker_state->mailbox.memory = &client_memory;
  }
}

void SharedState::end_multi(Client& client) noexcept {
  client.set_modes(kInMulti, false);
  client.multi.clear();
  watches.clear(client);
}

void SharedState::leave_modes(Client& client) noexcept {
  end_multi(client);
  pubsub.unsubscribe_all(client);
  tracking.disable(client);
  monitors.remove(client);
}

}  // namespace dewar::server
