#include "server/dispatch/dispatcher.h"

#include "storage/store.h"

namespace dewar::server {
namespace {

// These answer even under CLIENT REPLY OFF. Subscriptions do so because they answer with pushes.
bool is_always_answered(const Request& request) {
  const std::string_view name = request.command->name;
  return name.ends_with("subscribe") || name == "reset" ||
         (name == "client|reply" && equals_ignoring_case(request.args[2], "on"));
}

// CLIENT CACHING applies to the next command that is not CLIENT, or to a whole transaction.
bool uses_up_caching(const Client& client, const Command* command) {
  return !client.has(kInMulti) && (command == nullptr || !command->name.starts_with("client|"));
}

}  // namespace

Dispatcher::Dispatcher(Server& server, std::size_t worker, std::function<void()> serve_others)
    : commits_in_groups_(server.store().commits_in_groups()),
      services_(server, worker, std::move(serve_others)) {}

void Dispatcher::begin_turn() {
  services_.refresh_settings();
  if (waiter_service_.retry_requested() && services_.store.enter()) [[unlikely]] {
    waiter_service_.retry();
  }
}

void Dispatcher::advance_upload(Client& client, std::string_view request,
                                std::unique_ptr<storage::Upload>& upload) {
  server::advance_upload(services_, client, request, upload);
  serve_waiters();
}

std::size_t Dispatcher::take_shortcuts(Client& client, std::span<const Request> requests,
                                       proto::Writer& reply, proto::Writer::Mark enough) {
  if (requests.front().shortcut == nullptr) return 0;
  services_.refresh_settings();
  const std::size_t done = pipeline_.take_shortcuts(client, requests, reply, enough);
  if (done != 0) serve_waiters();
  return done;
}

bool Dispatcher::execute(Client& client, const Request& request, proto::Writer& reply) {
  reserve_reply(reply);
  services_.refresh_settings();
  client.last_command = request.command;
  const Verdict verdict = services_.admission.check(client, request.command, request.args);
  if (verdict == Verdict::Postpone) return false;
  if (request.awaits_disk && verdict == Verdict::Run) [[unlikely]] {
    client.awaits_disk = true;
    client.nanos_undone += wanted_pages().empty() ? 0 : 1;
    return false;
  }

  const proto::Writer::Mark start = reply.mark();
  const bool silent = client.has(kReplyOff | kReplySkip);
  const bool caching = client.has(kCaching);
  const bool skips = client.has(kReplySkip);
  client.set_modes(kReplySkip, false);
  if (verdict == Verdict::Run) [[likely]] {
    run(client, request, reply, silent, first_try(*request.command));
    if (client.awaits_disk) [[unlikely]] {
      client.set_modes(kReplySkip, skips);
      return false;
    }
  } else if (verdict == Verdict::Queue) {
    enqueue(client, request, reply);
  } else {
    refuse(client, request, reply, verdict);
  }
  if (caching && uses_up_caching(client, request.command)) client.set_modes(kCaching, false);
  if (silent && !(verdict == Verdict::Run && is_always_answered(request))) reply.truncate(start);
  return true;
}

bool Dispatcher::enter_store(std::uint32_t flags) {
  StoreAccess& store = services_.store;
  const bool is_script = (flags & kScript) != 0;
  if (store.entered() && !is_script) return true;
  const bool entered = is_script ? store.enter_for_script() : store.enter();
  // Waiting at the gate does not count as this command's time.
  if (store.may_wait()) services_.accounting.restart_clock();
  return entered;
}

// With pool-sync always, a batch that writes has the whole store anyway.
Try Dispatcher::first_try(const Command& command) const {
  return command.has(kTriesKeysFirst) && services_.store.is_shared() && !commits_in_groups_ &&
                 !shared().modes.has(kMonitored)
             ? Try::KeysOnly
             : Try::Usual;
}

void Dispatcher::run(Client& client, const Request& request, proto::Writer& reply, bool silent,
                     Try attempt) {
  const Command& command = *request.command;
  const std::uint32_t flags = effective_flags(client, command);
  const bool uses_keys = (flags & kNoKeyspace) == 0;
  const bool in_store =
      uses_keys && enter_store(attempt == Try::KeysOnly ? flags & ~kScript : flags);
  // A script has become busy since the request was admitted.
  if (uses_keys && !in_store && !command.has(kAllowBusy)) {
    return refuse(client, request, reply, Verdict::ScriptBusy);
  }

  Execution execution{services_, executor_, client, silent};
  execution.attempt = attempt;
  Context c(execution, command, request.args, reply, client.db);
  c.set_known_hash(request.hashed_position, request.hash);
  const proto::Writer::Mark start = reply.mark();
  if (in_store) {
    // A blocking command lets older waiters go first, for as long as they can be served.
    bool give_way = command.has(kBlocking);
    while (!run_in_store(c, give_way)) give_way = waiter_service_.serve_ready_keys();
    if (execution.undone) [[unlikely]] {
      if (execution.retry) return run(client, request, reply, silent, *execution.retry);
      constexpr std::uint64_t kLeastNanos = 20'000;
      client.awaits_disk = true;
      client.nanos_undone +=
          std::max(shared().ticks.nanos(services_.accounting.lap()), kLeastNanos);
      return serve_waiters();
    }
  } else if (command.has(kAdmin)) {
    static_cast<void>(end_batch());  // the command may wait, which would hold up other workers
    executor_.run_without_transaction(c);
    services_.refresh_settings();
  } else {
    executor_.run_without_transaction(c);
  }
  client.db = c.db;
  services_.accounting.end_command(c, reply.since(start), services_.accounting.lap());
  if (in_store) serve_waiters();
}

bool Dispatcher::run_in_store(Context& c, bool give_way) {
  Execution& execution = c.execution();
  if (!services_.store.avoids_disk_waits() && !c.has_keys_only())
    return executor_.run_in_transaction(c, give_way);
  const DiskWatch watch(services_.store, c.client(),
                        execution.attempt != Try::Final && is_repeatable(c));
  execution.tentative = watch || c.has_keys_only();
  const bool ran = executor_.run_in_transaction(c, give_way);
  if (!std::exchange(execution.tentative, false)) return ran;
  services_.accounting.end_try(execution.undone);
  if (c.has_keys_only() && !execution.undone) worker_state().stats.parallel_scripts += 1;
  if (c.command.has(kRunsQueue))
    execution.undone ? c.client().set_modes(kInMulti, true) : shared().end_multi(c.client());
  return ran;
}

// Whether undoing the transaction would undo all that the request has done.
bool Dispatcher::is_repeatable(const Context& c) const {
  if (!c.command.has(kScript | kRunsQueue)) return true;
  const auto changes_state = [](const StoredRequest& request) {
    return request.command().has(kNoKeyspace) && request.command().has(kNoScript | kAdmin);
  };
  const std::span<const StoredRequest> queue = c.client().multi.requests();
  return !shared().modes.has(kMonitored) && std::none_of(queue.begin(), queue.end(), changes_state);
}

void Dispatcher::serve_waiters() {
  if (!waiter_service_.has_ready_keys()) [[likely]] {
    return;
  }
  waiter_service_.serve_ready_keys();
  services_.accounting.restart_clock();
}

void Dispatcher::enqueue(Client& client, const Request& request, proto::Writer& reply) {
  MultiQueue& queue = client.multi;
  const Command& command = *request.command;
  // Once the transaction is sure to be refused, its further commands need not be kept.
  if (queue.aborted()) return reply.simple("QUEUED");
  const std::string_view error =
      queue.bytes() + StoredRequest::footprint(request.args) > settings().client_transaction_limit
          ? "ERR the transaction is larger than client-transaction-limit"
          : error_from([&] { queue.add(command, command.flags, request.args); });
  if (error.empty()) return reply.simple("QUEUED");
  queue.take();
  refuse(client, &command, reply, error);
}

void Dispatcher::refuse(Client& client, const Request& request, proto::Writer& reply,
                        Verdict verdict) {
  const bool malformed = verdict == Verdict::UnknownCommand || verdict == Verdict::WrongArity;
  if (malformed && drop_if_http(client, request.args)) return;
  std::string error;
  const std::string_view thrown = error_from(
      [&] { error = services_.admission.refuse(verdict, client, request.command, request.args); });
  refuse(client, request.command, reply, thrown.empty() ? error : thrown);
}

void Dispatcher::refuse(Client& client, const Command* command, proto::Writer& reply,
                        std::string_view error) {
  const proto::Writer::Mark start = reply.mark();
  if (command != nullptr && command->has(kRunsQueue)) {
    shared().end_multi(client);
    write_exec_abort(reply, error.starts_with("ERR ") ? error.substr(4) : error);
  } else {
    if (client.has(kInMulti)) client.multi.abort();
    reply.error(error);
  }
  services_.accounting.count_rejection(command, reply.since(start).substr(1));
}

// A web page can make a browser send a body of its choosing to this port, so a connection that
// sends HTTP is closed before it gets that far.
bool Dispatcher::drop_if_http(Client& client, Args args) {
  const bool looks_like_http = equals_ignoring_case(args[0], "post") ||
                               equals_ignoring_case(args[0], "host:") ||
                               (args.size() == 3 && args[2].starts_with("HTTP/"));
  // "GET / HTTP/1.1" is the one request line that starts with the name of a command.
  const bool is_other_command = server().commands().resolve(args.first(1)) != nullptr &&
                                !equals_ignoring_case(args[0], "get");
  if (!looks_like_http || is_other_command) return false;
  log::verbose("Dropped {}, which sent an HTTP request", client.origin.address);
  worker_state().stats.protocol_errors += 1;
  client.closing = true;
  return true;
}

void Dispatcher::time_out(const Client& client) noexcept {
  if (const auto waiter = shared().waiters.release(client.id)) {
    services_.accounting.end_wait(*waiter);
  }
}

void Dispatcher::disconnect(Client& client) noexcept {
  if (client.blocked) shared().waiters.release(client.id);
  shared().leave_modes(client);
  shared().clients.remove(client.id);
  shared().client_memory.forget(client);
}

}  // namespace dewar::server
