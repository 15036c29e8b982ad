// The standard libraries, without what reaches outside a script, and with guards on the functions
// that trust their arguments too far.
#include <sys/random.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "server/base/clock.h"
#include "server/lua/libraries.h"

extern "C" int luaopen_bit(lua_State* state);

namespace dewar::server::lua {
namespace {

// The matcher recurses in C once for each quantifier and capture.
constexpr std::ptrdiff_t kMaxPatternDepth = 2000;
constexpr std::size_t kMaxChunkBytes = std::size_t{512} << 20;

// Its address is the key under which a proxy's metatable holds the real table.
constexpr char kRealTableKey = 0;

void push_real_table_key(lua_State* state) {
  lua_pushlightuserdata(state, const_cast<char*>(&kRealTableKey));
}

// If the value at `index` is a proxy, pushes the table behind it.
bool push_real_table(lua_State* state, int index) {
  if (lua_getmetatable(state, index) == 0) return false;
  push_real_table_key(state);
  lua_rawget(state, -2);
  lua_remove(state, -2);
  if (lua_istable(state, -1)) return true;
  lua_pop(state, 1);
  return false;
}

// Pops a table, and puts it behind the proxy whose metatable is then on top.
void set_real_table(lua_State* state) {
  push_real_table_key(state);
  lua_pushvalue(state, -2);
  lua_rawset(state, -4);
  lua_setfield(state, -2, "__index");
}

int refuse_write(lua_State* state) {
  return luaL_error(state, "Attempt to modify a readonly table");
}

int refuse_missing_name(lua_State* state) {
  const char* name = lua_isstring(state, 2) != 0 ? lua_tostring(state, 2) : luaL_typename(state, 2);
  return luaL_error(state, "Script attempted to access nonexistent global variable '%s'", name);
}

// Guards keep the function that they guard as their upvalue, and run it in their own frame so that
// its errors name the script's line.
int call_guarded(lua_State* state) { return lua_tocfunction(state, lua_upvalueindex(1))(state); }

int guard_raw_write(lua_State* state) {
  return push_real_table(state, 1) ? refuse_write(state) : call_guarded(state);
}

int guard_raw_read(lua_State* state) {
  if (lua_gettop(state) >= 1 && push_real_table(state, 1)) lua_replace(state, 1);
  return call_guarded(state);
}

int sandbox_pairs(lua_State* state) {
  luaL_checktype(state, 1, LUA_TTABLE);
  lua_pushvalue(state, lua_upvalueindex(1));
  lua_pushvalue(state, 1);
  lua_pushnil(state);
  return 3;
}

int guard_pattern(lua_State* state) {
  const std::string_view pattern = lua_type(state, 2) == LUA_TSTRING ? to_view(state, 2) : "";
  const auto recurses = [](char c) {
    return std::string_view("?*+-()").find(c) != std::string_view::npos;
  };
  if (std::ssize(pattern) > kMaxPatternDepth &&
      std::count_if(pattern.begin(), pattern.end(), recurses) > kMaxPatternDepth) {
    return luaL_error(state, "pattern too complex");
  }
  return call_guarded(state);
}

int guard_find(lua_State* state) {
  const bool plain = lua_toboolean(state, 4) != 0;
  return plain ? call_guarded(state) : guard_pattern(state);
}

// Lua's own count of the results can overflow.
int guard_unpack(lua_State* state) {
  luaL_checktype(state, 1, LUA_TTABLE);
  const std::int64_t first = luaL_optint(state, 2, 1);
  const std::int64_t last = luaL_optint(state, 3, static_cast<int>(lua_objlen(state, 1)));
  if (last - first >= LUAI_MAXCSTACK) return luaL_error(state, "too many results to unpack");
  return call_guarded(state);
}

// LuaBitOp negates the width, which overflows for the lowest integer.
int guard_tohex(lua_State* state) {
  if (lua_isnumber(state, 2) != 0) {
    const double width = lua_tonumber(state, 2);
    lua_pushnumber(state, std::isnan(width) ? 0 : std::clamp(width, -8.0, 8.0));
    lua_replace(state, 2);
  }
  return call_guarded(state);
}

// Stopping or tuning the collector would outlast the script, so those requests do nothing.
int guard_collectgarbage(lua_State* state) {
  const std::string_view request = luaL_optstring(state, 1, "collect");
  if (request == "stop" || request == "setpause" || request == "setstepmul") {
    lua_pushinteger(state, 0);
    return 1;
  }
  const Vm::Uncapped uncapped(Vm::of(state));
  return call_guarded(state);
}

// As in Redis, an error from redis.call is caught as its text rather than as a table.
int sandbox_pcall(lua_State* state) {
  luaL_checkany(state, 1);
  const bool ok = lua_pcall(state, lua_gettop(state) - 1, LUA_MULTRET, 0) == 0;
  Vm::of(state).raise_if_aborted(state);
  if (!ok && lua_istable(state, 1)) {
    lua_remove(state, push_raw_field(state, 1, "err") == LUA_TSTRING ? 1 : 2);
  }
  luaL_checkstack(state, 1, "too many results");
  lua_pushboolean(state, static_cast<int>(ok));
  lua_insert(state, 1);
  return lua_gettop(state);
}

// The handler of an error that a hook raised runs with hooks off, where nothing could stop it.
int run_handler_unless_aborted(lua_State* state) {
  if (Vm::of(state).aborted()) return 1;
  lua_pushvalue(state, lua_upvalueindex(1));
  lua_insert(state, 1);
  lua_call(state, 1, 1);
  return 1;
}

int guard_xpcall(lua_State* state) {
  luaL_checkany(state, 2);
  lua_settop(state, 2);
  lua_pushcclosure(state, run_handler_unless_aborted, 1);
  return call_guarded(state);
}

int load_source(lua_State* state, std::string_view source, const char* name) {
  if (is_bytecode(source)) {
    push(state, kNoBytecode);
  } else if (source.size() > kMaxChunkBytes) {
    push(state, "chunk is too long");
  } else if (luaL_loadbuffer(state, source.data(), source.size(), name) == 0) {
    return 1;
  }
  lua_pushnil(state);
  lua_insert(state, -2);
  return 2;
}

int sandbox_loadstring(lua_State* state) {
  const std::string_view source = check_view(state, 1);
  return load_source(state, source, luaL_optstring(state, 2, source.data()));
}

// Gathers the text before parsing it: the parser is not safe against a collection in the reader.
int sandbox_load(lua_State* state) {
  luaL_checktype(state, 1, LUA_TFUNCTION);
  const char* name = luaL_optstring(state, 2, "=(load)");
  luaL_Buffer text;
  luaL_buffinit(state, &text);
  for (;;) {
    lua_pushvalue(state, 1);
    lua_call(state, 0, 1);
    if (lua_isnil(state, -1)) break;
    if (lua_isstring(state, -1) == 0) {
      return luaL_error(state, "reader function must return a string");
    }
    if (lua_objlen(state, -1) == 0) break;
    luaL_addvalue(&text);
  }
  lua_pop(state, 1);
  luaL_pushresult(&text);
  return load_source(state, to_view(state, -1), name);
}

// POSIX's lrand48, so that a seeded script draws the same numbers as in Redis.
double next_random_fraction(Vm& vm) {
  constexpr std::uint64_t kMax = INT32_MAX;
  vm.scratch.random = (vm.scratch.random * 0x5DEECE66DULL + 0xB) & ((1ULL << 48) - 1);
  return static_cast<double>((vm.scratch.random >> 17) % kMax) / static_cast<double>(kMax);
}

int sandbox_random(lua_State* state) {
  const double fraction = next_random_fraction(Vm::of(state));
  const int count = lua_gettop(state);
  if (count > 2) return luaL_error(state, "wrong number of arguments");
  if (count == 0) {
    lua_pushnumber(state, fraction);
    return 1;
  }
  const double low = count == 2 ? luaL_checkint(state, 1) : 1;
  const double high = luaL_checkint(state, count);
  luaL_argcheck(state, low <= high, count, "interval is empty");
  lua_pushnumber(state, std::floor(fraction * (high - low + 1)) + low);
  return 1;
}

int sandbox_randomseed(lua_State* state) {
  const auto seed = static_cast<std::uint32_t>(luaL_checkint(state, 1));
  Vm::Scratch& scratch = Vm::of(state).scratch;
  scratch.random = std::uint64_t{seed} << 16 | 0x330E;
  scratch.seeded = true;
  return 0;
}

// Lua's own os.clock would add the time of the server's other threads to the script's.
int sandbox_clock(lua_State* state) {
  lua_pushnumber(state, static_cast<double>(thread_cpu_micros()) / 1e6);
  return 1;
}

// Replaces functions of the table on top of the stack. Each gets the old one as its upvalue.
void replace_functions(lua_State* state, std::initializer_list<luaL_Reg> replacements) {
  for (const luaL_Reg& replacement : replacements) {
    lua_getfield(state, -1, replacement.name);
    lua_pushcclosure(state, replacement.func, 1);
    lua_setfield(state, -2, replacement.name);
  }
}

void push_library(lua_State* state, lua_CFunction open) {
  lua_pushcfunction(state, open);
  lua_call(state, 0, 1);
}

// Pushes what getmetatable() shows in place of a metatable whose __index is on top of the stack.
void push_metatable_view(lua_State* state) {
  lua_createtable(state, 0, 1);
  lua_pushvalue(state, -2);
  lua_setfield(state, -2, "__index");
  freeze(state);
}

void push_base_functions(lua_State* state) {
  push_library(state, luaopen_base);
  lua_newtable(state);
  for (const char* name :
       {"_VERSION", "assert", "collectgarbage", "coroutine", "error", "gcinfo", "getmetatable",
        "ipairs", "next", "rawequal", "rawget", "rawset", "select", "setmetatable", "tonumber",
        "tostring", "type", "unpack", "xpcall"}) {
    lua_getfield(state, -2, name);
    if (lua_istable(state, -1)) freeze(state);
    lua_setfield(state, -2, name);
  }
  lua_remove(state, -2);
  replace_functions(state, {{"collectgarbage", guard_collectgarbage},
                            {"load", sandbox_load},
                            {"loadstring", sandbox_loadstring},
                            {"next", guard_raw_read},
                            {"pcall", sandbox_pcall},
                            {"rawget", guard_raw_read},
                            {"rawset", guard_raw_write},
                            {"setmetatable", guard_raw_write},
                            {"unpack", guard_unpack},
                            {"xpcall", guard_xpcall}});
  lua_getfield(state, -1, "next");
  lua_pushcclosure(state, sandbox_pairs, 1);
  lua_setfield(state, -2, "pairs");
}

void push_frozen_string_library(lua_State* state) {
  push_library(state, luaopen_string);
  replace_functions(state, {{"find", guard_find},
                            {"gfind", guard_pattern},
                            {"gmatch", guard_pattern},
                            {"gsub", guard_pattern},
                            {"match", guard_pattern}});
  freeze(state);
  // All strings share one metatable.
  push_metatable_view(state);
  push(state, "");
  lua_getmetatable(state, -1);
  lua_pushvalue(state, -3);
  lua_setfield(state, -2, "__metatable");
  lua_pop(state, 3);
}

// Makes the thread's globals a proxy with nothing behind it yet.
void install_globals_proxy(lua_State* state) {
  lua_newtable(state);
  freeze(state);
  push_metatable_view(state);
  lua_getmetatable(state, -2);
  lua_insert(state, -2);
  lua_setfield(state, -2, "__metatable");
  lua_pop(state, 1);
  lua_replace(state, LUA_GLOBALSINDEX);
}

}  // namespace

void freeze(lua_State* state) {
  lua_newtable(state);
  lua_createtable(state, 0, 4);
  lua_pushvalue(state, -3);
  set_real_table(state);
  lua_pushcfunction(state, refuse_write);
  lua_setfield(state, -2, "__newindex");
  lua_pushboolean(state, 0);
  lua_setfield(state, -2, "__metatable");
  lua_setmetatable(state, -2);
  lua_remove(state, -2);
}

void forbid_missing_names(lua_State* state) {
  lua_createtable(state, 0, 1);
  lua_pushcfunction(state, refuse_missing_name);
  lua_setfield(state, -2, "__index");
  lua_setmetatable(state, -2);
}

void expose_as_globals(lua_State* state) {
  lua_getmetatable(state, LUA_GLOBALSINDEX);
  lua_insert(state, -2);
  set_real_table(state);
  lua_pop(state, 1);
}

void push_standard_globals(lua_State* state) {
  const auto add_frozen = [state](const char* name) {
    freeze(state);
    lua_setfield(state, -2, name);
  };
  push_base_functions(state);
  push_frozen_string_library(state);
  lua_setfield(state, -2, "string");
  push_library(state, luaopen_table);
  replace_functions(state, {{"foreach", guard_raw_read}, {"insert", guard_raw_write}});
  add_frozen("table");
  push_library(state, luaopen_math);
  replace_functions(state, {{"random", sandbox_random}, {"randomseed", sandbox_randomseed}});
  add_frozen("math");
  lua_createtable(state, 0, 1);
  lua_pushcfunction(state, sandbox_clock);
  lua_setfield(state, -2, "clock");
  add_frozen("os");
  push_library(state, luaopen_bit);
  replace_functions(state, {{"tohex", guard_tohex}});
  add_frozen("bit");
  push_json_library(state);
  add_frozen("cjson");
  push_msgpack_library(state);
  add_frozen("cmsgpack");
  push_struct_library(state);
  add_frozen("struct");

  install_globals_proxy(state);
  lua_pushvalue(state, LUA_GLOBALSINDEX);
  lua_setfield(state, -2, "_G");
  forbid_missing_names(state);
}

void reseed(Vm& vm) {
  // Should the kernel refuse, the sequence carries on from where it is.
  if (getrandom(&vm.scratch.random, sizeof vm.scratch.random, 0) < 0) ++vm.scratch.random;
  vm.scratch.seeded = false;
}

}  // namespace dewar::server::lua
