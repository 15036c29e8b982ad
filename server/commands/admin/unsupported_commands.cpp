// Redis's commands that Dewar lacks. Each answers that it is unsupported, because "unknown command"
// would suggest a typo.
#include <fmt/core.h>

#include "server/dispatch/context.h"

namespace dewar::server {
namespace {

void refuse_unsupported(Context& c) {
  // Clients match this text before they fall back to a single node.
  if (c.command.group == Group::Cluster) {
    return c.reply.error("ERR This instance has cluster support disabled");
  }
  // Libraries ask this to learn what they may use.
  if (c.command.name == "module" && c.args.size() == 2 && c.is(1, "list")) return c.reply.array(0);
  c.reply.error(fmt::format("ERR {} is not supported: Dewar has no {}", to_upper(c.command.name),
                            c.command.summary));
}

struct MissingFeature {
  std::string_view what;  // becomes each command's summary
  Group group;
  std::string_view commands;
};

constexpr MissingFeature kMissingFeatures[] = {
    {"idempotent producers", Group::Stream, "xcfgset xidmprecord"},
    {"pending entries without a consumer", Group::Stream, "xnack"},
    {"append-only file", Group::Server, "bgrewriteaof waitaof"},
    {"transfers between servers", Group::Generic, "migrate"},
    {"modules", Group::Server, "module"},
    {"debugging commands", Group::Server, "debug pfdebug pfselftest"},
    {"computer art", Group::Server, "lolwut"},
    {"cluster mode", Group::Cluster, "asking cluster restore-asking"},
};

}  // namespace

CommandFamily unsupported_commands() {
  static const std::vector<CommandSpec> commands = [] {
    std::vector<CommandSpec> specs;
    for (const MissingFeature& feature : kMissingFeatures) {
      for (std::string_view rest = feature.commands; !rest.empty();) {
        const std::string_view name = rest.substr(0, rest.find(' '));
        specs.push_back({name, refuse_unsupported, -1, kUnsupported | kNoKeyspace, kNoKeys,
                         feature.group, "", "", feature.what});
        rest.remove_prefix(std::min(name.size() + 1, rest.size()));
      }
    }
    return specs;
  }();
  return commands;
}

}  // namespace dewar::server
