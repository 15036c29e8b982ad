// CLIENT's subcommands for client-side caching. Their rows are in client_commands.cpp.
#include "server/commands/connections/connection_commands.h"
#include "server/dispatch/context.h"

namespace dewar::server {
namespace {

// A write that matches a prefix is compared with all of them, so their number is limited.
constexpr std::size_t kMaxTrackedPrefixes = 1024;

struct TrackingOptions {
  Modes flags = 0;
  ClientId redirect = 0;
  std::vector<std::string_view> prefixes;

  [[nodiscard]] bool has(Mode flag) const { return (flags & flag) != 0; }
};

Modes tracking_flag_named(std::string_view word) {
  if (equals_ignoring_case(word, "bcast")) return kBroadcast;
  if (equals_ignoring_case(word, "optin")) return kOptIn;
  if (equals_ignoring_case(word, "optout")) return kOptOut;
  return equals_ignoring_case(word, "noloop") ? Modes{kNoLoop} : 0;
}

std::optional<TrackingOptions> parse_tracking_options(Context& c) {
  const auto refused = [&c](std::string_view error) {
    c.reply.error(error);
    return std::nullopt;
  };
  TrackingOptions options;
  for (std::size_t i = 3; i < c.args.size(); ++i) {
    const bool has_value = i + 1 < c.args.size();
    if (const Modes flag = tracking_flag_named(c.args[i]); flag != 0) {
      options.flags |= flag;
    } else if (has_value && c.is(i, "prefix")) {
      options.prefixes.push_back(c.args[++i]);
    } else if (has_value && c.is(i, "redirect")) {
      if (options.redirect != 0) {
        return refused("ERR A client can only redirect to a single other client");
      }
      const auto id = c.integer(++i);
      if (!id) return std::nullopt;
      if (!c.shared().clients.find(*id)) {
        return refused("ERR The client ID you want redirect to does not exist");
      }
      options.redirect = *id;
    } else {
      return refused(errors::kSyntax);
    }
  }
  return options;
}

std::string_view mode_conflict(const Client& client, const TrackingOptions& options) {
  const bool opts = options.has(kOptIn) || options.has(kOptOut);
  if (!options.has(kBroadcast) && !options.prefixes.empty()) {
    return "ERR PREFIX option requires BCAST mode to be enabled";
  }
  if (client.has(kTracking) && client.has(kBroadcast) != options.has(kBroadcast)) {
    return "ERR You can't switch BCAST mode on/off before disabling tracking for this client, and "
           "then re-enabling it with a different mode.";
  }
  if (options.has(kBroadcast) && opts) return "ERR OPTIN and OPTOUT are not compatible with BCAST";
  if (options.has(kOptIn) && options.has(kOptOut)) return "ERR You can't use both OPTIN and OPTOUT";
  if ((options.has(kOptIn) && client.has(kOptOut)) ||
      (options.has(kOptOut) && client.has(kOptIn))) {
    return "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and "
           "then re-enabling it with a different mode.";
  }
  return {};
}

std::string prefix_conflict(const Client& client, Args prefixes) {
  if (client.prefixes.size() + prefixes.size() > kMaxTrackedPrefixes) {
    return fmt::format("ERR A client can track at most {} prefixes", kMaxTrackedPrefixes);
  }
  const auto overlap = [](std::string_view a, std::string_view b) {
    return a.starts_with(b) || b.starts_with(a);
  };
  const auto describe = [](std::string_view prefix, std::string_view kind, std::string_view other) {
    return fmt::format(
        "ERR Prefix '{}' overlaps with {} prefix '{}'. Prefixes for a single client must not "
        "overlap.",
        prefix, kind, other);
  };
  for (std::size_t i = 0; i < prefixes.size(); ++i) {
    for (const std::string& other : client.prefixes) {
      if (overlap(prefixes[i], other)) return describe(prefixes[i], "an existing", other);
    }
    for (const std::string_view other : prefixes.subspan(i + 1)) {
      if (overlap(prefixes[i], other)) return describe(prefixes[i], "another provided", other);
    }
  }
  return {};
}

}  // namespace

void client_tracking(Context& c) {
  const auto options = parse_tracking_options(c);
  if (!options) return;
  Client& client = c.client();
  Tracking& tracking = c.shared().tracking;
  if (c.is(2, "off")) {
    tracking.disable(client);
    return c.reply.ok();
  }
  if (!c.is(2, "on")) return c.syntax_error();
  std::string error(mode_conflict(client, *options));
  if (error.empty()) error = prefix_conflict(client, options->prefixes);
  if (!error.empty()) return c.reply.error(error);
  tracking.enable(client, options->flags, options->redirect, options->prefixes);
  c.reply.ok();
}

void client_caching(Context& c) {
  Client& client = c.client();
  if (!client.has(kTracking)) {
    return c.reply.error(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or "
        "OPTOUT mode enabled");
  }
  const bool yes = c.is(2, "yes");
  if (!yes && !c.is(2, "no")) return c.syntax_error();
  if (!client.has(yes ? kOptIn : kOptOut)) {
    return c.reply.error(
        fmt::format("ERR CLIENT CACHING {} is only valid when tracking is enabled in {} mode.",
                    yes ? "YES" : "NO", yes ? "OPTIN" : "OPTOUT"));
  }
  client.set_modes(kCaching, true);
  c.reply.ok();
}

void client_getredir(Context& c) {
  c.reply.integer(c.client().has(kTracking) ? c.client().redirect.get() : -1);
}

void client_trackinginfo(Context& c) {
  const Client& client = c.client();
  const std::pair<bool, std::string_view> flags[] = {
      {true, client.has(kTracking) ? "on" : "off"},
      {client.has(kBroadcast), "bcast"},
      {client.has(kOptIn), "optin"},
      {client.has(kOptIn) && client.has(kCaching), "caching-yes"},
      {client.has(kOptOut), "optout"},
      {client.has(kOptOut) && client.has(kCaching), "caching-no"},
      {client.has(kNoLoop), "noloop"},
      {client.redirect_broken, "broken_redirect"},
  };
  c.reply.map(3);
  c.reply.bulk("flags");
  const auto start = c.reply.mark();
  std::size_t count = 0;
  for (const auto& [set, name] : flags) {
    if (!set) continue;
    c.reply.bulk(name);
    ++count;
  }
  c.reply.set_at(start, count);
  c.reply.bulk("redirect");
  client_getredir(c);
  c.reply.bulk("prefixes");
  c.reply.array(client.prefixes.size());
  for (const std::string& prefix : client.prefixes) c.reply.bulk(prefix);
}

}  // namespace dewar::server
