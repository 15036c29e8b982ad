// ACL.
#include <sys/random.h>

#include <algorithm>

#include "server/acl/sources.h"
#include "server/admin/admin.h"
#include "server/dispatch/context.h"

namespace dewar::server {
namespace {

constexpr std::size_t kMaxEchoedAclBytes = 128;

// Programs match a part of this text, so it is Redis's.
constexpr std::string_view kNoAclFile =
    "ERR This Redis instance is not configured to use an ACL file. You may want to specify users "
    "via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a Redis "
    "configuration file set) in order to store users in the Redis configuration.";

void acl_setuser(Context& c) {
  const acl::RuleContext context = acl::rule_context(c.server().commands().catalog(), c.settings());
  try {
    c.shared().users.change(c.client(), [&](acl::UserTable& users) {
      const acl::UserTable::Entry* const known = users.find(c.args[2]);
      acl::User user = known != nullptr ? *known->user : acl::User(c.args[2], context);
      user.apply(c.args.subspan(3), context);
      users.put(std::move(user));
    });
    c.reply.ok();
  } catch (const acl::BadRule& bad) {
    const std::string rule = bad.rule.substr(0, kMaxEchoedAclBytes);
    c.reply.error(
        bad.unclosed
            ? fmt::format("ERR Unmatched parenthesis in acl selector starting at '{}'.", rule)
            : fmt::format("ERR Error in ACL SETUSER modifier '{}': {}", rule, bad.what()));
  } catch (const config::Error& error) {
    c.reply.error(fmt::format("ERR {}", error.what()));
  }
}

void acl_deluser(Context& c) {
  const Args names = c.args.subspan(2);
  if (std::find(names.begin(), names.end(), acl::kDefaultUser) != names.end()) {
    return c.reply.error("ERR The 'default' user cannot be removed");
  }
  std::int64_t removed = 0;
  c.shared().users.change(c.client(), [&](acl::UserTable& users) {
    for (const std::string_view name : names) removed += users.remove(name) ? 1 : 0;
  });
  c.reply.integer(removed);
}

// Writes three fields of a map.
void write_selector(proto::Writer& reply, const acl::Selector& selector) {
  reply.bulk("commands");
  reply.bulk(selector.describe_commands());
  reply.bulk("keys");
  reply.bulk(selector.describe_keys());
  reply.bulk("channels");
  reply.bulk(selector.describe_channels());
}

void acl_getuser(Context& c) {
  const auto users = c.shared().users.table();
  const acl::UserTable::Entry* const entry = users->find(c.args[2]);
  if (entry == nullptr) return c.reply.null();
  const acl::User& user = *entry->user;
  const std::vector<std::string_view> flags = user.flags();
  c.reply.map(6);
  c.reply.bulk("flags");
  c.reply.set(flags.size());
  for (const std::string_view flag : flags) c.reply.bulk(flag);
  c.reply.bulk("passwords");
  c.reply.array(user.password_hashes().size());
  for (const std::string& hash : user.password_hashes()) c.reply.bulk(hash);
  write_selector(c.reply, user.selectors().front());
  c.reply.bulk("selectors");
  c.reply.array(user.selectors().size() - 1);
  for (const acl::Selector& selector : user.selectors().subspan(1)) {
    c.reply.map(3);
    write_selector(c.reply, selector);
  }
}

template <bool kWithRules>
void acl_list(Context& c) {
  const auto users = c.shared().users.table();
  c.reply.array(users->all().size());
  for (const acl::UserTable::Entry& entry : users->all()) {
    c.reply.bulk(kWithRules ? entry.user->describe() : entry.user->name());
  }
}

void acl_whoami(Context& c) { c.reply.bulk(user_name(*c.shared().users.table(), c.client())); }

void acl_cat(Context& c) {
  if (c.args.size() > 3) return c.subcommand_error();
  if (c.args.size() == 2) {
    c.reply.array(acl::kCategoryNames.size());
    for (const std::string_view name : acl::kCategoryNames) c.reply.bulk(name);
    return;
  }
  const acl::Categories wanted = acl::category(c.args[2]);
  if (wanted == 0) {
    return c.reply.error(
        fmt::format("ERR Unknown category '{}'", c.args[2].substr(0, kMaxEchoedAclBytes)));
  }
  const auto start = c.reply.mark();
  std::size_t listed = 0;
  for (const acl::CatalogEntry& command : c.server().commands().catalog()) {
    if (command.unsupported || (command.categories & wanted) == 0) continue;
    c.reply.bulk(command.name);
    ++listed;
  }
  c.reply.array_at(start, listed);
}

void acl_dryrun(Context& c) {
  const auto users = c.shared().users.table();
  const acl::UserTable::Entry* const entry = users->find(c.args[2]);
  const Args request = c.args.subspan(3);
  const Command* const command = c.server().commands().resolve(request);
  if (entry == nullptr || command == nullptr) {
    return c.reply.error(
        fmt::format("ERR {} '{}' not found", entry == nullptr ? "User" : "Command",
                    c.args[entry == nullptr ? 2 : 3].substr(0, kMaxEchoedAclBytes)));
  }
  if (!command->accepts(request.size())) {
    return c.reply.error(
        fmt::format("ERR wrong number of arguments for '{}' command", command->name));
  }
  const std::optional<Denial> denial = c.permissions().denial(*entry->user, *command, request);
  denial ? c.reply.bulk(describe(*denial, c.args[2], *command, request, true)) : c.reply.ok();
}

void acl_genpass(Context& c) {
  constexpr std::int64_t kMaxBits = 4096;
  if (c.args.size() > 3) return c.subcommand_error();
  const std::optional<std::int64_t> bits = c.args.size() == 3 ? c.integer(2) : 256;
  if (!bits) return;
  if (*bits <= 0 || *bits > kMaxBits) {
    return c.reply.error(
        fmt::format("ERR ACL GENPASS argument must be the number of bits for the output password, "
                    "a positive number up to {}",
                    kMaxBits));
  }
  std::vector<unsigned char> bytes((*bits + 7) / 8);
  if (getrandom(bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    return c.reply.error("ERR the system gave no random bytes");
  }
  c.reply.bulk(to_hex(bytes).substr(0, (*bits + 3) / 4));
}

void write_denial(proto::Writer& reply, const acl::DenialLog::Entry& entry, std::int64_t now) {
  const auto text = [&reply](std::string_view name, std::string_view value) {
    reply.bulk(name);
    reply.bulk(value);
  };
  const auto number = [&reply](std::string_view name, std::int64_t value) {
    reply.bulk(name);
    reply.integer(value);
  };
  reply.map(10);
  number("count", entry.count);
  text("reason", acl::kReasonNames[static_cast<std::size_t>(entry.reason)]);
  text("context", entry.context);
  text("object", entry.object);
  text("username", entry.username);
  reply.bulk("age-seconds");
  reply.real(static_cast<double>(now - entry.updated) / 1000);
  text("client-info", entry.client_info);
  number("entry-id", entry.id);
  number("timestamp-created", entry.created);
  number("timestamp-last-updated", entry.updated);
}

void acl_log(Context& c) {
  if (c.args.size() > 3) return c.subcommand_error();
  if (c.args.size() == 3 && c.is(2, "reset")) {
    c.shared().denials.clear();
    return c.reply.ok();
  }
  const std::optional<std::int64_t> count = c.args.size() == 3 ? c.integer(2) : 10;
  if (!count) return;
  const auto entries = c.shared().denials.latest(std::max<std::int64_t>(*count, 0));
  const std::int64_t now = unix_micros() / 1000;
  c.reply.array(entries.size());
  for (const acl::DenialLog::Entry& entry : entries) write_denial(c.reply, entry, now);
}

void acl_load(Context& c) {
  if (c.settings().aclfile.empty()) return c.reply.error(kNoAclFile);
  try {
    acl::UserTable loaded = acl::load_users(c.server().commands().catalog(), c.settings());
    c.shared().users.change(
        c.client(), [&loaded](acl::UserTable& users) { users.replace_with(std::move(loaded)); });
    c.reply.ok();
  } catch (const config::Error& error) {
    c.reply.error(fmt::format("ERR {}. No user has been changed", error.what()));
  }
}

void acl_save(Context& c) {
  if (c.settings().aclfile.empty()) return c.reply.error(kNoAclFile);
  try {
    c.server().extension<Admin>().save_acl_file();
    c.reply.ok();
  } catch (const config::Error& error) {
    log::warning("ACL SAVE failed: {}", error.what());
    c.reply.error(fmt::format("ERR There was an error trying to save the ACLs: {}", error.what()));
  }
}

constexpr std::uint32_t kAclQuery = kNoKeyspace | kNoScript;
constexpr std::uint32_t kAclAdmin = kAclQuery | kAdmin;

constexpr CommandSpec kAclSubcommands[] = {
    {"acl|cat", acl_cat, -2, kAclQuery, kNoKeys, Group::Server, "6.0.0", "[category]",
     "Lists the categories, or the commands in one."},
    {"acl|deluser", acl_deluser, -3, kAclAdmin, kNoKeys, Group::Server, "6.0.0",
     "username [username ...]", "Removes users, and closes their connections."},
    {"acl|dryrun", acl_dryrun, -4, kAclAdmin, kNoKeys, Group::Server, "7.0.0",
     "username command [arg [arg ...]]", "Says whether a user may make a request."},
    {"acl|genpass", acl_genpass, -2, kAclQuery, kNoKeys, Group::Server, "6.0.0", "[bits]",
     "Returns a random password, of 256 bits unless told."},
    {"acl|getuser", acl_getuser, 3, kAclAdmin, kNoKeys, Group::Server, "6.0.0", "username",
     "Returns a user's flags, password hashes and permissions."},
    {"acl|list", acl_list<true>, 2, kAclAdmin, kNoKeys, Group::Server, "6.0.0", "",
     "Returns each user as a line of an ACL file."},
    {"acl|load", acl_load, 2, kAclAdmin, kNoKeys, Group::Server, "6.0.0", "",
     "Replaces the users with those of the ACL file, or changes nothing."},
    {"acl|log", acl_log, -2, kAclAdmin, kNoKeys, Group::Server, "6.0.0", "[count | RESET]",
     "Returns the latest refused requests and logins, or forgets them."},
    {"acl|save", acl_save, 2, kAclAdmin, kNoKeys, Group::Server, "6.0.0", "",
     "Writes the users into the ACL file."},
    {"acl|setuser", acl_setuser, -3, kAclAdmin, kNoKeys, Group::Server, "6.0.0",
     "username [rule [rule ...]]", "Creates or changes a user, by all of the rules or none."},
    {"acl|users", acl_list<false>, 2, kAclAdmin, kNoKeys, Group::Server, "6.0.0", "",
     "Lists the users' names."},
    {"acl|whoami", acl_whoami, 2, kAclQuery, kNoKeys, Group::Server, "6.0.0", "",
     "Returns the name of this connection's user."},
    {"acl|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Server, "6.0.0", "",
     "Lists these subcommands."},
};

constexpr CommandSpec kAclCommands[] = {
    {"acl", nullptr, -2, kNoKeyspace, kNoKeys, Group::Server, "6.0.0", "",
     "Manages users and their permissions.", kAclSubcommands},
};

}  // namespace

CommandFamily acl_commands() { return kAclCommands; }

}  // namespace dewar::server
