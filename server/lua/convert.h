// Replies as Lua values and Lua values as replies, by Redis's rules.
#pragma once

#include "proto/writer.h"
#include "server/lua/vm.h"

namespace dewar::server::lua {

// Pushes the first reply in `resp`, which a Writer wrote, and returns what follows it.
std::string_view push_reply(lua_State* state, std::string_view resp);

// Pushes {field = text}: an error if `field` is "err", and a status if it is "ok".
void push_tagged(lua_State* state, const char* field, std::string_view text);

// Writes the value on top of the stack, running no metamethod. `script_version` is what
// redis.setresp chose. Tables can share parts, so a small value can be a vast reply: one that
// passes the memory cap is replaced by an error.
void write_reply(Vm& vm, proto::Version script_version, proto::Writer& out);

}  // namespace dewar::server::lua
