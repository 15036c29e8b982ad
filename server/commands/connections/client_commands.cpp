#include <algorithm>

#include "server/clients/client_line.h"
#include "server/commands/connections/connection_commands.h"
#include "server/dispatch/context.h"

namespace dewar::server {
namespace {

std::string listing_of(const Client& client, const acl::UserTable& users) {
  return client_line(client, last_command_name(client), user_name(users, client)) + '\n';
}

enum class ClientType : std::uint8_t { Any, Normal, PubSub, Primary, Replica };

std::optional<ClientType> parse_client_type(Context& c, std::size_t i) {
  if (c.is(i, "normal")) return ClientType::Normal;
  if (c.is(i, "pubsub")) return ClientType::PubSub;
  if (c.is(i, "master") || c.is(i, "primary")) return ClientType::Primary;
  if (c.is(i, "replica") || c.is(i, "slave")) return ClientType::Replica;
  c.reply.error(fmt::format("ERR Unknown client type '{}'", c.args[i].substr(0, 128)));
  return std::nullopt;
}

bool is_of_type(const Client& client, ClientType type) {
  if (type == ClientType::Any) return true;
  if (client.has(kPrimaryLink)) return type == ClientType::Primary;
  if (client.has(kReplicaLink)) return type == ClientType::Replica;
  return type == (client.has(kSubscribed) ? ClientType::PubSub : ClientType::Normal);
}

void client_list(Context& c) {
  const ClientRegistry& registry = c.shared().clients;
  std::vector<std::shared_ptr<Client>> listed;
  if (c.args.size() > 3 && c.is(2, "id")) {
    for (std::size_t i = 3; i < c.args.size(); ++i) {
      const auto id = c.integer(i, "ERR Invalid client ID");
      if (!id) return;
      if (auto client = registry.find(*id)) listed.push_back(std::move(client));
    }
  } else if (c.args.size() == 2 || (c.args.size() == 4 && c.is(2, "type"))) {
    const auto type = c.args.size() == 2 ? ClientType::Any : parse_client_type(c, 3);
    if (!type) return;
    listed = registry.all();
    std::erase_if(listed, [&type](const auto& client) { return !is_of_type(*client, *type); });
  } else {
    return c.syntax_error();
  }
  const auto users = c.shared().users.table();
  std::string text;
  for (const auto& client : listed) text += listing_of(*client, *users);
  c.reply.verbatim(text);
}

void client_info(Context& c) {
  c.reply.verbatim(listing_of(c.client(), *c.shared().users.table()));
}

struct KillFilter {
  ClientId id = 0;
  ClientType type = ClientType::Any;
  std::optional<std::string_view> address;
  std::optional<std::string_view> local_address;
  std::int64_t least_age = 0;  // in seconds
  std::optional<acl::UserId> user;
  bool skip_me = true;

