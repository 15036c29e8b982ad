// Holds requests against their users' access rules. It is the part of Admission that ACL adds.
#pragma once

#include <optional>

#include "server/config/settings.h"
#include "server/dispatch/command.h"
#include "server/dispatch/shared_state.h"

namespace dewar::server {

struct Denial {
  acl::Reason reason;
  std::size_t position = 0;  // of the key or the channel among the arguments
};

// One for each worker. A request must have the right arity. Listing its keys may throw.
class Permissions {
 public:
  Permissions(SharedState& shared, const SettingsView& settings, WorkerStats& stats)
      : users_(shared.users), log_(shared.denials), settings_(settings), stats_(stats) {}

  // Whether the client's user, as it is now, may make this request. With `reads_any_key`, the
  // request also reads keys that it does not name.
  [[nodiscard]] bool allow(const Client& client, const Command& command, Args args,
                           bool reads_any_key = false);
  // Returns why the user may not make this request, or nothing if it may.
  [[nodiscard]] std::optional<Denial> denial(const acl::User& user, const Command& command,
                                             Args args, bool reads_any_key = false);

  // Call it when allow() has just said no, and the request is to be refused. It counts and logs
  // that, and returns the reason. `context` is ACL LOG's.
  Denial record_refusal(const Client& client, const Command& command, Args args,
                        std::string_view context);
  void record_failed_login(const Client& client, std::string_view command, std::string_view name,
                           std::string_view context) noexcept;
  [[nodiscard]] std::string_view user_of(const Client& client) const {
    return user_name(*users_, client);
  }

 private:
  [[nodiscard]] std::optional<Denial> denial_by(const acl::Selector& selector,
                                                const Command& command, Args args,
                                                bool reads_any_key) const;
  void record(const Client& client, acl::Reason reason, std::string_view object,
              std::string_view name, std::string_view context) noexcept;

  UsersView users_;
  acl::DenialLog& log_;
  const SettingsView& settings_;
  WorkerStats& stats_;
  KeyList keys_;
};

// For client_line().
[[nodiscard]] inline std::string_view last_command_name(const Client& client) {
  const Command* const last = client.last_command;
  return last != nullptr ? last->name : "NULL";
}

// Says in Redis's words what the user may not do. Only `in_full` names the key or the channel.
[[nodiscard]] std::string describe(Denial denial, std::string_view user, const Command& command,
                                   Args args, bool in_full);

}  // namespace dewar::server
