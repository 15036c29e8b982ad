// What the rest of the server needs of scripting, without Lua's headers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace dewar::storage {
class Session;
class Txn;
}  // namespace dewar::storage

namespace dewar::server {

class Server;

// Compiles the function libraries that the pool holds. Call it before serving.
void load_functions(Server& server);

// The source of each library in the pool. The transaction must have the whole store.
[[nodiscard]] std::vector<std::string> library_sources(storage::Session& session,
                                                       storage::Txn& txn);

struct CachedScript {
  std::string source;
  bool loaded = false;  // by SCRIPT LOAD
};

// These carry the script cache through an upgrade in place. Call them while no worker runs.
[[nodiscard]] std::vector<CachedScript> cached_scripts(Server& server);
void cache_scripts(Server& server, const std::vector<CachedScript>& scripts);

struct ScriptStats {
  std::uint64_t eval_vm_bytes = 0;
  std::uint64_t cached_scripts = 0;
  std::uint64_t script_source_bytes = 0;
  std::uint64_t evicted_scripts = 0;
  std::uint64_t function_vm_bytes = 0;
  std::uint64_t libraries = 0;
  std::uint64_t functions = 0;
  std::uint64_t library_source_bytes = 0;
};

// Safe from any thread.
[[nodiscard]] ScriptStats script_stats(Server& server);

}  // namespace dewar::server
