// Clients in MONITOR mode, and what they and the slow log may be shown of a request.
#pragma once

#include "server/clients/client.h"

namespace dewar::server {

// It owns the server's kMonitored mode.
class Monitors {
 public:
  explicit Monitors(ServerModes& modes) : modes_(modes) {}

  // These two are for the client's own worker.
  void add(Client& client);
  void remove(Client& client) noexcept;

  // `command` is the name in the command table. The line is left out if there is no memory for it.
  void show(const Client& client, bool from_script, storage::Db db, std::string_view command,
            Args args) const noexcept;

 private:
  ServerModes& modes_;
  mutable std::shared_mutex mutex_;
  std::vector<Client*> monitors_;
};

// The arguments as the slow log keeps them: few, short, and without passwords.
[[nodiscard]] std::vector<std::string> abridge(std::string_view command, Args args);

}  // namespace dewar::server
