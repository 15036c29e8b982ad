#include "server/commands/connections/connection_commands.h"

#include <algorithm>

#include "server/dispatch/context.h"

namespace dewar::server {
namespace {

void ping(Context& c) {
  if (c.args.size() > 2) return c.arity_error();
  const bool has_message = c.args.size() == 2;
  if (c.client().has(kSubscribed) && !c.reply.resp3() && !c.in_script()) {
    c.reply.array(2);
    c.reply.bulk("pong");
    c.reply.bulk(has_message ? c.args[1] : "");
  } else {
    has_message ? c.reply.bulk(c.args[1]) : c.reply.simple("PONG");
  }
}

void echo(Context& c) { c.reply.bulk(c.args[1]); }

void quit(Context& c) {
  c.client().closing = true;
  c.reply.ok();
}

void use_protocol(Context& c, proto::Version version) {
  c.client().protocol = version;
  c.reply.set_version(version);
}

void reset_connection(Context& c) {
  Client& client = c.client();
  c.mark_irreversible();
  c.shared().leave_modes(client);
  client.flush_messages(c.reply);
  client.set_label(&Client::Labels::name, {});
  client.set_modes(kReplyOff | kReplySkip | kNoTouch, false);
  client.no_evict = false;
  c.shared().users.log_out(client);
  c.db = 0;
  use_protocol(c, proto::Version::Resp2);
  c.reply.simple("RESET");
}

bool authenticate(Context& c, std::string_view user, std::string_view password) {
  if (c.shared().users.log_in(c.client(), user, password)) return true;
  c.permissions().record_failed_login(c.client(), c.args[0], user,
                                      c.in_exec() ? "multi" : "toplevel");
  c.reply.error("WRONGPASS invalid username-password pair or user is disabled.");
  return false;
}

void auth(Context& c) {
  if (c.args.size() > 3) return c.syntax_error();
  if (c.args.size() == 2 && c.shared().users.table()->default_user().takes_any_password()) {
    return c.reply.error(
        "ERR AUTH <password> called without any password configured for the default user. Are you "
        "sure your configuration is correct?");
  }
  const std::string_view user = c.args.size() == 3 ? c.args[1] : acl::kDefaultUser;
  if (authenticate(c, user, c.args.back())) c.reply.ok();
}

void describe_server(Context& c) {
  const auto field = [&c](std::string_view name, std::string_view value) {
    c.reply.bulk(name);
    c.reply.bulk(value);
  };
  c.reply.map(7);
  field("server", "redis");  // clients turn features off for any other name
  field("version", c.settings().compat_version);
  c.reply.bulk("proto");
  c.reply.integer(static_cast<int>(c.reply.version()));
  c.reply.bulk("id");
  c.reply.integer(c.client().id);
  field("mode", "standalone");
  field("role", "master");
  c.reply.bulk("modules");
  c.reply.array(0);
}

void hello(Context& c) {
  proto::Version version = c.reply.version();
  if (c.args.size() > 1) {
    const auto number = c.integer(1, "ERR Protocol version is not an integer or out of range");
    if (!number) return;
    if (*number != 2 && *number != 3) return c.reply.error("NOPROTO unsupported protocol version");
    version = static_cast<proto::Version>(*number);
  }
  std::size_t user = 0;
  std::size_t name = 0;
  for (std::size_t i = 2; i < c.args.size(); ++i) {
    const std::size_t following = c.args.size() - i - 1;
    if (c.is(i, "auth") && following >= 2) {
      user = i + 1;
      i += 2;
    } else if (c.is(i, "setname") && following >= 1) {
      name = ++i;
      if (!check_client_label(c, c.args[name], "Client names")) return;
    } else {
      return c.reply.error(
          fmt::format("ERR Syntax error in HELLO option '{}'", c.args[i].substr(0, 128)));
    }
  }
  std::string new_name(name != 0 ? c.args[name] : "");  // copied before any change
  if (user != 0 && !authenticate(c, c.args[user], c.args[user + 1])) return;
  if (c.shared().users.needs_auth(c.client())) {
    return c.reply.error(
        "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO "
        "<proto> AUTH <user> <pass> option can be used to authenticate the client and select the "
        "RESP protocol version at the same time");
  }
  if (name != 0) c.client().set_label(&Client::Labels::name, std::move(new_name));
  use_protocol(c, version);
  describe_server(c);
}

void select_database(Context& c) {
  const auto db = c.database(1);
  if (!db) return;
  c.db = *db;
  c.reply.ok();
}

void server_time(Context& c) {
  const std::int64_t now = unix_micros();
  c.reply.array(2);
  c.reply.bulk_integer(now / 1'000'000);
  c.reply.bulk_integer(now % 1'000'000);
}

void cluster_read_mode(Context& c) {
  c.reply.error("ERR This instance has cluster support disabled");
}

void monitor(Context& c) {
  if (c.in_exec()) return c.reply.error("ERR MONITOR isn't allowed for DENY BLOCKING client");
  if (c.client().has(kMonitoring)) return;
  c.shared().monitors.add(c.client());
  c.reply.ok();
}

constexpr std::uint32_t kQuick = kNoKeyspace | kFast;
constexpr std::uint32_t kAlwaysAllowed = kQuick | kNoScript | kNoAuth | kAllowBusy;

constexpr CommandSpec kConnectionCommands[] = {
    {"auth", auth, -2, kAlwaysAllowed, kNoKeys, Group::Connection, "1.0.0", "[username] password",
     "Logs in, as the default user unless another is named."},
    {"echo", echo, 2, kQuick, kNoKeys, Group::Connection, "1.0.0", "message",
     "Sends the message back."},
    {"hello", hello, -1, kAlwaysAllowed, kNoKeys, Group::Connection, "6.0.0",
     "[protover [AUTH username password] [SETNAME clientname]]",
     "Chooses RESP2 or RESP3, and describes the server."},
    {"monitor", monitor, 1, kNoKeyspace | kAdmin | kNoScript, kNoKeys, Group::Server, "1.0.0", "",
     "Shows this connection every command that the server runs."},
    {"ping", ping, -1, kQuick | kInSubscribe, kNoKeys, Group::Connection, "1.0.0", "[message]",
     "Answers PONG, or the message."},
    {"quit", quit, -1, kAlwaysAllowed | kNotQueued | kInSubscribe, kNoKeys, Group::Connection,
     "1.0.0", "", "Ends the connection once its replies are sent."},
    {"readonly", cluster_read_mode, 1, kQuick, kNoKeys, Group::Cluster, "3.0.0", "",
     "Answers, as a lone Redis does, that cluster support is disabled."},
    {"readwrite", cluster_read_mode, 1, kQuick, kNoKeys, Group::Cluster, "3.0.0", "",
     "Answers, as a lone Redis does, that cluster support is disabled."},
    {"reset", reset_connection, 1, kAlwaysAllowed | kNotQueued | kInSubscribe, kNoKeys,
     Group::Connection, "6.2.0", "", "Puts the connection back as it was when it was made."},
    {"select", select_database, 2, kQuick, kNoKeys, Group::Connection, "1.0.0", "index",
     "Moves the connection to another database."},
    {"time", server_time, 1, kQuick, kNoKeys, Group::Server, "2.6.0", "",
     "Returns the server's clock, in seconds and microseconds."},
};

}  // namespace

bool check_client_label(Context& c, std::string_view value, std::string_view what) {
  constexpr std::size_t kMaxLabelBytes = 4096;
  if (value.size() > kMaxLabelBytes) {
    c.reply.error(fmt::format("ERR {} cannot be longer than {} bytes.", what, kMaxLabelBytes));
    return false;
  }
  if (std::all_of(value.begin(), value.end(), [](char b) { return b >= '!' && b <= '~'; })) {
    return true;
  }
  c.reply.error(fmt::format("ERR {} cannot contain spaces, newlines or special characters.", what));
  return false;
}

CommandFamily connection_commands() { return kConnectionCommands; }

}  // namespace dewar::server
