#include "server/dispatch/admission.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/base/text.h"
#include "server/dispatch/errors.h"
#include "server/dispatch/server.h"
#include "storage/base/no_fail.h"
#include "storage/store.h"

namespace dewar::server {
namespace {

constexpr std::size_t kMaxEchoedBytes = 128;

std::string_view echoed(std::string_view text, std::size_t most = kMaxEchoedBytes) {
  return text.substr(0, std::min(most, text.find('\0')));
}

}  // namespace

Admission::Admission(Server& server, Permissions& permissions)
    : server_(server),
      shared_(server.shared()),
      permissions_(permissions),
      commands_(server.commands()),
      store_(server.store()) {}

// The tests are in Redis's order, which decides the error when several apply.
Verdict Admission::check_restrictions(const Client& client, const Command& command, Args args,
                                      Caller caller) const noexcept {
  if (caller.kind == Caller::Kind::Connection) {
    if (shared_.users.needs_auth(client) && !command.has(kNoAuth)) return Verdict::NotAuthenticated;
    if (client.has(kInMulti) && command.has(kNoMulti)) return Verdict::NotInMulti;
  }
  if (caller.kind == Caller::Kind::Script && command.has(kNoScript)) return Verdict::NotInScript;
  // The user's rules hold for every caller. They may have changed since a command was queued.
  if (client.has(kRestricted)) {
    bool allowed = false;
    if (!best_effort([&] { allowed = permissions_.allow(client, command, args); })) {
      return Verdict::NoMemoryToCheck;
    }
    if (!allowed) return Verdict::NotPermitted;
  }
  switch (caller.kind) {
    case Caller::Kind::Connection: return check_request(client, command, args);
    case Caller::Kind::Script: return check_script_call(command, caller);
    case Caller::Kind::Waiter:
      return is_paused_for(client, command, args) ? Verdict::Postpone : Verdict::Run;
    // EXEC was admitted with the flags of all its commands. A mode that one of them has entered
    // since, such as a subscription or a pause, must not cut the transaction short.
    case Caller::Kind::Exec: break;
  }
  return Verdict::Run;
}

Verdict Admission::check_request(const Client& client, const Command& command,
                                 Args args) const noexcept {
  if (shared_.modes.has(kChangingRole) && !command.has(kAllowBusy)) return Verdict::Postpone;
  const std::uint32_t flags = effective_flags(client, command);
  if (client.has(kInMulti) && (flags & kDenyOom) != 0 && store_.over_limit()) {
    return Verdict::OverMaxmemory;
  }
  if (const Verdict verdict = check_write(flags); verdict != Verdict::Run) return verdict;
  if (client.has(kSubscribed) && client.protocol == proto::Version::Resp2 &&
      !command.has(kInSubscribe)) {
    return Verdict::NotWhileSubscribed;
  }
  if (const Verdict verdict = check_data(client, command); verdict != Verdict::Run) return verdict;
  if (shared_.modes.has(kScriptBusy) && !command.has(kAllowBusy)) return Verdict::ScriptBusy;
  if (client.has(kMonitoring) && command.has(kReadOnly | kWrite | kMayWrite)) {
    return Verdict::NotWhileMonitoring;
  }
  if (is_paused_for(client, command, args)) return Verdict::Postpone;
  return client.has(kInMulti) && !command.has(kNotQueued) ? Verdict::Queue : Verdict::Run;
}

Verdict Admission::check_write(std::uint32_t flags) const noexcept {
  if ((flags & kWrite) == 0) return Verdict::Run;
  if (shared_.modes.has(kTooFewReplicas)) return Verdict::TooFewReplicas;
  return shared_.modes.has(kReadOnlyReplica) ? Verdict::ReadOnlyReplica : Verdict::Run;
}

// Whether the data is fit to be served.
Verdict Admission::check_data(const Client& client, const Command& command) const noexcept {
  const Modes modes = shared_.modes.get();
  if ((modes & (kStale | kLoading | kAwaitingRole)) == 0) return Verdict::Run;
  const bool uses_keys = command.has(kRunsQueue)
                             ? (client.multi.flags() & (kReadOnly | kWrite | kScript)) != 0
                             : !command.has(kNoKeyspace);
  if (!uses_keys && command.name != "ping") return Verdict::Run;
  if ((modes & kLoading) != 0) return Verdict::Loading;
  // A script may have the flag allow-stale, which is looked at as it starts.
  if ((modes & kStale) != 0) return command.has(kScript) ? Verdict::Run : Verdict::Stale;
  if (uses_keys) return Verdict::AwaitingRole;
  // Only Sentinel must take this server for dead. A health check that did would restart it.
  bool is_sentinel = false;
  best_effort([&] { is_sentinel = client.labels().name.starts_with("sentinel-"); });
  return is_sentinel && !shared_.replaced_by_sentinel ? Verdict::DownForSentinel : Verdict::Run;
}

Verdict Admission::check_script_call(const Command& command, Caller caller) const noexcept {
  if (caller.data_is_stale && !command.has(kNoKeyspace)) return Verdict::Stale;
  if (caller.read_only && command.has(kWrite | kMayWrite)) return Verdict::ScriptIsReadOnly;
  if (const Verdict verdict = check_write(command.flags); verdict != Verdict::Run) return verdict;
  if (caller.stops_at_maxmemory && command.has(kDenyOom) && store_.over_limit()) {
    return Verdict::OverMaxmemory;
  }
  return Verdict::Run;
}

bool Admission::is_paused_for(const Client& client, const Command& command,
                              Args args) const noexcept {
  if (!shared_.modes.has(kPaused)) return false;
  if (!command.has(kRunsQueue)) return shared_.pause.holds(may_write(command, args));
  const auto queue = client.multi.requests();
  return shared_.pause.holds(std::any_of(queue.begin(), queue.end(), [this](const auto& request) {
    return may_write(request.command(), request.args());
  }));
}

bool Admission::may_write(const Command& command, Args args) const noexcept {
  bool only_reads = false;
  if (command.only_reads != nullptr) {
    best_effort([&] { only_reads = command.only_reads(server_, args); });
  }
  return command.has(kWrite | kMayWrite) && !only_reads;
}

std::string Admission::refuse(Verdict refusal, const Client& client, const Command* command,
                              Args args, Caller caller) const {
  const bool in_script = caller.kind == Caller::Kind::Script;
  switch (refusal) {
    case Verdict::Run:
    case Verdict::Queue:
    case Verdict::Postpone: break;
    case Verdict::UnknownCommand:
      return in_script ? "ERR Unknown Redis command called from script" : explain_unknown(args);
    case Verdict::WrongArity:
      if (in_script) return "ERR Wrong number of args calling Redis command from script";
      return fmt::format("ERR wrong number of arguments for '{}' command", command->name);
    case Verdict::NotAuthenticated: return "NOAUTH Authentication required.";
    case Verdict::NotInMulti: return "ERR Command not allowed inside a transaction";
    case Verdict::NotPermitted: return refuse_unpermitted(client, *command, args, caller);
    case Verdict::NoMemoryToCheck: return std::string(errors::kAllocationFailed);
    case Verdict::OverMaxmemory: return std::string(errors::kOutOfMemory);
    case Verdict::NotWhileSubscribed:
      return fmt::format(
          "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET "
          "are allowed in this context",
          command->name);
    case Verdict::ScriptBusy: return std::string(shared_.gate.busy_error());
    case Verdict::NotWhileMonitoring: return "ERR Replica can't interact with the keyspace";
    case Verdict::NotInScript: return "ERR This Redis command is not allowed from script";
    case Verdict::ScriptIsReadOnly:
      return "ERR Write commands are not allowed from read-only scripts.";
    case Verdict::TooFewReplicas: return std::string(errors::kTooFewReplicas);
    case Verdict::ReadOnlyReplica: return std::string(errors::kReadOnlyReplica);
    case Verdict::Stale:
      return in_script ? "ERR Can not execute the command on a stale replica"
                       : std::string(errors::kStale);
    case Verdict::Loading: return "LOADING Redis is loading the dataset in memory";
    case Verdict::AwaitingRole:
      return "MASTERDOWN This primary has lost its data, and waits to be made a replica. REPLICAOF "
             "NO ONE makes it serve, and empties its replicas.";
    // Sentinel counts LOADING and MASTERDOWN as signs of life.
    case Verdict::DownForSentinel: return "ERR This primary has lost its data";
  }
  return {};
}

std::string Admission::refuse_unpermitted(const Client& client, const Command& command, Args args,
                                          Caller caller) const {
  const bool in_script = caller.kind == Caller::Kind::Script;
  const bool in_exec = caller.kind == Caller::Kind::Exec;
  const std::string_view context = in_exec || client.has(kInMulti) ? "multi" : "toplevel";
  const Denial denial =
      permissions_.record_refusal(client, command, args, in_script ? "lua" : context);
  if (in_exec) {
    // By acl::Reason.
    constexpr std::string_view kLacking[] = {"execute the command or subcommand",
                                             "touch the specified keys",
                                             "access one of the channels used as arguments"};
    return fmt::format(
        "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC "
        "call. This command is no longer allowed for the following reason: no permission to {}",
        kLacking[static_cast<std::size_t>(denial.reason)]);
  }
  return (in_script ? "ERR ACL failure in script: " : "NOPERM ") +
         describe(denial, permissions_.user_of(client), command, args, false);
}

std::string Admission::explain_unknown(Args args) const {
  if (commands_.resolve(args.first(1)) != nullptr) {
    return fmt::format("ERR unknown subcommand '{}'. Try {} HELP.", echoed(args[1]),
                       to_upper(args[0]));
  }
  std::string listed;
  for (std::size_t i = 1; i < args.size() && listed.size() < kMaxEchoedBytes; ++i) {
    listed += fmt::format("'{}' ", echoed(args[i], kMaxEchoedBytes - listed.size()));
  }
  return fmt::format("ERR unknown command '{}', with args beginning with: {}", echoed(args[0]),
                     listed);
}

}  // namespace dewar::server
