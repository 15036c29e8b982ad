#include "server/core/hub.h"

namespace dewar::server {

Hub::Hub(std::size_t worker_count, std::size_t command_count) : gate(worker_count, modes) {
  desks.resize(worker_count);
  for (auto& desk : desks) desk = std::make_unique<Desk>(command_count);
}

void Hub::end_multi(Client& client) noexcept {
  client.set_modes(kInMulti, false);
  client.multi.clear();
  watches.clear(client);
}

void Hub::leave_modes(Client& client) noexcept {
  end_multi(client);
  pubsub.unsubscribe_all(client);
  tracking.disable(client);
  monitors.remove(client);
}

}  // namespace dewar::server
