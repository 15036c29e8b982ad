#include "server/lua/scripting.h"

#include "server/config/settings.h"
#include "server/lua/status.h"

namespace dewar::server {

lua::Scripting::Scripting(Server& server)
    : scripts(server.settings().get()->compat_version),
      functions(server.settings().get()->compat_version) {}

lua::Scripting& lua::Scripting::locked(Context& c) {
  c.txn().lock();
  auto& all = c.server().extension<Scripting>();
  all.scripts.set_limit(c.settings().lua_memory_limit);
  return all;
}

void lua::kill_script(Context& c, Language language) {
  const std::string_view error = c.server().extension<Scripting>().space.long_run.kill(language);
  error.empty() ? c.reply.ok() : c.reply.error(error);
}

void load_functions(Server& server) {
  server.extension<lua::Scripting>().functions.load_from(server.store());
}

ScriptStats script_stats(Server& server) {
  const lua::Scripting& all = server.extension<lua::Scripting>();
  return {.eval_vm_bytes = all.scripts.vm_bytes(),
          .cached_scripts = all.scripts.count(),
          .script_source_bytes = all.scripts.source_bytes(),
          .evicted_scripts = all.scripts.evictions(),
          .function_vm_bytes = all.functions.vm_bytes(),
          .libraries = all.functions.library_count(),
          .functions = all.functions.function_count(),
          .library_source_bytes = all.functions.source_bytes()};
}

}  // namespace dewar::server
