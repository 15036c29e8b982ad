// Lua CJSON behind guards. It builds its text in buffers of its own, which the memory cap cannot
// see, whose sizes are ints, and whose failure ends the process. So the guards size the work first,
// and make sure that the system has that much memory to give.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "server/lua/libraries.h"

extern "C" int luaopen_cjson(lua_State* state);

namespace dewar::server::lua {
namespace {

// It reserves six bytes for each byte of a string, and then doubles its buffer.
constexpr std::size_t kMaxJsonBytes = std::size_t{128} << 20;
constexpr std::size_t kLongestScalar = 24;
constexpr std::size_t kBytesPerDecodedValue = 96;
constexpr int kMaxJsonDepth = 1000;
constexpr std::size_t kSmallestJsonBuffer = 4096;
constexpr const char* kJsonSettingsKey = "cjson settings";
constexpr const char* kJsonDefaultsKey = "cjson defaults";

// A guard runs CJSON's function in its own frame, so its first upvalue must be that function's.
constexpr int kFunctionUpvalue = lua_upvalueindex(2);
constexpr int kSettingsUpvalue = lua_upvalueindex(3);  // the unguarded module

int call_cjson(lua_State* state) { return lua_tocfunction(state, kFunctionUpvalue)(state); }

// Aborts the script unless CJSON could allocate this much now.
void require_system_memory(lua_State* state, std::size_t bytes) {
  void* volatile probe = std::malloc(bytes + kSmallestJsonBuffer);
  const bool available = probe != nullptr;
  std::free(probe);
  if (available) return;
  Vm::of(state).abort_for_lack_of_memory();
  Vm::of(state).raise_if_aborted(state);
}

// Adds up a bound on the length of a value's JSON, and fails once that is too long.
class JsonSizer {
 public:
  explicit JsonSizer(lua_State* state) : state_(state), vm_(Vm::of(state)) {}

  void add_top_value(int depth) {
    switch (lua_type(state_, -1)) {
      case LUA_TSTRING: add_string(to_view(state_, -1)); break;
      case LUA_TTABLE: add_top_table(depth + 1); break;
      default: add(kLongestScalar);
    }
  }

  // CJSON's buffer can grow to twice the text and the room that it reserves for one string. While
  // it is being moved, the old half is there too.
  [[nodiscard]] std::size_t buffer_bytes() const { return 3 * (bytes_ + 6 * longest_string_); }

 private:
  void add(std::size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > kMaxJsonBytes) luaL_error(state_, "Cannot serialise, JSON text over 128 MiB");
    vm_.require_room(state_, bytes_);
  }

  void add_string(std::string_view text) {
    const auto escaped = [](unsigned char c) {
      return c < ' ' || c == '"' || c == '\\' || c == '/' || c == 0x7f;
    };
    longest_string_ = std::max(longest_string_, text.size());
    add(text.size() + 3 + 5 * std::count_if(text.begin(), text.end(), escaped));
  }

  void add_top_table(int depth) {
    if (depth > kMaxJsonDepth || lua_checkstack(state_, 8) == 0) {
      luaL_error(state_, "Cannot serialise, excessive nesting (%d)", depth);
    }
    add(3);
    double items = 0;
    double last_index = 0;
    bool array = true;
    for (lua_pushnil(state_); lua_next(state_, -2) != 0; lua_pop(state_, 1), ++items) {
      const double index = lua_type(state_, -2) == LUA_TNUMBER ? lua_tonumber(state_, -2) : 0;
      array = array && index >= 1 && index == std::floor(index);
      last_index = std::max(last_index, index);
      if (lua_type(state_, -2) == LUA_TSTRING) {
        add_string(to_view(state_, -2));
      } else if (index != items + 1) {
        add(kLongestScalar);
      }
      add_top_value(depth);
    }
    if (array && last_index > items && fills_gaps(items, last_index)) {
      add(sizeof "null" * static_cast<std::size_t>(std::min<double>(last_index, kMaxJsonBytes)));
    }
  }

  // Whether the settings have an array this sparse written out with nulls.
  bool fills_gaps(double items, double last_index) {
    lua_getfield(state_, kSettingsUpvalue, "encode_sparse_array");
    lua_call(state_, 0, 3);
    const double ratio = lua_tonumber(state_, -2);
    const double safe = lua_tonumber(state_, -1);
    lua_pop(state_, 3);
    return ratio <= 0 || last_index <= items * ratio || last_index <= safe;
  }

