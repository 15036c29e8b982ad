// Every family of commands. Each function is defined in the file of that name.
#include "server/core/command.h"

namespace dewar::server {

// Connections

// Strings and keys

// Collections

// Scripts

// Administration

std::vector<CommandFamily> command_families() {
  std::vector<CommandFamily> families;
  // Connections

  // Strings and keys

  // Collections

  // Scripts

  // Administration

  return families;
}

}  // namespace dewar::server
