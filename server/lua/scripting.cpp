#include "server/lua/scripting.h"

#include "server/config/settings.h"
#include "server/lua/status.h"

namespace dewar::server {

lua::Scripting::Scripting(Server& server)
    : scripts(server.settings().get()->compat_version),
      functions(server.settings().get()->compat_version),
      locals_(server.shared().workers.size()) {}

void lua::Scripting::try_with_keys(Context& c, const ScriptCache::Script* script,
                                   std::size_t keys) {
  constexpr std::size_t kLocalBytes = std::size_t{8} << 20;
  constexpr std::uint8_t kRunsAlone = 100;
  const auto go_alone = [&c] { static_cast<void>(c.retries_as(Try::Usual)); };
  if (script == nullptr || scripts.limit() != c.settings().lua_memory_limit) return go_alone();
  const std::atomic_ref runs_alone(script->runs_alone);
  if (const std::uint8_t left = runs_alone.load(std::memory_order_relaxed); left != 0) {
    runs_alone.store(left - 1, std::memory_order_relaxed);
    return go_alone();
  }
  std::unique_ptr<Local>& local = locals_[c.worker()];
  if (!local) local = std::make_unique<Local>(c.settings().compat_version);
  local->scripts.set_limit(std::min(kLocalBytes, scripts.limit()));
  const ScriptCache::Script* copy = local->scripts.find(script->sha.view());
  if (copy == nullptr) copy = local->scripts.add(c.reply, script->source, true);
  if (copy != nullptr) local->scripts.run(c, local->space, *copy, keys);
  if (copy == nullptr || local->scripts.reached_limit()) go_alone();
  if (c.execution().retry) runs_alone.store(kRunsAlone, std::memory_order_relaxed);
}

lua::Scripting& lua::Scripting::locked(Context& c) {
  c.txn().lock();
  auto& all = c.server().extension<Scripting>();
  if (!c.has_keys_only()) all.scripts.set_limit(c.settings().lua_memory_limit);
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
    static_cast<void>(
        error_from([&] { static_cast<void>(cache.add(reply, script.source, script.loaded)); }));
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
