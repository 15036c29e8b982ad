#pragma once

#include <vector>

#include "server/dispatch/command.h"

namespace dewar::server {

// Every family of commands that the server has.
[[nodiscard]] std::vector<CommandFamily> command_families();

}  // namespace dewar::server
