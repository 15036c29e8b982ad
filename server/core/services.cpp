#include "server/core/services.h"

#include "storage/store.h"

namespace dewar::server {

Services::Services(Server& owner, std::size_t worker, std::function<void()> serve_others)
    : settings_(owner.settings()),
      server(owner),
      hub(owner.hub()),
      desk(*hub.desks[worker]),
      admission(hub, settings_, owner.commands(), owner.store()),
      effects(hub, settings_, &desk, owner.store().commits_in_groups()),
      store(owner, worker, effects, std::move(serve_others)),
      accounting(owner, settings_, desk.tally) {
  adopt_settings();
}

void Services::adopt_settings() noexcept {
  effects.commit_point().adopt_settings();
  accounting.adopt_settings();
  desk.mailroom.normal_limit = settings_->output_limit_normal.hard;
  desk.mailroom.pubsub_limit = settings_->output_limit_pubsub.hard;
  hub.tracking.trim(settings_->tracking_table_max_keys);
}

}  // namespace dewar::server
