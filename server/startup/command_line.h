#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "server/config/settings.h"

namespace dewar::server {

struct Invocation {
  enum class Action : std::uint8_t { Serve, CheckConfig, CheckUpgrade, Help, Version };

  Action action = Action::Serve;
  Settings settings;
  std::string warning;  // about directives with no effect
};

// What the arguments after the program's name ask for. It reads no file.
[[nodiscard]] Invocation::Action action_of(const std::vector<std::string>& arguments);

// Reads the arguments after the program's name, and the file that they name. Throws config::Error.
[[nodiscard]] Invocation parse_command_line(std::vector<std::string> arguments);

// Overwrites passwords among the program's arguments, so that `ps` does not show them.
void hide_secrets(std::span<char*> arguments);

[[nodiscard]] std::string help_text();

}  // namespace dewar::server
