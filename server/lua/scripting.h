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

  RunWorkspace space;
  ScriptCache scripts;
  FunctionRegistry functions;
};

// The handler of SCRIPT KILL and FUNCTION KILL.
void kill_script(Context& c, Language language);

inline constexpr KeyPositions kScriptKeys = KeyPositions{
    0, 0, 0, [](Args args, KeyList& keys) {
      keys.add_counted(args, kFirstKeyArg - 1);
    }}.counted_at(kFirstKeyArg - 1);

}  // namespace dewar::server::lua
