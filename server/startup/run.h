#pragma once

#include "server/startup/command_line.h"

namespace dewar::server {

// Both return the exit code, and throw std::exception with one line that names the cause.

// Serves until a signal or SHUTDOWN. Every step that does not need the pool comes before the pool
// is opened.
[[nodiscard]] int run_server(const Invocation& invocation);
// Makes only the checks that are safe while another server runs with the same settings.
[[nodiscard]] int check_config(const Invocation& invocation);

}  // namespace dewar::server
