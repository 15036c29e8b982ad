// CONFIG.
#include <algorithm>
#include <map>

#include "server/admin/admin.h"
#include "server/admin/pool_memory.h"
#include "server/config/foreign.h"
#include "server/config/table.h"
#include "server/dispatch/context.h"
#include "server/replication/replication.h"
#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

void config_get(Context& c) {
  const Settings& settings = c.settings();
  const Args patterns = c.args.subspan(2);
  std::map<std::string_view, std::string> found;
  const auto offer = [&](std::string_view name, const std::string& value) {
    const auto matches = [name](std::string_view pattern) {
      return glob_match(pattern, name, true);
    };
    if (!name.empty() && std::any_of(patterns.begin(), patterns.end(), matches))
      found[name] = value;
  };
  for (const config::Setting* setting : config::all_settings()) {
    for (const auto name : {setting->name, setting->alias})
      offer(name, setting->codec.format(settings));
  }
  for (const config::InertSetting& inert : config::inert_settings()) {
    for (const auto name : {inert.name, inert.alias}) offer(name, inert.get(settings));
  }
  c.reply.map(found.size());
  for (const auto& [name, value] : found) {
    c.reply.bulk(name);
    c.reply.bulk(value);
  }
}

// Returns the error reply, or nothing.
std::string assign_settings(Settings& settings, Args pairs) {
  std::vector<std::string_view> assigned;
  for (std::size_t i = 0; i < pairs.size(); i += 2) {
    const std::string_view given = pairs[i].substr(0, 128);
    const config::Setting* setting = config::find_setting(to_lower(given));
    const config::InertSetting* inert = config::find_inert_setting(to_lower(given));
    if (setting == nullptr && inert == nullptr) {
      return fmt::format("ERR Unknown option or number of arguments for CONFIG SET - '{}'", given);
    }
    try {
      const std::string_view name = setting != nullptr ? setting->name : inert->name;
      if (std::find(assigned.begin(), assigned.end(), name) != assigned.end()) {
        throw config::Error("duplicate parameter");
      }
      assigned.push_back(name);
      if (setting == nullptr) {
        inert->set(settings, pairs[i + 1]);
      } else if (setting->changes == config::Changes::AnyTime) {
        setting->codec.parse(settings, pairs[i + 1]);
      } else if (setting->changes != config::Changes::Reread ||
                 setting->codec.format(settings) != pairs[i + 1]) {
        throw config::Error("can't set immutable config");
      }
    } catch (const config::Error& error) {
      return fmt::format("ERR CONFIG SET failed (possibly related to argument '{}') - {}", given,
                         error.what());
    }
  }
  return {};
}

void set_default_password(Server& server, Client& caller, std::string_view password) {
  server.shared().users.change(caller, [password](acl::UserTable& users) {
    acl::User user = users.default_user();
    user.set_only_password(password);
    users.put(std::move(user));
  });
}

// Naming any TLS setting reads all the files again, even if it keeps its value. Returns the step
// that puts them in use, if there is one.
std::function<void()> load_certificates(Server& server, Args pairs, const Settings& settings,
                                        std::string& error) {
  for (std::size_t i = 0; i < pairs.size() && server.load_certificates; i += 2) {
    if (!to_lower(pairs[i]).starts_with("tls-")) continue;
    try {
      return server.load_certificates(settings);
    } catch (const std::runtime_error& cause) {
      error = fmt::format("ERR CONFIG SET failed (possibly related to argument '{}') - {}",
                          pairs[i], cause.what());
      break;
    }
  }
  return {};
}

