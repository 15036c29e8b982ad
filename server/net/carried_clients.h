// The clients that an upgrade in place carries from one program to the next, as plain data.
// Times are by steady_millis(), which goes on across execve().
#pragma once

#include <array>
#include <string>
#include <vector>

#include "server/clients/client.h"
#include "server/clients/pause.h"

namespace dewar::server {

struct CarriedConnection {
  ClientId id = 0;
  Client::Origin origin;  // its descriptor is open, and belongs to whoever holds this
  std::int64_t created = 0;
  std::int64_t last_active = 0;
  std::string user;
  storage::Db db = 0;
  proto::Version protocol = proto::Version::Resp2;
  Client::Labels labels;
  Modes modes = 0;
  bool no_evict = false;
  bool closing = false;
  bool watching = false;
  bool multi_aborted = false;
  std::vector<std::vector<std::string>> queued;    // since MULTI
  std::array<std::vector<std::string>, 3> topics;  // by Subscription
  ClientId redirect = 0;
  std::vector<std::string> prefixes;

  // The command on which it is blocked, if any, which is run again in the order of
  // `block_position`.
  std::vector<std::string> blocked_request;
  std::int64_t block_position = 0;
  std::int64_t block_deadline = 0;

  std::string input;   // read, but not run
  std::string output;  // not sent
};

struct CarriedClients {
  std::vector<CarriedConnection> connections;
  ClientId last_id = 0;
  Pause::Deadlines pause;
};

}  // namespace dewar::server
