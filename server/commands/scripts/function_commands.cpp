// FCALL and FUNCTION.
#include <bit>

#include "server/config/settings.h"
#include "server/lua/scripting.h"
#include "server/rdb/payload.h"

namespace dewar::server {
namespace {

using lua::Scripting;
using Merge = lua::FunctionRegistry::Merge;

constexpr std::string_view kEngineName = "LUA";

bool function_only_reads(Server& server, Args args) {
  return server.extension<Scripting>().functions.only_reads(args[1]);
}

void fcall(Context& c) {
  Scripting& all = Scripting::locked(c);
  const lua::Function* function = all.functions.find(c, c.args[1]);
  if (function == nullptr) return c.reply.error("ERR Function not found");
  if (const auto keys = lua::read_key_count(c, "ERR Bad number of keys provided")) {
    all.functions.run(c, all.space, *function, *keys);
  }
}

void function_load(Context& c) {
  Merge merge = Merge::Append;
  for (std::size_t i = 2; i + 1 < c.args.size(); ++i) {
    if (!c.is(i, "replace")) {
      return c.reply.error(fmt::format("ERR Unknown option given: {:.128}", c.args[i]));
    }
    merge = Merge::Replace;
  }
  if (Scripting::locked(c).functions.add(c, c.args.last(1), merge)) {
    c.reply.bulk(lua::parse_library_header(c.args.back()).name);
  }
}

void function_delete(Context& c) {
  const bool removed = Scripting::locked(c).functions.remove(c, c.args[2]);
  removed ? c.reply.ok() : c.reply.error("ERR Library not found");
}

void function_flush(Context& c) {
  if (c.args.size() > 3) return c.subcommand_error();
  if (c.args.size() == 3 && !c.is(2, "sync") && !c.is(2, "async")) {
    return c.reply.error("ERR FUNCTION FLUSH only supports SYNC|ASYNC option");
  }
  Scripting::locked(c).functions.flush(c);
  c.reply.ok();
}

void describe_function(proto::Writer& out, const lua::Function& function) {
  out.map(3);
  out.bulk("name");
  out.bulk(function.name);
  out.bulk("description");
  function.description ? out.bulk(*function.description) : out.null();
  out.bulk("flags");
  out.set(std::popcount(function.flags));
  for (const std::string_view flag : lua::kScriptFlagNames) {
    if ((function.flags & lua::script_flag_named(flag)) != 0) out.simple(flag);
  }
}

void describe_library(proto::Writer& out, const lua::Library& library, bool with_code) {
  out.map(with_code ? 4 : 3);
  out.bulk("library_name");
  out.bulk(library.name);
  out.bulk("engine");
  out.bulk(kEngineName);
  out.bulk("functions");
  out.array(library.functions.size());
  for (const lua::Function& function : library.functions) describe_function(out, function);
  if (!with_code) return;
  out.bulk("library_code");
  out.bulk(library.source);
}

void function_list(Context& c) {
  bool with_code = false;
  std::optional<std::string_view> pattern;
  for (std::size_t i = 2; i < c.args.size(); ++i) {
    if (!with_code && c.is(i, "withcode")) {
      with_code = true;
    } else if (!pattern && c.is(i, "libraryname")) {
      if (++i == c.args.size()) return c.reply.error("ERR library name argument was not given");
      pattern = c.args[i];
    } else {
      return c.reply.error(fmt::format("ERR Unknown argument {:.128}", c.args[i]));
    }
  }
  const auto start = c.reply.mark();
  std::size_t count = 0;
  for (const auto& [name, library] : Scripting::locked(c).functions.libraries(c)) {
    if (pattern && !glob_match(*pattern, name, true)) continue;
    describe_library(c.reply, *library, with_code);
    ++count;
  }
  c.reply.array_at(start, count);
}

void function_dump(Context& c) {
  std::vector<std::string_view> sources;
  for (const auto& [name, library] : Scripting::locked(c).functions.libraries(c)) {
    sources.push_back(library->source);
  }
  c.reply.bulk(rdb::Encoder::libraries(sources));
}

struct LibrarySink final : rdb::Sink {
  void begin(rdb::Kind /*kind*/) override {}
  // Decoding stops at the first entry that does not start like a library.
  bool add(const Entry& entry) override {
    return sources.emplace_back(entry.text).starts_with("#!");
  }

