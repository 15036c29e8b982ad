#pragma once

#include "server/startup/command_line.h"

namespace dewar::server {

// Both return the exit code, and throw std::exception with one line that names the cause.

// Serves until a signal or SHUTDOWN. What can fail without the pool is tried before it is opened.
[[nodiscard]] int run_server(const Invocation& invocation);
// Checks what can be checked beside a running server.
[[nodiscard]] int check_config(const Invocation& invocation);

}  // namespace dewar::server
