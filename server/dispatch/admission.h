// The one place that says whether a client may run a command now.
//
// Every way of running a command asks check(): a request, a shortcut, a command that MULTI is about
// to queue, the same command at EXEC, a blocked command that is about to be served, and a call from
// a script. A new restriction is a bit in Modes, which joins kRestrictingModes, and a test in
// admission.cpp.
#pragma once

#include <string>

#include "server/dispatch/permissions.h"

namespace dewar::storage {
class Store;
}

namespace dewar::server {

// The modes in which a command may be refused, queued or postponed.
inline constexpr Modes kReplicationModes =
    kReadOnlyReplica | kTooFewReplicas | kLoading | kStale | kAwaitingRole | kChangingRole;
inline constexpr Modes kRestrictingModes = kReplicationModes | kUnauthenticated | kRestricted |
                                           kInMulti | kSubscribed | kMonitoring | kPaused |
                                           kScriptBusy;

// Where a command comes from.
struct Caller {
  enum class Kind : std::uint8_t {
    Connection,  // a request, whether a shortcut or its handler is to run it
    Exec,
    Waiter,
    Script,
  };

  Kind kind = Kind::Connection;
  // The rest are for a script.
  bool read_only = false;
  bool stops_at_maxmemory = false;  // a command that adds data is refused, rather than tried
  bool data_is_stale = false;       // as of its start, so that a lost link does not cut it short
};

enum class Verdict : std::uint8_t {
  Run,
  Queue,     // add it to the client's transaction
  Postpone,  // ask again later
  // The rest are refusals.
  UnknownCommand,
  WrongArity,
  NotAuthenticated,
  NotInMulti,
  NotPermitted,  // by the user's access rules
  NoMemoryToCheck,
  OverMaxmemory,
  NotWhileSubscribed,
  ScriptBusy,
  NotWhileMonitoring,
  NotInScript,
  ScriptIsReadOnly,
  TooFewReplicas,
  ReadOnlyReplica,
  Stale,
  Loading,
  AwaitingRole,
  DownForSentinel,
};

// The flags that decide how a request is admitted and run. EXEC has those of the queued commands.
[[nodiscard]] inline std::uint32_t effective_flags(const Client& client, const Command& command) {
  return command.has(kRunsQueue) ? client.multi.flags() & ~kNoKeyspace : command.flags;
}

// One for each worker.
class Admission {
 public:
  Admission(Server& server, Permissions& permissions);

  // The client's modes and the server's.
  [[nodiscard]] Modes modes(const Client& client) const {
    return client.modes() | shared_.modes.get();
  }

  // `command` is null if the request names none. Asking has no effect, so a shortcut that is not
  // admitted can leave the request to be asked about again.
  [[nodiscard]] Verdict check(const Client& client, const Command* command, Args args,
                              Caller caller = {}) const noexcept {
    if (command == nullptr) return Verdict::UnknownCommand;
    if (!command->accepts(args.size())) return Verdict::WrongArity;
    if ((modes(client) & kRestrictingModes) == 0 && caller.kind != Caller::Kind::Script)
        [[likely]] {
      return Verdict::Run;
    }
    return check_restrictions(client, *command, args, caller);
  }

  // Returns the error reply for what check() has just refused. Call it once for a refusal, because
  // it also makes the entry in ACL LOG.
  [[nodiscard]] std::string refuse(Verdict refusal, const Client& client, const Command* command,
                                   Args args, Caller caller = {}) const;

 private:
  [[nodiscard]] Verdict check_restrictions(const Client& client, const Command& command, Args args,
                                           Caller caller) const noexcept;
  [[nodiscard]] Verdict check_request(const Client& client, const Command& command,
                                      Args args) const noexcept;
  [[nodiscard]] Verdict check_write(std::uint32_t flags) const noexcept;
  [[nodiscard]] Verdict check_data(const Client& client, const Command& command) const noexcept;
  [[nodiscard]] Verdict check_script_call(const Command& command, Caller caller) const noexcept;
  [[nodiscard]] bool is_paused_for(const Client& client, const Command& command,
                                   Args args) const noexcept;
  [[nodiscard]] bool may_write(const Command& command, Args args) const noexcept;
  [[nodiscard]] std::string refuse_unpermitted(const Client& client, const Command& command,
                                               Args args, Caller caller) const;
  [[nodiscard]] std::string explain_unknown(Args args) const;

  Server& server_;
  SharedState& shared_;
  Permissions& permissions_;
  const CommandTable& commands_;
  const storage::Store& store_;
};

}  // namespace dewar::server
