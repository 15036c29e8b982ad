// The commands that set up replication, and those that a replica sends to its primary.
#include "proto/numbers.h"
#include "server/dispatch/context.h"
#include "server/net/connection.h"
#include "server/replication/replication.h"

namespace dewar::server {
namespace replication_family {
namespace {

using replication::PrimaryLink;
using replication::ReplicaFeed;
using replication::Replication;
using FailoverState = Replication::Failover::State;

Replication& replication_of(const Context& c) { return c.server().extension<Replication>(); }

void replicaof(Context& c) {
  Replication& replication = replication_of(c);
  if (replication.failover_state() != FailoverState::None) {
    return c.reply.error("ERR REPLICAOF not allowed while failing over.");
  }
  Endpoint primary;
  if (!c.is(1, "no") || !c.is(2, "one")) {
    const auto port = c.integer_in(2, 0, 65535, "ERR Invalid master port");
    if (!port) return;
    if (!is_host_name(c.args[1])) return c.reply.error("ERR Invalid master host");
    primary = {std::string(c.args[1]), static_cast<std::uint16_t>(*port)};
  }
  const bool same = primary == replication.primary();
  if (same && primary && replication.link().status().state != PrimaryLink::State::Halted) {
    return c.reply.simple("OK Already connected to specified master");
  }
  replication.change_role(primary);
  c.reply.ok();
}

// Returns the error, or nothing.
std::string apply_option(Context& c, std::size_t i, ReplicaTraits& traits) {
  const std::string_view value = c.args[i + 1];
  if (c.is(i, "listening-port")) {
    traits.port = std::clamp<std::int64_t>(proto::parse_integer(value).value_or(-1), -1, 65536);
    if (traits.port >= 0 && traits.port <= 65535) return {};
    traits.port = 0;
    return std::string(errors::kNotInteger);
  }
  if (c.is(i, "ip-address")) {
    if (!is_host_name(value)) return "ERR REPLCONF ip-address takes a host's name or address";
    traits.ip = value;
  } else if (c.is(i, "capa")) {
    traits.takes_end_mark |= c.is(i + 1, "eof");
    traits.takes_new_id |= c.is(i + 1, "psync2");
    traits.is_returning |= c.is(i + 1, "dewar-returning");
    traits.is_dewar |= c.is(i + 1, "dewar") || traits.is_returning;
  } else if (c.is(i, "version")) {
    traits.reads_valkey_format = proto::parse_integer(value.substr(0, value.find('.'))) >= 9;
  } else if (c.is(i, "rdb-only")) {
    if (value != "0" && value != "1") return "ERR REPLCONF rdb-only takes 0 or 1";
    traits.wants_only_file = value == "1";
  } else if (c.is(i, "rdb-filter-only")) {
    if (!c.is(i + 1, "functions")) return "ERR REPLCONF rdb-filter-only takes only functions";
    traits.wants_only_functions = true;
  } else {
    return fmt::format("ERR Unrecognized REPLCONF option: {}", c.args[i].substr(0, 128));
  }
  return {};
}

void replconf(Context& c) {
  if (c.args.size() % 2 == 0) return c.syntax_error();
  // These two mean something only on a link, and have no reply.
  if (c.args.size() > 1 && (c.is(1, "ack") || c.is(1, "getack"))) {
    return c.in_exec() ? c.reply.null() : void();
  }
  const std::unique_ptr<ReplicaTraits>& stored = c.client().replica_traits;
  auto traits = std::make_unique<ReplicaTraits>(stored ? *stored : ReplicaTraits{});
  for (std::size_t i = 1; i < c.args.size(); i += 2) {
    if (const std::string error = apply_option(c, i, *traits); !error.empty()) {
      return c.reply.error(error);
    }
  }
  c.client().replica_traits = std::move(traits);
  c.reply.ok();
}

// PSYNC's offset is that of the next byte, counting from one.
void start_sync(Context& c, bool partial) {
  Replication& replication = replication_of(c);
  Client& client = c.client();
  auto* const connection = dynamic_cast<Connection*>(&client);
  if (connection == nullptr) return c.reply.error("ERR a sync needs a connection");
  replication::SyncRequest request{client.id, client.user, client.origin, client.labels().name};
  if (client.replica_traits) request.traits = *client.replica_traits;
  if (request.traits.wants_only_functions && !request.traits.wants_only_file) {
    return c.reply.error("ERR a filtered sync needs REPLCONF rdb-only 1");
  }
  request.acknowledges = partial;
  if (partial) {
    const auto offset = c.integer(2);
    if (!offset) return;
    if (c.args[1] != "?") {
      request.from = {std::string(c.args[1].substr(0, 64)),
                      static_cast<std::uint64_t>(*offset) - 1};
    }
  }
  if (c.args.size() > 3 && c.is(3, "failover")) {
    if (!replication.primary())
      return c.reply.error("ERR PSYNC FAILOVER can't be sent to a master.");
    if (c.args[1] != replication.timeline().history().id) {
      return c.reply.error("ERR PSYNC FAILOVER replid must match my replid.");
    }
    replication.change_role({});
  }
  if (const std::string_view error = replication.refuse_sync(request); !error.empty()) {
    return c.reply.error(error);
  }
  connection->hand_over([&replication, request = std::move(request)](Socket socket) {
    replication.serve_sync(request, std::move(socket));
  });
}

void sync(Context& c) { start_sync(c, false); }
void psync(Context& c) { start_sync(c, true); }

std::string_view name_of(PrimaryLink::State state) {
  switch (state) {
    case PrimaryLink::State::Up: return "connected";
    case PrimaryLink::State::Syncing: return "sync";
    case PrimaryLink::State::Handshake: return "handshake";
    default: return "connect";
  }
}

void role(Context& c) {
  Replication& replication = replication_of(c);
  const auto offset = static_cast<std::int64_t>(replication.timeline().offset());
  if (const Endpoint primary = replication.primary()) {
    const PrimaryLink::State state = replication.link().status().state;
    c.reply.array(5);
    c.reply.bulk("slave");
    c.reply.bulk(primary.host);
    c.reply.integer(primary.port);
    c.reply.bulk(name_of(state));
    return c.reply.integer(state == PrimaryLink::State::Up ? offset : -1);
  }
  std::vector<ReplicaFeed::Status> replicas = replication.replicas().statuses();
  std::erase_if(replicas,
                [](const auto& each) { return each.state != ReplicaFeed::State::Online; });
  c.reply.array(3);
  c.reply.bulk("master");
  c.reply.integer(offset);
  c.reply.array(replicas.size());
  for (const ReplicaFeed::Status& replica : replicas) {
    c.reply.array(3);
    c.reply.bulk(replica.ip);
    c.reply.bulk_integer(replica.port);
    c.reply.bulk_integer(static_cast<std::int64_t>(replica.acknowledged));
  }
}

void await_replicas(Server& server, const std::shared_ptr<Waiter>& waiter) {
  replication::ReplicaSet& replicas = server.extension<Replication>().replicas();
  const std::int64_t wanted = proto::parse_integer(waiter->request.args()[1]).value_or(0);
  replicas.await(waiter, waiter->client->written_offset, static_cast<std::size_t>(wanted));
  replicas.hurry();
}

void wait(Context& c) {
  Replication& replication = replication_of(c);
  if (replication.primary()) {
    return c.reply.error(
        "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if "
        "a replica is configured to be writable (which is not the default) writes to replicas are "
        "just local and are not propagated.");
  }
  const auto wanted = c.integer(1);
  if (!wanted) return;
  const auto timeout = c.integer(2, "ERR timeout is not an integer or out of range");
  if (!timeout) return;
  if (*timeout < 0) return c.reply.error("ERR timeout is negative");
  if (*timeout > INT64_MAX - storage::system_clock().now()) {
    return c.reply.error("ERR timeout is out of range");
  }
  // The client's writes have their offsets only once their batch has ended.
  StoreAccess& store = c.execution().services.store;
  const bool may_wait = !c.has_txn() && !c.in_exec() && !c.in_script();
  Client& client = c.client();
  if (may_wait) static_cast<void>(store.end_batch());
  const std::uint64_t end = replication.timeline().offset();
  client.written_offset = client.wrote ? end : std::min(client.written_offset, end);
  if (may_wait) client.wrote = false;
  const auto count =
      static_cast<std::int64_t>(replication.replicas().count_acknowledged(client.written_offset));
  if (may_wait && count < *wanted) {
    if (replication.should_ask_for_ack(client.written_offset)) {
      store.tell_replicas(std::array<std::string_view, 3>{"REPLCONF", "GETACK", "*"});
    }
    c.defer(await_replicas, *timeout);
  }
  c.reply.integer(count);
}

// Returns nothing if it has replied with an error.
std::optional<Replication::Failover> parse_failover(Context& c) {
  Replication::Failover plan;
  for (std::size_t i = 1; i < c.args.size(); ++i) {
    if (c.is(i, "timeout") && i + 1 < c.args.size() && plan.deadline == 0) {
      const auto millis = c.integer(++i);
      if (!millis) return std::nullopt;
      if (*millis <= 0) {
        c.reply.error("ERR FAILOVER timeout must be greater than 0");
        return std::nullopt;
      }
      plan.deadline = steady_millis() + std::min(*millis, INT64_MAX / 2);
    } else if (c.is(i, "to") && i + 2 < c.args.size() && !plan.target) {
      const auto port = c.integer(i + 2);
      if (!port) return std::nullopt;
      plan.target = {c.args[i + 1].empty() ? "?" : std::string(c.args[i + 1]),
                     static_cast<std::uint16_t>(*port >= 0 && *port <= 65535 ? *port : 0)};
      i += 2;
    } else if (c.is(i, "force") && !plan.force) {
      plan.force = true;
    } else {
      c.syntax_error();
      return std::nullopt;
    }
  }
  return plan;
}

void failover(Context& c) {
  Replication& replication = replication_of(c);
  const bool running = replication.failover_state() != FailoverState::None;
  if (c.args.size() == 2 && c.is(1, "abort")) {
    if (!running) return c.reply.error("ERR No failover in progress.");
    replication.abort_failover();
    return c.reply.ok();
  }
  const auto plan = parse_failover(c);
  if (!plan) return;
  if (running) return c.reply.error("ERR FAILOVER already in progress.");
  if (replication.primary())
    return c.reply.error("ERR FAILOVER is not valid when server is a replica.");
  const std::vector<ReplicaFeed::Status> replicas = replication.replicas().statuses();
  if (replicas.empty()) return c.reply.error("ERR FAILOVER requires connected replicas.");
  if (plan->force && (plan->deadline == 0 || !plan->target)) {
    return c.reply.error(
        "ERR FAILOVER with force option requires both a timeout and target HOST and IP.");
  }
  if (plan->target) {
    const auto found = std::find_if(replicas.begin(), replicas.end(), [&](const auto& each) {
      return each.ip == plan->target.host && each.port == plan->target.port;
    });
    if (found == replicas.end()) {
      return c.reply.error("ERR FAILOVER target HOST and PORT is not a replica.");
    }
    if (found->state != ReplicaFeed::State::Online) {
      return c.reply.error("ERR FAILOVER target replica is not online.");
    }
  }
  replication.begin_failover(*plan);
  c.reply.ok();
}

constexpr std::uint32_t kFlags = kAdmin | kNoScript | kNoKeyspace;

constexpr CommandSpec kCommands[] = {
    {"replicaof", replicaof, 3, kFlags, kNoKeys, Group::Server, "5.0.0", "<host port | NO ONE>",
     "Makes this server follow a primary, or become one."},
    {"slaveof", replicaof, 3, kFlags, kNoKeys, Group::Server, "1.0.0", "<host port | NO ONE>",
     "An older name for REPLICAOF."},
    {"replconf", replconf, -1, kFlags | kAllowBusy, kNoKeys, Group::Server, "3.0.0",
     "[option value [option value ...]]", "Lets a replica describe itself before it syncs."},
    {"psync", psync, -3, kFlags | kNoMulti, kNoKeys, Group::Server, "2.8.0",
     "replicationid offset [FAILOVER]",
     "Makes this connection a replica's link, from that place if the backlog has it."},
    {"sync", sync, 1, kFlags | kNoMulti, kNoKeys, Group::Server, "1.0.0", "",
     "Sends an RDB file of the data, and then each write."},
    {"role", role, 1, kNoKeyspace | kNoScript | kFast | kDangerous, kNoKeys, Group::Server,
     "2.8.12", "", "Says whether this is a primary or a replica, and how far it has got."},
    {"wait", wait, 3, kNoKeyspace | kBlocking, kNoKeys, Group::Connection, "3.0.0",
     "numreplicas timeout", "Waits until that many replicas have this connection's writes."},
    {"failover", failover, -1, kFlags, kNoKeys, Group::Server, "6.2.0",
     "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]",
     "Pauses writes, and changes places with a replica once that has them all."},
};

}  // namespace
}  // namespace replication_family

CommandFamily replication_commands() { return replication_family::kCommands; }

}  // namespace dewar::server
