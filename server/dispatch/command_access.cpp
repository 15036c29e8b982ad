#include "server/dispatch/command_access.h"

#include <algorithm>
#include <array>

namespace dewar::server {
namespace {

// A command's categories follow from its group and its flags. Redis files these few elsewhere than
// under their group.
struct Exception {
  std::array<std::string_view, 5> commands;
  acl::Categories categories;
};
constexpr Exception kExceptions[] = {
    {{"sort", "sort_ro"},
     acl::category("set") | acl::category("sortedset") | acl::category("list")},
    {{"dbsize", "flushall", "flushdb", "swapdb"}, acl::category("keyspace")},
    {{"asking", "readonly", "readwrite", "wait", "waitaof"}, acl::category("connection")},
    {{"lastsave", "role"}, acl::category("admin") | acl::category("dangerous")},
};

acl::Categories categories_of_group(Group group) {
  switch (group) {
    case Group::Generic: return acl::category("keyspace");
    case Group::SortedSet: return acl::category("sortedset");
    case Group::Transactions: return acl::category("transaction");
    case Group::PubSub: return 0;  // the flag decides, and PUBSUB HELP lacks it
    default: return acl::category(name(group));
  }
}

acl::Categories categories_of_flags(const CommandSpec& command) {
  constexpr std::pair<std::uint32_t, acl::Categories> kImplied[] = {
      {kWrite, acl::category("write")},       {kAdmin, acl::category("admin")},
      {kPubSub, acl::category("pubsub")},     {kFast, acl::category("fast")},
      {kBlocking, acl::category("blocking")}, {kAdmin | kDangerous, acl::category("dangerous")},
  };
  acl::Categories all = command.has(kFast) ? 0 : acl::category("slow");
  if (command.has(kReadOnly) && !command.has(kScript)) all |= acl::category("read");
  for (const auto& [flags, implied] : kImplied) all |= command.has(flags) ? implied : 0;
  return all;
}

}  // namespace

acl::Categories categories_of(const CommandSpec& spec) {
  // A command that is only the first word of its subcommands belongs to no group's category.
  acl::Categories own = spec.handler != nullptr ? categories_of_group(spec.group) : 0;
  for (const auto& [commands, categories] : kExceptions) {
    if (std::find(commands.begin(), commands.end(), spec.name) != commands.end()) own = categories;
  }
  return own | categories_of_flags(spec);
}

KeyFlags key_flags(const CommandSpec& spec, bool of_first) {
  const KeyFlags stated = of_first ? spec.keys.first_flags : spec.keys.other_flags;
  if (stated != 0) return stated;
  if (spec.has(kPubSub)) return kNotKey;
  return spec.has(kReadOnly) ? kReads : kReadsAndUpdates;
}

KeyFlags key_flags(const Command& command, Args args, const KeyList& keys, std::size_t position) {
  if (command.keys.flags_of != nullptr) return command.keys.flags_of(args);
  return key_flags(command, position == keys.entries.front().position);
}

acl::Access access_needed(KeyFlags flags) {
  return ((flags & kKeyAccess) != 0 ? acl::kRead : 0) |
         ((flags & (kKeyUpdate | kKeyInsert | kKeyDelete)) != 0 ? acl::kWrite : 0);
}

std::vector<std::string_view> key_flag_names(KeyFlags flags) {
  constexpr std::string_view kNames[] = {"RO",     "RW",     "OW",     "RM",     "access",
                                         "update", "insert", "delete", "not_key"};
  std::vector<std::string_view> names;
  for (std::size_t bit = 0; bit < std::size(kNames); ++bit) {
    if ((flags >> bit & 1) != 0) names.push_back(kNames[bit]);
  }
  return names;
}

std::vector<std::string> category_names(const Command& command) {
  std::vector<std::string> names;
  for (std::size_t bit = 0; bit < acl::kCategoryNames.size(); ++bit) {
    if ((command.categories >> bit & 1) == 0) continue;
    names.emplace_back("@").append(acl::kCategoryNames[bit]);
  }
  return names;
}

}  // namespace dewar::server
