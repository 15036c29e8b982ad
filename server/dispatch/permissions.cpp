#include "server/dispatch/permissions.h"

#include <fmt/core.h>

#include "server/clients/client_line.h"
#include "server/dispatch/command_access.h"
#include "storage/base/no_fail.h"

namespace dewar::server {

bool Permissions::allow(const Client& client, const Command& command, Args args,
                        bool reads_any_key) {
  if (!client.has(kRestricted)) return true;
  users_.refresh();
  const acl::User* const user = users_->with_id(client.user);
  return user != nullptr && !denial(*user, command, args, reads_any_key);
}

std::optional<Denial> Permissions::denial(const acl::User& user, const Command& command, Args args,
                                          bool reads_any_key) {
  keys_.entries.clear();
  if (!command.has(kPubSub)) find_keys(command, args, keys_);
  // The selector that got furthest explains the refusal best.
  Denial furthest{acl::Reason::Command};
  for (const acl::Selector& selector : user.selectors()) {
    const std::optional<Denial> found = denial_by(selector, command, args, reads_any_key);
    if (!found) return std::nullopt;
    if (std::pair(found->reason, found->position) > std::pair(furthest.reason, furthest.position)) {
      furthest = *found;
    }
  }
  return furthest;
}

std::optional<Denial> Permissions::denial_by(const acl::Selector& selector, const Command& command,
                                             Args args, bool reads_any_key) const {
  if (!command.has(kNoAuth) && !selector.allows_command(command.id, args)) {
    return Denial{acl::Reason::Command};
  }
  if (reads_any_key && !selector.allows_all_keys(acl::kRead)) return Denial{acl::Reason::Key};
  for (const KeyList::Entry& key : keys_.entries) {
    const acl::Access needed = access_needed(key_flags(command, args, keys_, key.position));
    if (!selector.allows_key(args[key.position], needed)) {
      return Denial{acl::Reason::Key, key.position};
    }
  }
  if (!command.has(kNamesChannel | kNamesChannels | kNamesPatterns)) return std::nullopt;
  for (std::size_t i = 1; i < (command.has(kNamesChannel) ? 2 : args.size()); ++i) {
    if (!selector.allows_channel(args[i], command.has(kNamesPatterns))) {
      return Denial{acl::Reason::Channel, i};
    }
  }
  return std::nullopt;
}

// The view is not refreshed, so the user is the one that allow() has seen.
Denial Permissions::record_refusal(const Client& client, const Command& command, Args args,
                                   std::string_view context) {
  const acl::User* const user = users_->with_id(client.user);
  const Denial why = (user != nullptr ? denial(*user, command, args) : std::nullopt)
                         .value_or(Denial{acl::Reason::Command});
  record(client, why.reason, why.reason == acl::Reason::Command ? command.name : args[why.position],
         user_of(client), context);
  return why;
}

void Permissions::record_failed_login(const Client& client, std::string_view command,
                                      std::string_view name, std::string_view context) noexcept {
  users_.refresh();
  record(client, acl::Reason::Auth, command, name, context);
}

void Permissions::record(const Client& client, acl::Reason reason, std::string_view object,
                         std::string_view name, std::string_view context) noexcept {
  switch (reason) {
    case acl::Reason::Command: stats_.denied_commands += 1; break;
    case acl::Reason::Key: stats_.denied_keys += 1; break;
    case acl::Reason::Channel: stats_.denied_channels += 1; break;
    case acl::Reason::Auth: stats_.auth_failures += 1; break;
  }
  best_effort([&] {
    constexpr std::size_t kMost = acl::DenialLog::kMaxNameBytes;
    log_.add(
        {reason, context, std::string(object.substr(0, kMost)), std::string(name.substr(0, kMost)),
         client_line(client, last_command_name(client), user_of(client)), unix_micros() / 1000},
        settings_->acllog_max_len);
  });
}

std::string describe(Denial denial, std::string_view user, const Command& command, Args args,
                     bool in_full) {
  if (denial.reason == acl::Reason::Command) {
    return fmt::format("User {} has no permissions to run the '{}' command", user, command.name);
  }
  const std::string_view kind = acl::kReasonNames[static_cast<std::size_t>(denial.reason)];
  if (!in_full) return fmt::format("No permissions to access a {}", kind);
  return fmt::format("User {} has no permissions to access the '{}' {}", user,
                     args[denial.position], kind);
}

}  // namespace dewar::server