  [[nodiscard]] bool matches(const Client& client) const {
    return (id == 0 || client.id == id) && is_of_type(client, type) &&
           (least_age == 0 || (steady_millis() - client.created) / 1000 >= least_age) &&
           (!user || client.user == *user) && (!address || client.origin.address == *address) &&
           (!local_address || client.origin.local_address == *local_address);
  }
};

// Returns false if it has replied with an error.
bool parse_kill_option(Context& c, std::size_t i, KillFilter& filter) {
  if (i + 1 == c.args.size()) {
    c.syntax_error();
    return false;
  }
  const std::string_view value = c.args[i + 1];
  if (c.is(i, "id")) {
    filter.id =
        c.integer_in(i + 1, 1, INT64_MAX, "ERR client-id should be greater than 0").value_or(0);
    return filter.id != 0;
  }
  if (c.is(i, "maxage")) {
    const auto age = c.integer(i + 1, "ERR maxage is not an integer or out of range");
    if (age && *age <= 0) c.reply.error("ERR maxage should be greater than 0");
    filter.least_age = age.value_or(0);
    return filter.least_age > 0;
  }
  if (c.is(i, "type")) {
    filter.type = parse_client_type(c, i + 1).value_or(ClientType::Any);
    return filter.type != ClientType::Any;
  }
  if (c.is(i, "user")) {
    const auto users = c.shared().users.table();
    const acl::UserTable::Entry* const entry = users->find(value);
    if (entry == nullptr) {
      c.reply.error(fmt::format("ERR No such user '{}'", value.substr(0, 128)));
      return false;
    }
    filter.user = entry->id;
    return true;
  }
  if (c.is(i, "addr")) {
    filter.address = value;
  } else if (c.is(i, "laddr")) {
    filter.local_address = value;
  } else if (c.is(i, "skipme") && (c.is(i + 1, "yes") || c.is(i + 1, "no"))) {
    filter.skip_me = c.is(i + 1, "yes");
  } else {
    c.syntax_error();
    return false;
  }
  return true;
}

void client_kill(Context& c) {
  const bool by_address_alone = c.args.size() == 3;
  KillFilter filter;
  if (by_address_alone) {
    filter.address = c.args[2];
    filter.skip_me = false;
  } else {
    for (std::size_t i = 2; i < c.args.size(); i += 2) {
      if (!parse_kill_option(c, i, filter)) return;
    }
  }
  SharedState& shared = c.shared();
  std::int64_t killed = 0;
  for (const std::shared_ptr<Client>& client : shared.clients.all()) {
    if (!filter.matches(*client) || (filter.skip_me && client.get() == &c.client())) continue;
    killed += close_client(*client, c.client(), shared.clients, shared.waiters) ? 1 : 0;
  }
  if (!by_address_alone) return c.reply.integer(killed);
  killed != 0 ? c.reply.ok() : c.reply.error("ERR No such client");
}

void client_unblock(Context& c) {
  if (c.args.size() > 4) return c.subcommand_error();
  const bool with_error = c.args.size() == 4 && c.is(3, "error");
  if (c.args.size() == 4 && !with_error && !c.is(3, "timeout")) {
    return c.reply.error("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR");
  }
  const auto id = c.integer(2);
  if (!id) return;
  constexpr std::string_view kUnblocked = "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n";
  Waiters& waiters = c.shared().waiters;
  const auto ended = with_error ? waiters.release(*id, kUnblocked) : waiters.release(*id);
  if (ended != nullptr) {
    c.execution().services.accounting.end_wait(*ended);
    if (with_error) c.stats().add_failure(ended->request.command().id, kUnblocked.substr(1));
  }
  c.reply.integer(ended != nullptr ? 1 : 0);
}

void client_pause(Context& c) {
  if (c.args.size() > 4) return c.subcommand_error();
  const bool everything = c.args.size() == 3 || c.is(3, "all");
  if (!everything && !c.is(3, "write")) {
    return c.reply.error("ERR CLIENT PAUSE mode must be WRITE or ALL");
  }
  const auto millis = c.integer(2, "ERR timeout is not an integer or out of range");
  if (!millis) return;
  if (*millis < 0) return c.reply.error("ERR timeout is negative");
  if (*millis > INT64_MAX - unix_micros() / 1000)
    return c.reply.error("ERR timeout is out of range");
  c.shared().pause.extend(steady_millis() + *millis, everything);
  c.server().apply_pause();
  c.reply.ok();
}

void client_unpause(Context& c) {
  c.shared().pause.end();
  c.server().apply_pause();
  c.reply.ok();
}

void client_reply(Context& c) {
  // Inside EXEC, a reply that is left out would leave the array short.
  if (c.in_exec()) return c.reply.error("ERR CLIENT REPLY is not allowed inside a transaction");
  Client& client = c.client();
  if (c.is(2, "on")) {
    client.set_modes(kReplyOff | kReplySkip, false);
    c.reply.ok();
  } else if (c.is(2, "off")) {
    client.replace_modes(kReplySkip, kReplyOff);
  } else if (c.is(2, "skip")) {
    if (!client.has(kReplyOff)) client.set_modes(kReplySkip, true);
  } else {
    c.syntax_error();
  }
}

void client_id(Context& c) { c.reply.integer(c.client().id); }

void client_getname(Context& c) {
  const std::string name = c.client().labels().name;
  name.empty() ? c.reply.null() : c.reply.bulk(name);
}

void client_setname(Context& c) {
  if (!check_client_label(c, c.args[2], "Client names")) return;
  c.client().set_label(&Client::Labels::name, std::string(c.args[2]));
  c.reply.ok();
}

void client_setinfo(Context& c) {
  const bool name = c.is(2, "lib-name");
  if (!name && !c.is(2, "lib-ver")) {
    return c.reply.error(fmt::format("ERR Unrecognized option '{}'", c.args[2].substr(0, 128)));
  }
  if (!check_client_label(c, c.args[3], c.args[2])) return;
  c.client().set_label(name ? &Client::Labels::library : &Client::Labels::library_version,
                       std::string(c.args[3]));
  c.reply.ok();
}

void client_no_evict(Context& c) {
  if (!c.is(2, "on") && !c.is(2, "off")) return c.syntax_error();
  c.client().no_evict = c.is(2, "on");
  c.reply.ok();
}

void client_no_touch(Context& c) {
  if (!c.is(2, "on") && !c.is(2, "off")) return c.syntax_error();
  c.client().set_modes(kNoTouch, c.is(2, "on"));
  c.reply.ok();
}

constexpr std::uint32_t kOwnClient = kNoKeyspace | kNoScript;
constexpr std::uint32_t kAnyClient = kOwnClient | kAdmin;

constexpr CommandSpec kClientSubcommands[] = {
    {"client|caching", client_caching, 3, kOwnClient, kNoKeys, Group::Connection, "6.0.0",
     "<YES | NO>", "Says whether the next command's keys are tracked, under OPTIN or OPTOUT."},
    {"client|getname", client_getname, 2, kOwnClient, kNoKeys, Group::Connection, "2.6.9", "",
     "Returns this connection's name."},
    {"client|getredir", client_getredir, 2, kOwnClient, kNoKeys, Group::Connection, "6.0.0", "",
     "Returns the id that invalidations go to: 0 for this connection, -1 if tracking is off."},
    {"client|id", client_id, 2, kOwnClient, kNoKeys, Group::Connection, "5.0.0", "",
     "Returns this connection's id."},
    {"client|info", client_info, 2, kOwnClient, kNoKeys, Group::Connection, "6.2.0", "",
     "Returns this connection's line of CLIENT LIST."},
    {"client|kill", client_kill, -3, kAnyClient, kNoKeys, Group::Connection, "2.4.0",
     "[ip:port] [ID client-id] [TYPE type] [USER username] [ADDR ip:port] [LADDR ip:port] "
     "[SKIPME yes-or-no] [MAXAGE seconds]",
     "Closes the connections that match every filter."},
    {"client|list", client_list, -2, kAnyClient, kNoKeys, Group::Connection, "2.4.0",
     "[TYPE type] [ID client-id [client-id ...]]", "Describes connections, a line each."},
    {"client|no-evict", client_no_evict, 3, kAnyClient, kNoKeys, Group::Connection, "7.0.0",
     "<ON | OFF>", "Exempts this connection from being closed by maxmemory-clients."},
    {"client|no-touch", client_no_touch, 3, kOwnClient, kNoKeys, Group::Connection, "7.2.0",
     "<ON | OFF>", "Keeps this connection's reads from counting as uses of their keys."},
    {"client|pause", client_pause, -3, kAnyClient, kNoKeys, Group::Connection, "3.0.0",
     "timeout [WRITE | ALL]", "Holds back writes, or all commands, for some milliseconds."},
    {"client|reply", client_reply, 3, kOwnClient, kNoKeys, Group::Connection, "3.2.0",
     "<ON | OFF | SKIP>", "Turns this connection's replies on or off, or drops the next one."},
    {"client|setinfo", client_setinfo, 4, kOwnClient, kNoKeys, Group::Connection, "7.2.0",
     "<LIB-NAME libname | LIB-VER libver>", "Records the client library for CLIENT LIST."},
    {"client|setname", client_setname, 3, kOwnClient, kNoKeys, Group::Connection, "2.6.9",
     "connection-name", "Names this connection."},
    {"client|tracking", client_tracking, -3, kOwnClient, kNoKeys, Group::Connection, "6.0.0",
     "<ON | OFF> [REDIRECT client-id] [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] "
     "[NOLOOP]",
     "Asks to be told when keys that the client may have cached change."},
    {"client|trackinginfo", client_trackinginfo, 2, kOwnClient, kNoKeys, Group::Connection, "6.2.0",
     "", "Returns this connection's tracking options."},
    {"client|unblock", client_unblock, -3, kAnyClient, kNoKeys, Group::Connection, "5.0.0",
     "client-id [TIMEOUT | ERROR]", "Ends another connection's blocking command."},
    {"client|unpause", client_unpause, 2, kAnyClient, kNoKeys, Group::Connection, "6.2.0", "",
     "Ends a CLIENT PAUSE early."},
    {"client|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Connection, "5.0.0", "",
     "Lists these subcommands."},
};

constexpr CommandSpec kClientCommands[] = {
    {"client", nullptr, -2, kNoKeyspace, kNoKeys, Group::Connection, "2.4.0", "",
     "Inspects and controls connections.", kClientSubcommands},
};

}  // namespace

CommandFamily client_commands() { return kClientCommands; }

}  // namespace dewar::server
