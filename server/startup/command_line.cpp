#include "server/startup/command_line.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "server/base/text.h"
#include "server/config/reader.h"
#include "server/config/table.h"
#include "server/upgrade/upgrader.h"

namespace dewar::server {
namespace {

constexpr std::string_view kUsage = R"(Usage: dewar-server [file.conf] [--name value ...]

Dewar is a Redis-protocol cache server that comes back warm. Each setting below is a flag, and
without the dashes a line of the file, in redis.conf's syntax. Flags override the file.

  --check-config             Check the file and the flags, and do not start.
  --include path             Read another file at this point.
  --user name rule ...       Define a user, in the rules of ACL SETUSER.
  --rename-command old new   Give a command another name, or hide it with "".
  -h, --help                 Show this text.
  -v, --version              Show the version.

SIGTERM stops the server. SIGHUP reopens the log and reloads the certificates. SIGUSR2 upgrades it
in place, to the program that is now at its path.
)";

void append_wrapped(std::string& out, std::string_view text) {
  constexpr std::size_t kWidth = 100;
  std::size_t column = kWidth;
  for (const std::string& word : config::split_blanks(text)) {
    if (column + 1 + word.size() > kWidth) {
      out += "\n     ";
      column = 5;
    }
    out += " " + word;
    column += 1 + word.size();
  }
}

}  // namespace

Invocation::Action action_of(const std::vector<std::string>& arguments) {
  using Action = Invocation::Action;
  const auto has = [&arguments](const char* flag) {
    return std::find(arguments.begin(), arguments.end(), flag) != arguments.end();
  };
  const auto starts_with = [&arguments](const char* flag) {
    return !arguments.empty() && arguments[0] == flag;
  };
  if (has("--help") || starts_with("-h")) return Action::Help;
  if (has("--version") || starts_with("-v")) return Action::Version;
  if (starts_with(kCheckUpgradeFlag)) return Action::CheckUpgrade;
  return has("--check-config") ? Action::CheckConfig : Action::Serve;
}

Invocation parse_command_line(std::vector<std::string> arguments) {
  using Action = Invocation::Action;
  const Action action = action_of(arguments);
  if (action != Action::Serve && action != Action::CheckConfig) return {action, {}, {}};
  std::erase(arguments, "--check-config");

  const config::Files files;
  config::Reader reader(files);
  const bool has_file = !arguments.empty() && !arguments[0].starts_with('-');
  if (has_file) reader.read_file(arguments[0]);
  reader.read_flags(std::span(arguments).subspan(has_file ? 1 : 0));

  Invocation invocation{action, reader.settings(), reader.warning()};
  if (has_file) invocation.settings.config_file = std::filesystem::absolute(arguments[0]);
  config::check_together(invocation.settings);
  return invocation;
}

void hide_secrets(std::span<char*> arguments) {
  const auto hide = [](char* secret) { std::memset(secret, '*', std::strlen(secret)); };
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view flag = arguments[i];
    if (!flag.starts_with("--")) continue;
    const std::size_t end = std::min(flag.find_first_of("= "), flag.size());
    const std::string name = to_lower(flag.substr(2, end - 2));
    const config::Setting* setting = config::find_setting(name);
    const bool takes_several = name == "user" || name == "rename-command";
    if (!takes_several && (setting == nullptr || setting->codec.form != config::Form::Secret))
      continue;
    if (end == flag.size() && ++i == arguments.size()) return;
    hide(arguments[i] + (end == flag.size() ? 0 : end + 1));
    while (takes_several && i + 1 < arguments.size() &&
           !std::string_view(arguments[i + 1]).starts_with("--")) {
      hide(arguments[++i]);
    }
  }
}

std::string help_text() {
  std::string text(kUsage);
  const Settings defaults;
  for (const config::Topic& topic : config::topics()) {
    text += fmt::format("\n{}:\n", topic.title);
    for (const config::Setting& setting : topic.settings) {
      text += fmt::format("  --{} {}", setting.name, setting.codec.hint);
      append_wrapped(text, fmt::format("{} Default: {}", setting.help, setting.spell(defaults)));
      text += '\n';
    }
  }
  return text;
}

}  // namespace dewar::server
