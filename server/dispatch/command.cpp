#include "server/dispatch/command.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

#include "proto/numbers.h"
#include "server/base/text.h"
#include "server/config/settings.h"
#include "server/config/values.h"
#include "server/dispatch/command_access.h"

namespace dewar::server {
namespace {

constexpr unsigned kCommandSlotBits = 11;
constexpr std::size_t kCommandSlots = std::size_t{1} << kCommandSlotBits;

constexpr std::array<std::string_view, 16> kGroupNames{
    "generic", "string",     "bitmap",     "hyperloglog",  "hash",   "list",
    "set",     "sorted-set", "connection", "transactions", "pubsub", "scripting",
    "server",  "cluster",    "stream",     "geo"};

// The hash samples four bytes and the length. That tells the names apart well enough, and needs no
// loop.
inline std::size_t command_slot(std::string_view name) {
  const auto byte = [name](std::size_t i) { return static_cast<std::uint8_t>(name[i]) | 0x20U; };
  const std::size_t n = name.size();
  const std::uint32_t sample = byte(0) | byte(n / 4) << 8 | byte(n / 2) << 16 | byte(n - 1) << 24;
  return static_cast<std::uint32_t>((sample + n) * 0x9E3779B1U) >> (32 - kCommandSlotBits);
}

inline bool is_spelling_of(std::string_view lower_case, std::string_view name) {
  return std::equal(lower_case.begin(), lower_case.end(), name.begin(), name.end(),
                    [](char known, char given) { return known == to_lower(given); });
}

const Command* find_subcommand(const Command& parent, std::string_view name) {
  for (const Command& child : parent.children) {
    if (equals_ignoring_case(child.name.substr(parent.name.size() + 1), name)) return &child;
  }
  return nullptr;
}

}  // namespace

std::string_view name(Group group) { return kGroupNames[static_cast<std::size_t>(group)]; }

void KeyList::add_counted(Args args, std::size_t position) {
  if (position >= args.size()) return;
  const std::int64_t count = proto::parse_integer(args[position]).value_or(0);
  if (count <= 0 || static_cast<std::uint64_t>(count) >= args.size() - position) return;
  for (std::int64_t i = 1; i <= count; ++i) add(position + i);
}

void find_keys(const CommandSpec& spec, Args args, KeyList& keys) {
  const KeyPositions& at = spec.keys;
  if (at.find != nullptr) return at.find(args, keys);
  if (at.first == 0) return;
  const auto argc = static_cast<std::int64_t>(args.size());
  const std::int64_t last =
      at.last < 0 ? argc + at.last : std::min<std::int64_t>(at.last, argc - 1);
  for (std::int64_t i = at.first; i <= last; i += at.step) keys.add(i);
}

std::vector<std::string_view> flag_names(const CommandSpec& spec) {
  constexpr std::pair<CommandFlag, std::string_view> kNames[] = {
      {kWrite, "write"},
      {kReadOnly, "readonly"},
      {kDenyOom, "denyoom"},
      {kAdmin, "admin"},
      {kPubSub, "pubsub"},
      {kNoScript, "noscript"},
      {kBlocking, "blocking"},
      {kSkipMonitor, "skip_monitor"},
      {kSkipSlowLog, "skip_slowlog"},
      {kFast, "fast"},
      {kNoAuth, "no_auth"},
      {kNoMulti, "no_multi"},
      {kAllowBusy, "allow_busy"},
  };
  std::vector<std::string_view> names;
  for (const auto& [flag, text] : kNames) {
    if (spec.has(flag)) names.push_back(text);
  }
  if (spec.keys.find != nullptr) names.emplace_back("movablekeys");
  return names;
}

CommandTable::CommandTable(const std::vector<CommandFamily>& families,
                           std::span<const Renaming> renamings)
    : slots_(kCommandSlots) {
  std::size_t subcommands = 0;
  for (const CommandFamily family : families) {
    for (const CommandSpec& spec : family) {
      commands_.push_back({spec, 0, nullptr, {}, spec.name});
      subcommands += spec.subcommands.size();
    }
  }
  std::sort(commands_.begin(), commands_.end(),
            [](const Command& a, const Command& b) { return a.name < b.name; });
  top_level_ = commands_.size();
  for (const Renaming& renaming : renamings) rename(renaming);
  commands_.reserve(top_level_ + subcommands);  // no address changes from here on

  for (std::size_t i = 0; i < top_level_; ++i) {
    Command& command = commands_[i];
    for (const CommandSpec& spec : command.subcommands) commands_.push_back({spec, 0, &command});
    command.children = all().last(command.subcommands.size());
    if (command.request_name.empty()) continue;
    if (find_top_level(command.request_name) != nullptr) {
      throw std::logic_error("two commands are named " + std::string(command.name));
    }
    std::size_t slot = command_slot(command.request_name);
    while (slots_[slot] != nullptr) slot = (slot + 1) % kCommandSlots;
    slots_[slot] = &command;
  }
  for (Command& command : commands_) {
    command.id = catalog_.size();
    command.categories = categories_of(command);
    catalog_.push_back(
        {command.name, command.categories, !command.children.empty(), command.has(kUnsupported)});
  }
}

// The new name may be a secret, so no message shows it.
void CommandTable::rename(const Renaming& renaming) {
  const auto called = [this](std::string_view name) {
    return std::find_if(commands_.begin(), commands_.end(), [name](const Command& command) {
      return !name.empty() && command.request_name == name;
    });
  };
  const auto command = called(renaming.from);
  if (command == commands_.end()) {
    throw config::Error(renaming.origin + ": rename-command: there is no command " +
                        config::shown(renaming.from) + ", or it has been renamed already");
  }
  command->request_name = {};
  if (called(renaming.to) != commands_.end()) {
    throw config::Error(renaming.origin + ": rename-command: another command has the new name");
  }
  command->request_name = new_names_.emplace_back(renaming.to);
}

const Command* CommandTable::find_original(std::string_view name) const {
  for (const Command& command : top_level()) {
    if (command.name == name) return &command;
  }
  return nullptr;
}

const Command* CommandTable::find_top_level(std::string_view name) const {
  if (name.empty()) return nullptr;
  for (std::size_t slot = command_slot(name);; slot = (slot + 1) % kCommandSlots) {
    const Command* const command = slots_[slot];
    if (command == nullptr || is_spelling_of(command->request_name, name)) return command;
  }
}

const Command* CommandTable::find(std::string_view name) const {
  const std::size_t bar = name.find('|');
  const Command* const command = find_top_level(name.substr(0, bar));
  if (command == nullptr || bar == std::string_view::npos) return command;
  return find_subcommand(*command, name.substr(bar + 1));
}

[[gnu::flatten]] const Command* CommandTable::resolve(Args args) const {
  const Command* const command = find_top_level(args[0]);
  if (command == nullptr || command->children.empty() || args.size() == 1) return command;
  return find_subcommand(*command, args[1]);
}

}  // namespace dewar::server