  lua_State* state_;
  Vm& vm_;
  std::size_t bytes_ = 0;
  std::size_t longest_string_ = 0;
};

int guard_json_encode(lua_State* state) {
  JsonSizer sizer(state);
  if (lua_gettop(state) == 1) sizer.add_top_value(0);
  require_system_memory(state, sizer.buffer_bytes());
  const Vm::Uncapped uncapped(Vm::of(state));
  return call_cjson(state);
}

int guard_json_decode(lua_State* state) {
  Vm& vm = Vm::of(state);
  const std::string_view text = check_view(state, 1);
  if (text.size() > kMaxJsonBytes) return luaL_error(state, "Cannot parse, JSON text over 128 MiB");
  if (text.size() * kBytesPerDecodedValue > vm.room()) {
    const auto starts_value = [](char c) { return c == ',' || c == '[' || c == '{'; };
    const std::size_t values = std::count_if(text.begin(), text.end(), starts_value);
    vm.require_room(state, text.size() + values * kBytesPerDecodedValue);
  }
  require_system_memory(state, text.size());
  const Vm::Uncapped uncapped(vm);
  return call_cjson(state);
}

int guard_json_setting(lua_State* state) {
  Vm::of(state).scratch.json_configured = true;
  return call_cjson(state);
}

// A kept buffer would stay as large as the longest text ever encoded.
int ignore_keep_buffer(lua_State* state) {
  lua_pushboolean(state, 0);
  return 1;
}

int new_json_module(lua_State* state);

// Pushes a fresh CJSON module, and then its guarded twin.
void push_json_modules(lua_State* state) {
  lua_pushcfunction(state, luaopen_cjson);
  lua_call(state, 0, 1);
  const int raw = lua_gettop(state);
  lua_getfield(state, raw, "encode_keep_buffer");
  lua_pushboolean(state, 0);
  lua_call(state, 1, 0);

  lua_newtable(state);
  for (const char* name : {"_NAME", "_VERSION", "null"}) {
    lua_getfield(state, raw, name);
    lua_setfield(state, -2, name);
  }
  constexpr luaL_Reg kGuards[] = {{"encode", guard_json_encode},
                                  {"decode", guard_json_decode},
                                  {"decode_invalid_numbers", guard_json_setting},
                                  {"decode_max_depth", guard_json_setting},
                                  {"encode_invalid_numbers", guard_json_setting},
                                  {"encode_max_depth", guard_json_setting},
                                  {"encode_number_precision", guard_json_setting},
                                  {"encode_sparse_array", guard_json_setting},
                                  {"encode_keep_buffer", ignore_keep_buffer},
                                  {"new", new_json_module}};
  for (const luaL_Reg& guard : kGuards) {
    lua_getfield(state, raw, guard.name);
    if (lua_getupvalue(state, -1, 1) == nullptr) lua_pushnil(state);
    lua_insert(state, -2);
    lua_pushvalue(state, raw);
    lua_pushcclosure(state, guard.func, 3);
    lua_setfield(state, -2, guard.name);
  }
}

int new_json_module(lua_State* state) {
  require_system_memory(state, 0);
  push_json_modules(state);
  return 1;
}

}  // namespace

void push_json_library(lua_State* state) {
  push_json_modules(state);
  lua_insert(state, -2);
  lua_setfield(state, LUA_REGISTRYINDEX, kJsonSettingsKey);
  lua_pushcfunction(state, luaopen_cjson);
  lua_call(state, 0, 1);
  lua_setfield(state, LUA_REGISTRYINDEX, kJsonDefaultsKey);
}

// Copies each setting from a module that no script can reach. A setting's function returns its
// values when it is called with no arguments.
void reset_json(Vm& vm) {
  lua_State* state = vm.state();
  lua_getfield(state, LUA_REGISTRYINDEX, kJsonSettingsKey);
  const int shared = lua_gettop(state);
  lua_getfield(state, LUA_REGISTRYINDEX, kJsonDefaultsKey);
  const int fresh = shared + 1;
  for (const char* name : {"decode_invalid_numbers", "decode_max_depth", "encode_invalid_numbers",
                           "encode_max_depth", "encode_number_precision", "encode_sparse_array"}) {
    lua_getfield(state, shared, name);
    lua_getfield(state, fresh, name);
    lua_call(state, 0, LUA_MULTRET);
    lua_call(state, lua_gettop(state) - fresh - 1, 0);
  }
  lua_pop(state, 2);
  vm.scratch.json_configured = false;
}

}  // namespace dewar::server::lua
