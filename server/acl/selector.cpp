#include "server/acl/selector.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "server/config/values.h"

namespace dewar::server::acl {
namespace {

using config::Error;

constexpr const char* kBadSyntax = "Syntax error";
constexpr const char* kUnknownName = "Unknown command or category name in ACL";

std::optional<std::size_t> find_command(Catalog commands, std::string_view name) {
  for (std::size_t id = 0; id < commands.size(); ++id) {
    if (commands[id].name == name) return id;
  }
  return std::nullopt;
}

// Whether `name` is `command` itself, or is "command|something".
bool is_within(std::string_view name, std::string_view command) {
  return name.starts_with(command) &&
         (name.size() == command.size() || name[command.size()] == '|');
}

void append_word(std::string& text, std::string_view prefix, std::string_view word) {
  text.append(text.empty() ? "" : " ").append(prefix).append(word);
}

}  // namespace

bool is_one_word(std::string_view text) {
  using namespace std::string_view_literals;
  return text.find_first_of(" \t\v\f\r\n\0"sv) == std::string_view::npos;
}

void require_room(std::size_t size) {
  if (size >= kMaxRules)
    throw Error(fmt::format("There are over {} rules of this kind", kMaxRules));
}

Selector::Selector(const RuleContext& context)
    : commands_(context.commands.size()), all_channels_(context.all_channels) {}

void Selector::apply(std::string_view rule, Catalog commands) {
  const auto is = [rule](std::string_view word) { return equals_ignoring_case(rule, word); };
  if (rule.empty() || !is_one_word(rule)) throw Error(kBadSyntax);
  if (rule.size() > kMaxWordBytes) {
    throw Error(fmt::format("The rule is longer than {} bytes", kMaxWordBytes));
  }
  if (is("allkeys") || is("~*") || is("resetkeys")) {
    all_keys_ = !is("resetkeys");
    keys_.clear();
  } else if (is("allchannels") || is("&*") || is("resetchannels")) {
    all_channels_ = !is("resetchannels");
    channels_.clear();
  } else if (is("allcommands") || is("+@all")) {
    set_all_commands(true);
  } else if (is("nocommands") || is("-@all")) {
    set_all_commands(false);
  } else if (rule[0] == '~' || rule[0] == '%') {
    add_key_pattern(rule);
  } else if (rule[0] == '&') {
    add_channel_pattern(rule.substr(1));
  } else if (rule[0] == '+' || rule[0] == '-') {
    apply_command_rule(to_lower(rule), commands);
  } else {
    throw Error(kBadSyntax);
  }
}

void Selector::add_key_pattern(std::string_view rule) {
  if (all_keys_) {
    throw Error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not "
        "have any effect. Try 'resetkeys' to start with an empty list of patterns");
  }
  const std::size_t tilde = rule.find('~');
  if (tilde == std::string_view::npos) throw Error(kBadSyntax);
  Access access = tilde == 0 ? kRead | kWrite : 0;
  for (std::size_t i = 1; i < tilde; ++i) {
    const char letter = to_lower(rule[i]);
    if (letter != 'r' && letter != 'w') throw Error(kBadSyntax);
    access |= letter == 'r' ? kRead : kWrite;
  }
  if (access == 0) throw Error(kBadSyntax);

  const std::string_view glob = rule.substr(tilde + 1);
  for (KeyPattern& known : keys_) {
    if (known.glob != glob) continue;
    known.access |= access;
    return;
  }
  require_room(keys_.size());
  keys_.push_back({std::string(glob), access});
}

void Selector::add_channel_pattern(std::string_view glob) {
  if (all_channels_) {
    throw Error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does "
        "not have any effect. Try 'resetchannels' to start with an empty list of channels");
  }
  if (std::find(channels_.begin(), channels_.end(), glob) != channels_.end()) return;
  require_room(channels_.size());
  channels_.emplace_back(glob);
}

void Selector::set_all_commands(bool allowed) {
  from_all_commands_ = allowed;
  command_rules_.clear();
  commands_.assign(commands_.size(), allowed);
  first_arguments_.clear();
}

