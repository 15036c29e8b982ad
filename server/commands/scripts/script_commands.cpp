// EVAL, EVALSHA and SCRIPT.
#include "server/lua/scripting.h"

namespace dewar::server {
namespace {

using lua::Scripting;

constexpr std::string_view kNoSuchScript = "NOSCRIPT No matching script. Please use EVAL.";

void eval(Context& c) {
  const auto keys = lua::read_key_count(c);
  if (!keys) return;
  Scripting& all = Scripting::locked(c);
  if (c.has_keys_only()) return all.try_with_keys(c, all.scripts.peek_source(c.args[1]), *keys);
  if (const auto* script = all.scripts.add(c.reply, c.args[1], false)) {
    all.scripts.run(c, all.space, *script, *keys);
  }
}

void evalsha(Context& c) {
  if (c.args[1].size() != lua::Sha1Hex{}.view().size()) return c.reply.error(kNoSuchScript);
  const auto keys = lua::read_key_count(c);
  if (!keys) return;
  Scripting& all = Scripting::locked(c);
  const auto* script =
      c.has_keys_only() ? all.scripts.peek(c.args[1]) : all.scripts.find(c.args[1]);
  if (script == nullptr) return c.reply.error(kNoSuchScript);
  if (c.has_keys_only()) return all.try_with_keys(c, script, *keys);
  all.scripts.run(c, all.space, *script, *keys);
}

bool source_only_reads(Server& /*server*/, Args args) {
  return (lua::parse_script_header(args[1]).flags.value_or(0) & lua::kNoWrites) != 0;
}

bool cached_script_only_reads(Server& server, Args args) {
  return (server.extension<Scripting>().scripts.flags_of(args[1]) & lua::kNoWrites) != 0;
}

void script_load(Context& c) {
  if (const auto* script = Scripting::locked(c).scripts.add(c.reply, c.args[2], true)) {
    c.reply.bulk(script->sha.view());
  }
}

void script_exists(Context& c) {
  const lua::ScriptCache& scripts = c.server().extension<Scripting>().scripts;
  c.reply.array(c.args.size() - 2);
  for (const std::string_view sha : c.args.subspan(2)) {
    c.reply.integer(scripts.contains(sha) ? 1 : 0);
  }
}

void script_flush(Context& c) {
  if (c.args.size() > 3 || (c.args.size() == 3 && !c.is(2, "sync") && !c.is(2, "async"))) {
    return c.reply.error("ERR SCRIPT FLUSH only support SYNC|ASYNC option");
  }
  Scripting::locked(c).scripts.flush();
  c.reply.ok();
}

void script_kill(Context& c) { lua::kill_script(c, lua::Language::Eval); }

void script_debug(Context& c) {
  if (c.is(2, "no")) return c.reply.ok();
  c.reply.error(c.is(2, "yes") || c.is(2, "sync") ? "ERR Dewar has no Lua debugger"
                                                  : "ERR Use SCRIPT DEBUG YES/SYNC/NO");
}

constexpr CommandSpec kScriptSubcommands[] = {
    {"script|debug", script_debug, 3, kNoKeyspace | kNoScript, kNoKeys, Group::Scripting, "3.2.0",
     "YES | SYNC | NO", "Accepts only NO: there is no Lua debugger."},
    {"script|exists", script_exists, -3, kNoKeyspace | kNoScript, kNoKeys, Group::Scripting,
     "2.6.0", "sha1 [sha1 ...]", "Says which scripts are in the cache."},
    {"script|flush", script_flush, -2, kWholeStore | kNoScript, kNoKeys, Group::Scripting, "2.6.0",
     "[ASYNC | SYNC]", "Empties the script cache."},
    {"script|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Scripting, "5.0.0", "",
     "Lists the subcommands."},
    {"script|kill", script_kill, 2, kNoKeyspace | kNoScript | kAllowBusy, kNoKeys, Group::Scripting,
     "2.6.0", "", "Ends a long-running script that has not written."},
    {"script|load", script_load, 3, kWholeStore | kNoScript, kNoKeys, Group::Scripting, "2.6.0",
     "script", "Compiles a script into the cache and returns its SHA1."},
};

constexpr std::uint32_t kEvalFlags = kScript | kNoScript | kTriesKeysFirst;

constexpr CommandSpec kScriptCommands[] = {
    {"eval",
     eval,
     -3,
     kEvalFlags | kMayWrite,
     lua::kScriptKeys,
     Group::Scripting,
     "2.6.0",
     "script numkeys [key [key ...]] [arg [arg ...]]",
     "Runs a Lua script as one transaction.",
     {},
     nullptr,
     source_only_reads},
    {"eval_ro", eval, -3, kEvalFlags | kReadOnly, lua::kScriptKeys, Group::Scripting, "7.0.0",
     "script numkeys [key [key ...]] [arg [arg ...]]", "Runs a Lua script that may not write."},
    {"evalsha",
     evalsha,
     -3,
     kEvalFlags | kMayWrite,
     lua::kScriptKeys,
     Group::Scripting,
     "2.6.0",
     "sha1 numkeys [key [key ...]] [arg [arg ...]]",
     "Runs a cached script as one transaction.",
     {},
     nullptr,
     cached_script_only_reads},
    {"evalsha_ro", evalsha, -3, kEvalFlags | kReadOnly, lua::kScriptKeys, Group::Scripting, "7.0.0",
     "sha1 numkeys [key [key ...]] [arg [arg ...]]", "Runs a cached script that may not write."},
    {"script", nullptr, -2, 0, kNoKeys, Group::Scripting, "2.6.0", "", "Manages Lua scripts.",
     kScriptSubcommands},
};

}  // namespace

CommandFamily script_commands() { return kScriptCommands; }

}  // namespace dewar::server
