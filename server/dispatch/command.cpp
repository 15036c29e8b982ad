#include "server/dispatch/command.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

#include "proto/numbers.h"
#include "server/base/text.h"

namespace dewar::server {
namespace {

constexpr unsigned kCommandSlotBits = 11;
constexpr std::size_t kCommandSlots = std::size_t{1} << kCommandSlotBits;

struct GroupNames {
  std::string_view name;
  std::string_view category;
};
constexpr std::array<GroupNames, 16> kGroupNames{{
    {"generic", "@keyspace"},
    {"string", "@string"},
    {"bitmap", "@bitmap"},
    {"hyperloglog", "@hyperloglog"},
    {"hash", "@hash"},
    {"list", "@list"},
    {"set", "@set"},
    {"sorted-set", "@sortedset"},
    {"connection", "@connection"},
    {"transactions", "@transaction"},
    {"pubsub", "@pubsub"},
    {"scripting", "@scripting"},
    {"server", ""},
    {"cluster", ""},
    {"stream", "@stream"},
    {"geo", "@geo"},
}};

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

std::string_view name(Group group) { return kGroupNames[static_cast<std::size_t>(group)].name; }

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

std::vector<std::string_view> categories(const CommandSpec& spec) {
  const std::string_view own = kGroupNames[static_cast<std::size_t>(spec.group)].category;
  const bool goes_first = spec.group == Group::Generic;
  const bool goes_last = spec.group == Group::Connection || spec.group == Group::Transactions ||
                         spec.group == Group::Scripting;
  std::vector<std::string_view> names;
  if (goes_first) names.push_back(own);
  if (spec.has(kReadOnly) && !spec.has(kScript)) names.emplace_back("@read");
  if (spec.has(kWrite)) names.emplace_back("@write");
  if (!goes_first && !goes_last && !own.empty()) names.push_back(own);
  if (spec.has(kAdmin)) names.emplace_back("@admin");
  names.emplace_back(spec.has(kFast) ? "@fast" : "@slow");
  if (spec.has(kBlocking)) names.emplace_back("@blocking");
  if (spec.has(kAdmin | kDangerous)) names.emplace_back("@dangerous");
  if (goes_last) names.push_back(own);
  return names;
}

CommandTable::CommandTable(const std::vector<CommandFamily>& families) : slots_(kCommandSlots) {
  std::size_t subcommands = 0;
  for (const CommandFamily family : families) {
    for (const CommandSpec& spec : family) {
      commands_.push_back({spec});
      subcommands += spec.subcommands.size();
    }
  }
  std::sort(commands_.begin(), commands_.end(),
            [](const Command& a, const Command& b) { return a.name < b.name; });
  top_level_ = commands_.size();
  commands_.reserve(top_level_ + subcommands);  // no address changes from here on

  for (std::size_t i = 0; i < top_level_; ++i) {
    Command& command = commands_[i];
    if (find_top_level(command.name) != nullptr) {
      throw std::logic_error("two commands are named " + std::string(command.name));
    }
    std::size_t slot = command_slot(command.name);
    while (slots_[slot] != nullptr) slot = (slot + 1) % kCommandSlots;
    slots_[slot] = &command;
    for (const CommandSpec& spec : command.subcommands) commands_.push_back({spec, 0, &command});
    command.children = all().last(command.subcommands.size());
  }
  for (std::size_t i = 0; i < commands_.size(); ++i) commands_[i].id = i;
}

const Command* CommandTable::find_top_level(std::string_view name) const {
  if (name.empty()) return nullptr;
  for (std::size_t slot = command_slot(name);; slot = (slot + 1) % kCommandSlots) {
    const Command* const command = slots_[slot];
    if (command == nullptr || is_spelling_of(command->name, name)) return command;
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