void Selector::apply_command_rule(const std::string& rule, Catalog commands) {
  const bool allowed = rule[0] == '+';
  const std::string_view name = std::string_view(rule).substr(1);
  const bool is_category = name.starts_with('@');
  if (is_category || find_command(commands, name)) {
    const Categories wanted = is_category ? category(name.substr(1)) : 0;
    if (is_category && wanted == 0) throw Error(kUnknownName);
    for (std::size_t id = 0; id < commands.size(); ++id) {
      if ((commands[id].categories & wanted) != 0 || is_within(commands[id].name, name)) {
        set_command(id, allowed);
      }
    }
  } else {
    apply_first_argument(name, allowed, commands);
  }
  std::erase_if(command_rules_,
                [name](std::string_view earlier) { return is_within(earlier.substr(1), name); });
  require_room(command_rules_.size());
  command_rules_.push_back(rule);
}

// The name is "command|argument", as in +select|0.
void Selector::apply_first_argument(std::string_view name, bool allowed, Catalog commands) {
  const std::size_t bar = name.rfind('|');
  const auto id = find_command(commands, name.substr(0, bar));
  if (!id || commands[*id].has_subcommands) throw Error(kUnknownName);
  // For a command that Dewar lacks, this may be one of Redis's subcommands, which can be forbidden.
  if (!allowed && !commands[*id].unsupported) throw Error(kUnknownName);
  if (name.find('|') != bar) throw Error("Allowing first-arg of a subcommand is not supported");
  if (bar + 1 == name.size()) throw Error(kBadSyntax);
  std::pair<std::size_t, std::string> entry(*id, name.substr(bar + 1));
  std::erase(first_arguments_, entry);
  if (allowed) first_arguments_.push_back(std::move(entry));
}

void Selector::set_command(std::size_t id, bool allowed) {
  commands_[id] = allowed;
  std::erase_if(first_arguments_, [id](const auto& entry) { return entry.first == id; });
}

bool Selector::allows_command(std::size_t id, Args args) const {
  if (commands_[id]) return true;
  return args.size() > 1 &&
         std::any_of(first_arguments_.begin(), first_arguments_.end(), [&](const auto& entry) {
           return entry.first == id && equals_ignoring_case(entry.second, args[1]);
         });
}

bool Selector::allows_key(std::string_view key, Access needed) const {
  return all_keys_ || std::any_of(keys_.begin(), keys_.end(), [&](const KeyPattern& pattern) {
           return (pattern.access & needed) == needed && glob_match(pattern.glob, key);
         });
}

bool Selector::allows_all_keys(Access needed) const {
  return all_keys_ || std::any_of(keys_.begin(), keys_.end(), [&](const KeyPattern& pattern) {
           return (pattern.access & needed) == needed && pattern.glob == "*";
         });
}

bool Selector::allows_channel(std::string_view channel, bool is_pattern) const {
  return all_channels_ ||
         std::any_of(channels_.begin(), channels_.end(), [&](const std::string& glob) {
           return is_pattern ? glob == channel : glob_match(glob, channel);
         });
}

bool Selector::allows_everything() const {
  return all_channels_ && allows_all_keys(kRead | kWrite) &&
         std::find(commands_.begin(), commands_.end(), false) == commands_.end();
}

std::string Selector::describe_commands() const {
  std::string text = from_all_commands_ ? "+@all" : "-@all";
  for (const std::string& rule : command_rules_) append_word(text, "", rule);
  return text;
}

std::string Selector::describe_keys() const {
  std::string text = all_keys_ ? "~*" : "";
  for (const KeyPattern& pattern : keys_) {
    // A plain ~* would be read back as allkeys, after which no other pattern is accepted.
    const std::string_view both = pattern.glob == "*" ? "%RW~" : "~";
    const std::string_view one = pattern.access == kRead ? "%R~" : "%W~";
    append_word(text, pattern.access == (kRead | kWrite) ? both : one, pattern.glob);
  }
  return text;
}

std::string Selector::describe_channels() const {
  std::string text = all_channels_ ? "&*" : "";
  for (const std::string& glob : channels_) append_word(text, "&", glob);
  return text;
}

std::string Selector::describe() const {
  std::string text = describe_keys();
  if (!all_channels_) append_word(text, "", "resetchannels");
  if (all_channels_ || !channels_.empty()) append_word(text, "", describe_channels());
  append_word(text, "", describe_commands());
  return text;
}

}  // namespace dewar::server::acl