// Returns the error reply, or nothing. The pool must have grown already.
std::string apply_settings(Server& server, Client& caller, Args pairs) {
  std::string error;
  auto& replication = server.extension<replication::Replication>();
  server.settings().update([&](Settings& settings) {
    const std::string old_password = settings.requirepass;
    const std::uint64_t old_maxmemory = settings.maxmemory;
    const std::uint64_t pool_size = settings.pool_size;
    error = assign_settings(settings, pairs);
    settings.pool_size = pool_size;
    if (!error.empty()) return false;
    const std::function<void()> use_certificates =
        load_certificates(server, pairs, settings, error);
    if (!error.empty()) return false;
    if (settings.requirepass != old_password)
      set_default_password(server, caller, settings.requirepass);
    server.store().set_limits(storage_limits(settings));
    if (use_certificates) use_certificates();
    replication.adopt_settings(settings);
    log::set_level(settings.loglevel);
    if (settings.maxmemory != old_maxmemory)
      best_effort([&] { warn_if_maxmemory_exceeds_pool(settings); });
    return true;
  });
  return error;
}

// The pool-size that the pairs ask for. Zero if they leave it alone, or are not valid.
std::uint64_t wanted_pool_size(Settings settings, Args pairs) {
  const std::uint64_t present = settings.pool_size;
  return assign_settings(settings, pairs).empty() && settings.pool_size != present
             ? settings.pool_size
             : 0;
}

void grow_pool_and_apply(Server& server, const std::shared_ptr<Waiter>& waiter) {
  const Args pairs = waiter->request.args().subspan(2);
  server.extension<Admin>().pool_grower().request(
      wanted_pool_size(*server.settings().get(), pairs), waiter,
      [&server, waiter, pairs] { return apply_settings(server, *waiter->client, pairs); });
}

void config_set(Context& c) {
  if (c.args.size() % 2 != 0) return c.syntax_error();
  const Args pairs = c.args.subspan(2);
  const std::shared_ptr<const Settings> settings = c.server().settings().get();
  if (const std::uint64_t size = wanted_pool_size(*settings, pairs); size != 0) {
    if (size < settings->pool_size || c.in_exec()) {
      return c.reply.error(
          fmt::format("ERR CONFIG SET failed (possibly related to argument 'pool-size') - {}",
                      c.in_exec() ? "the pool cannot grow inside MULTI"
                                  : "the pool cannot shrink: lower maxmemory instead"));
    }
    c.defer(grow_pool_and_apply);
    return c.reply.error("ERR unblocked before the pool had grown");  // only after CLIENT UNBLOCK
  }
  const std::string error = apply_settings(c.server(), c.client(), pairs);
  error.empty() ? c.reply.ok() : c.reply.error(error);
}

void config_resetstat(Context& c) {
  c.server().extension<Admin>().reset_stats();
  c.reply.ok();
}

void config_rewrite(Context& c) {
  if (c.settings().config_file.empty()) {
    return c.reply.error("ERR The server is running without a config file");
  }
  try {
    c.server().extension<Admin>().rewrite_config();
  } catch (const config::Error& error) {
    log::warning("CONFIG REWRITE failed: {}", error.what());
    return c.reply.error(fmt::format("ERR Rewriting config file: {}", error.what()));
  }
  c.reply.ok();
}

constexpr std::uint32_t kConfigFlags = kAdmin | kNoScript | kNoKeyspace;

constexpr CommandSpec kConfigSubcommands[] = {
    {"config|get", config_get, -3, kConfigFlags, kNoKeys, Group::Server, "2.0.0",
     "pattern [pattern ...]", "Returns the settings whose names match."},
    {"config|set", config_set, -4, kConfigFlags, kNoKeys, Group::Server, "2.0.0",
     "setting value [setting value ...]", "Changes settings, all of them or none."},
    {"config|resetstat", config_resetstat, 2, kConfigFlags, kNoKeys, Group::Server, "2.0.0", "",
     "Zeroes the counters that INFO shows."},
    {"config|rewrite", config_rewrite, 2, kConfigFlags, kNoKeys, Group::Server, "2.8.0", "",
     "Writes the settings in force into the configuration file."},
    {"config|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Server, "5.0.0", "",
     "Lists these subcommands."},
};

constexpr CommandSpec kConfigCommands[] = {
    {"config", nullptr, -2, kNoKeyspace, kNoKeys, Group::Server, "2.0.0", "",
     "Reads and changes settings.", kConfigSubcommands},
};

}  // namespace

CommandFamily config_commands() { return kConfigCommands; }

}  // namespace dewar::server
