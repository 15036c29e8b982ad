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

std::vector<CachedScript> cached_scripts(Server& server) {
  std::vector<CachedScript> all;
  for (const bool loaded : {true, false}) {
    for (const auto& script : server.extension<lua::Scripting>().scripts.scripts(loaded))
      all.push_back({script.source, loaded});
  }
  return all;
}

void cache_scripts(Server& server, const std::vector<CachedScript>& scripts) {
  lua::ScriptCache& cache = server.extension<lua::Scripting>().scripts;
  cache.set_limit(server.settings().get()->lua_memory_limit);
  // A script that is left out answers NOSCRIPT, and its client then sends it again.
  proto::Buffer errors;
  proto::Writer reply(errors);
  for (const CachedScript& script : scripts) {
    static_cast<void>(error_from([&] { static_cast<void>(cache.add(reply, script.source, script.loaded)); }));
  }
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