  std::vector<std::string> sources;
};

void function_restore(Context& c) {
  if (c.args.size() > 4) return c.subcommand_error();
  Merge merge = Merge::Append;
  if (c.args.size() == 4 && !c.is(3, "append")) {
    if (!c.is(3, "replace") && !c.is(3, "flush")) {
      return c.reply.error(
          "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.");
    }
    merge = c.is(3, "flush") ? Merge::Flush : Merge::Replace;
  }
  LibrarySink sink;
  switch (rdb::decode_libraries(c.args[2], c.settings().lua_memory_limit, sink)) {
    case rdb::Outcome::Ok: break;
    case rdb::Outcome::BadChecksum:
      return c.reply.error("ERR DUMP payload version or checksum are wrong");
    case rdb::Outcome::UnknownType: return c.reply.error("ERR given type is not a function");
    case rdb::Outcome::TooLarge:
      return c.reply.error("ERR the libraries' source would be larger than lua-memory-limit");
    default: return c.reply.error("ERR can not read data type");
  }
  const std::vector<std::string_view> views(sink.sources.begin(), sink.sources.end());
  if (!Scripting::locked(c).functions.add(c, views, merge)) return;
  // A replica may refuse the version of the payload that was given.
  c.replicate_instead({"FUNCTION", "RESTORE", rdb::Encoder::libraries(views),
                       c.args.size() == 4 ? c.args[3] : "APPEND"});
  c.reply.ok();
}

void describe_running(proto::Writer& out, const lua::LongRun::Description& running) {
  out.map(3);
  out.bulk("name");
  out.bulk(running.name);
  out.bulk("command");
  out.array(running.request.size());
  for (const std::string& word : running.request) out.bulk(word);
  out.bulk("duration_ms");
  out.integer(running.milliseconds);
}

void function_stats(Context& c) {
  auto& all = c.server().extension<Scripting>();
  const auto running = all.space.long_run.describe();
  if (running && running->language == lua::Language::Eval) {
    return c.reply.error(lua::busy_error(running->language));
  }
  c.reply.map(2);
  c.reply.bulk("running_script");
  running ? describe_running(c.reply, *running) : c.reply.null();
  c.reply.bulk("engines");
  c.reply.map(1);
  c.reply.bulk(kEngineName);
  c.reply.map(2);
  c.reply.bulk("libraries_count");
  c.reply.integer(static_cast<std::int64_t>(all.functions.library_count()));
  c.reply.bulk("functions_count");
  c.reply.integer(static_cast<std::int64_t>(all.functions.function_count()));
}

void function_kill(Context& c) { lua::kill_script(c, lua::Language::Function); }

constexpr std::uint32_t kUsesLibraries = kWholeStore | kNoScript;
constexpr std::uint32_t kWhileBusy = kNoKeyspace | kNoScript | kAllowBusy;

constexpr CommandSpec kFunctionSubcommands[] = {
    {"function|delete", function_delete, 3, kUsesLibraries | kWrite, kNoKeys, Group::Scripting,
     "7.0.0", "library-name", "Removes a library."},
    {"function|dump", function_dump, 2, kUsesLibraries, kNoKeys, Group::Scripting, "7.0.0", "",
     "Returns every library as one payload for FUNCTION RESTORE."},
    {"function|flush", function_flush, -2, kUsesLibraries | kWrite, kNoKeys, Group::Scripting,
     "7.0.0", "[ASYNC | SYNC]", "Removes every library."},
    {"function|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Scripting, "7.0.0", "",
     "Lists the subcommands."},
    {"function|kill", function_kill, 2, kWhileBusy, kNoKeys, Group::Scripting, "7.0.0", "",
     "Ends a long-running function that has not written."},
    {"function|list", function_list, -2, kUsesLibraries, kNoKeys, Group::Scripting, "7.0.0",
     "[LIBRARYNAME pattern] [WITHCODE]", "Describes the libraries and their functions."},
    {"function|load", function_load, -3, kUsesLibraries | kWrite | kDenyOom, kNoKeys,
     Group::Scripting, "7.0.0", "[REPLACE] function-code", "Adds a library, kept in the pool."},
    {"function|restore", function_restore, -3, kUsesLibraries | kWrite | kDenyOom, kNoKeys,
     Group::Scripting, "7.0.0", "serialized-value [FLUSH | APPEND | REPLACE]",
     "Adds all the libraries in a payload, or none."},
    {"function|stats", function_stats, 2, kWhileBusy, kNoKeys, Group::Scripting, "7.0.0", "",
     "Shows the running function, and counts the libraries."},
};

constexpr CommandSpec kFunctionCommands[] = {
    {"fcall",
     fcall,
     -3,
     kScript | kNoScript | kMayWrite,
     lua::kScriptKeys,
     Group::Scripting,
     "7.0.0",
     "function numkeys [key [key ...]] [arg [arg ...]]",
     "Runs a function as one transaction.",
     {},
     nullptr,
     function_only_reads},
    {"fcall_ro", fcall, -3, kScript | kNoScript | kReadOnly, lua::kScriptKeys, Group::Scripting,
     "7.0.0", "function numkeys [key [key ...]] [arg [arg ...]]",
     "Runs a function that has the no-writes flag."},
    {"function", nullptr, -2, 0, kNoKeys, Group::Scripting, "7.0.0", "",
     "Manages libraries of Lua functions.", kFunctionSubcommands},
};

}  // namespace

CommandFamily function_commands() { return kFunctionCommands; }

}  // namespace dewar::server
