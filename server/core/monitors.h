// Clients in MONITOR mode, and what they and the slow log may be shown of a request.
#pragma once

#include "server/core/client.h"

namespace dewar::server {

class Monitors {
 public:
  // These two are for the client's own worker.
  void add(Client& client);
  void remove(Client& client);

  [[nodiscard]] bool any() const { return any_; }
  void show(const Client& client, bool from_script, storage::Db db, const Command& command,
            Args args) const;

 private:
  Relaxed<bool> any_;
  mutable std::shared_mutex mutex_;
  std::vector<Client*> monitors_;
};

// The arguments as the slow log keeps them: few, short, and without passwords.
[[nodiscard]] std::vector<std::string> abridge(const Command& command, Args args);

}  // namespace dewar::server
