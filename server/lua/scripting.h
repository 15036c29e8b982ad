// The server's one set of scripts and functions, whichever worker runs them.
#pragma once

#include "server/dispatch/server.h"
#include "server/lua/function_registry.h"
#include "server/lua/script_cache.h"

namespace dewar::server::lua {

struct Scripting final : Extension {
  static constexpr Slot kSlot = Slot::Scripting;

  explicit Scripting(Server& server);

  // For a kScript or kWholeStore command. It takes the lock that guards the members.
  static Scripting& locked(Context& c);

  // For a command that has_keys_only(). It runs the script in the worker's own interpreter, or has
  // the command run again with the whole store. `script` is from `scripts`, and may be null.
  void try_with_keys(Context& c, const ScriptCache::Script* script, std::size_t keys);

  RunWorkspace space;
  ScriptCache scripts;
  FunctionRegistry functions;

 private:
  // A worker's compiled copies of scripts, which are made as it first runs each.
  struct Local {
    explicit Local(std::string_view version) : scripts(version) {}

    RunWorkspace space;
    ScriptCache scripts;
  };
  std::vector<std::unique_ptr<Local>> locals_;
};

// The handler of SCRIPT KILL and FUNCTION KILL.
void kill_script(Context& c, Language language);

inline constexpr KeyPositions kScriptKeys = KeyPositions{
    0, 0, 0, [](Args args, KeyList& keys) {
      keys.add_counted(args, kFirstKeyArg - 1);
    }}.counted_at(kFirstKeyArg - 1);

}  // namespace dewar::server::lua
