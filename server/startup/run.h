#pragma once

#include "server/startup/command_line.h"

namespace dewar::server {

class Inheritance;

// These return the exit code, and throw std::exception with one line that names the cause.

// Serves until a signal or SHUTDOWN. Every step that does not need the pool comes before the pool
// is opened.
[[nodiscard]] int run_server(const Invocation& invocation, char** argv);
// The same after an upgrade in place. If it cannot start, it executes the previous program again.
[[nodiscard]] int resume_server(Inheritance& inheritance, char** argv);
// Says whether this program could take over from the server whose state is on standard input.
[[nodiscard]] int check_upgrade();
// Makes only the checks that are safe while another server runs with the same settings.
[[nodiscard]] int check_config(const Invocation& invocation);

}  // namespace dewar::server
