// The parts of one worker that running a command needs, and its view of the settings.
#pragma once

#include "server/dispatch/accounting.h"
#include "server/dispatch/admission.h"
#include "server/dispatch/store_access.h"

namespace dewar::server {

// Each part keeps its own state private. This only builds them, and keeps their settings current.
class Services {
 private:
  SettingsView settings_;  // first, because the parts refer to it

 public:
  // `serve_others` is StoreAccess's.
  Services(Server& owner, std::size_t worker, std::function<void()> serve_others);

  [[nodiscard]] const Settings& settings() const { return *settings_; }
  // Picks up CONFIG SET, which ends references to the settings. A busy script further up the stack
  // holds such references, so under one it does nothing.
  void refresh_settings() noexcept {
    if (!store.serving_others() && settings_.refresh()) [[unlikely]] {
      adopt_settings();
    }
  }

  Server& server;
  SharedState& shared;
  WorkerState& worker_state;
  Permissions permissions;
  const Admission admission;
  Effects effects;
  StoreAccess store;
  Accounting accounting;

 private:
  void adopt_settings() noexcept;
};

}  // namespace dewar::server
