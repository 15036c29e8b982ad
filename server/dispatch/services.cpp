#include "server/dispatch/services.h"

#include "storage/store.h"

namespace dewar::server {

Services::Services(Server& owner, std::size_t worker, std::function<void()> serve_others)
    : settings_(owner.settings()),
      server(owner),
      shared(owner.shared()),
      worker_state(*shared.workers[worker]),
      permissions(shared, settings_, worker_state.stats),
      admission(owner, permissions),
      effects(shared, settings_, &worker_state, owner.store().commits_in_groups()),
      store(owner, worker, effects, std::move(serve_others)),
      accounting(owner, settings_, worker_state.stats) {
  adopt_settings();
}

void Services::adopt_settings() noexcept {
  effects.commit_point().adopt_settings();
  accounting.adopt_settings();
  worker_state.mailbox.normal_limit = settings_->output_limit_normal.hard;
  worker_state.mailbox.pubsub_limit = settings_->output_limit_pubsub.hard;
  shared.client_memory.set_limit(settings_->client_memory_limit());
  shared.tracking.trim(settings_->tracking_table_max_keys);
}

}  // namespace dewar::server
