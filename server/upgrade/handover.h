// All that one program tells the next in an upgrade in place, and the form that it travels in.
//
// That form is a series of RESP arrays, each a record whose first word names it. The two programs
// may be different releases. So a reader refuses a newer version and any record that it does not
// know, and things are identified by name. Raise kHandoverVersion when adding to a connection's
// records, because the trial that precedes an upgrade carries no connection.
#pragma once

#include "proto/buffer.h"
#include "server/config/settings.h"
#include "server/lua/status.h"
#include "server/net/carried_clients.h"
#include "server/transport/listeners.h"

namespace dewar::server {

inline constexpr std::int64_t kHandoverVersion = 1;

struct Handover {
  struct Listener {
    int fd = -1;
    Transport transport = Transport::Tcp;
    std::string address;
    bool for_metrics = false;
  };

  std::string release;  // of the program that wrote it
  std::string program;  // the path that is executed
  std::int64_t upgrades_done = 0;
  std::int64_t upgrades_refused = 0;
  std::int64_t paused_at = 0;  // by steady_millis()

  Settings settings;
  std::vector<UserLine> users;  // those in force, whatever the settings say
  std::vector<CachedScript> scripts;
  std::vector<Listener> listeners;
  CarriedClients clients;

  // Returns the settings, changed so that they define the users in force.
  [[nodiscard]] Settings settings_for_users() const;
};

[[nodiscard]] proto::Buffer encode(const Handover& handover);
// Throws config::Error, which never shows a password.
[[nodiscard]] Handover decode_handover(std::string_view bytes);

}  // namespace dewar::server
