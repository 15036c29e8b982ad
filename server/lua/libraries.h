// What scripts find in their globals, apart from the `redis` table.
//
// Stock Lua has no read-only tables. So a script never holds a shared table itself, only an empty
// proxy whose metatable passes reads on and refuses writes. The functions that go around
// metatables (rawset, rawget, next, pairs, table.insert, setmetatable) know about proxies.
#pragma once

#include "server/lua/vm.h"

namespace dewar::server::lua {

// Pushes a table of the globals that every script gets, with each library already frozen.
void push_standard_globals(lua_State* state);

// Replaces the table on top of the stack with its read-only proxy.
void freeze(lua_State* state);
// Makes reading a name that the table on top of the stack lacks an error.
void forbid_missing_names(lua_State* state);
// Pops a table. From now on it is what all code, compiled earlier or later, sees as its globals.
void expose_as_globals(lua_State* state);

// Each pushes a library's table.
void push_json_library(lua_State* state);
void push_msgpack_library(lua_State* state);
void push_struct_library(lua_State* state);

// These undo what a script did through math.randomseed and cjson's settings.
void reseed(Vm& vm);
void reset_json(Vm& vm);

}  // namespace dewar::server::lua
