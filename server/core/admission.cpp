// The checks that a request passes before it runs, in Redis's order.
#include <fmt/core.h>

#include "server/core/dispatcher.h"
#include "storage/store.h"

namespace dewar::server {
namespace {

constexpr std::size_t kMaxEchoedBytes = 128;

// A web page can make a browser send a body of its choosing to this port.
bool looks_like_http(Args args) {
  return equals_ignoring_case(args[0], "post") || equals_ignoring_case(args[0], "host:") ||
         (args.size() == 3 && args[2].starts_with("HTTP/"));
}

std::string_view echoed(std::string_view text, std::size_t most = kMaxEchoedBytes) {
  return text.substr(0, std::min(most, text.find('\0')));
}

std::string unknown_command_error(Args args) {
  std::string listed;
  for (std::size_t i = 1; i < args.size() && listed.size() < kMaxEchoedBytes; ++i) {
    listed += fmt::format("'{}' ", echoed(args[i], kMaxEchoedBytes - listed.size()));
  }
  return fmt::format("ERR unknown command '{}', with args beginning with: {}", echoed(args[0]),
                     listed);
}

}  // namespace

Dispatcher::Admission Dispatcher::admit(Client& client, const Request& request,
                                        proto::Writer& reply) {
  if (request.command == nullptr || !request.command->accepts(request.args.size())) [[unlikely]] {
    refuse_malformed(client, request, reply);
    return Admission::Answered;
  }
  const Command& command = *request.command;
  const auto refused = [&](std::string_view error) {
    refuse(client, &command, reply, error);
    return Admission::Answered;
  };
  const std::uint32_t flags = flags_of(client, command);

  if (needs_auth(client) && !command.has(kNoAuth))
    return refused("NOAUTH Authentication required.");
  if (client.in_multi) {
    if (command.has(kNoMulti)) return refused("ERR Command not allowed inside a transaction");
    if ((flags & kDenyOom) != 0 && server_.store().over_limit()) {
      return refused(errors::kOutOfMemory);
    }
  }
  if (client.subscribed && !reply.resp3() && !command.has(kInSubscribe)) {
    return refused(
        fmt::format("ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT "
                    "/ RESET are allowed in this context",
                    command.name));
  }
  if ((hub_.gate.busy() || lending_) && !command.has(kAllowBusy)) {
    return refused(hub_.gate.busy_error());
  }
  if (client.monitor && command.has(kReadOnly | kWrite | kMayWrite)) {
    return refused("ERR Replica can't interact with the keyspace");
  }
  if (hub_.pause.holds((flags & (kWrite | kMayWrite)) != 0)) return Admission::Postponed;
  if (client.in_multi && !command.has(kNotQueued)) {
    enqueue(client, request, reply);
    return Admission::Answered;
  }
  return Admission::Run;
}

void Dispatcher::refuse_malformed(Client& client, const Request& request, proto::Writer& reply) {
  const Args args = request.args;
  const bool names_a_command = server_.commands().resolve(args.first(1)) != nullptr;
  // "GET / HTTP/1.1" is the one request line that names a command.
  if (looks_like_http(args) && (!names_a_command || equals_ignoring_case(args[0], "get"))) {
    log::verbose("Dropped {}, which sent an HTTP request", client.origin.address);
    desk_.tally.protocol_errors += 1;
    client.closing = true;
    return;
  }
  std::string error;
  if (request.command != nullptr) {
    error = fmt::format("ERR wrong number of arguments for '{}' command", request.command->name);
  } else if (names_a_command) {
    error = fmt::format("ERR unknown subcommand '{}'. Try {} HELP.", echoed(args[1]),
                        to_upper(args[0]));
  } else {
    error = unknown_command_error(args);
  }
  refuse(client, request.command, reply, error);
}

void Dispatcher::refuse(Client& client, const Command* command, proto::Writer& reply,
                        std::string_view error) {
  const Mark start = reply.mark();
  if (command != nullptr && command == exec_) {
    end_multi(client);
    if (error.starts_with("ERR ")) error.remove_prefix(4);
    reply.error(fmt::format("EXECABORT Transaction discarded because of: {}", error));
  } else {
    client.queue_spoiled = client.in_multi;
    reply.error(error);
  }
  desk_.tally.add_rejection(command, reply.since(start).substr(1));
}

void Dispatcher::enqueue(Client& client, const Request& request, proto::Writer& reply) {
  if (!client.queue_spoiled) {
    const std::size_t bytes = client.queued_bytes + StoredRequest::footprint(request.args);
    if (bytes > settings_->client_transaction_limit) {
      client.queued = std::vector<StoredRequest>();
      client.queued_bytes = 0;
      return refuse(client, request.command, reply,
                    "ERR the transaction is larger than client-transaction-limit");
    }
    client.queued.emplace_back(*request.command, request.args);
    client.queued_flags |= request.command->flags;
    client.queued_bytes = bytes;
    client.queued_count += 1;
  }
  reply.simple("QUEUED");
}

void Dispatcher::end_multi(Client& client) {
  client.in_multi = false;
  client.queued = std::vector<StoredRequest>();
  client.queued_flags = 0;
  client.queue_spoiled = false;
  client.queued_count = 0;
  client.queued_bytes = 0;
  hub_.watches.clear(client);
}

void Dispatcher::leave_modes(Client& client) {
  end_multi(client);
  hub_.pubsub.unsubscribe_all(client);
  hub_.tracking.disable(client);
  hub_.monitors.remove(client);
}

void Dispatcher::disconnect(Client& client) {
  if (client.blocked) hub_.waiters.release(client.id);
  leave_modes(client);
  hub_.clients.remove(client.id);
}

}  // namespace dewar::server
