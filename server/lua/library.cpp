#include "server/lua/library.h"

#include <set>

#include "server/base/clock.h"
#include "server/base/text.h"
#include "server/lua/api.h"
#include "server/lua/libraries.h"
#include "storage/base/no_fail.h"

namespace dewar::server::lua {
namespace {

// Together these limits bound what a library holds outside the interpreter.
constexpr std::size_t kMaxFunctionsPerLibrary = 10000;
constexpr std::size_t kMaxFunctionTextBytes = 4096;

// Loading is timed by the processor's clock, so that a busy machine cannot make it fail.
std::int64_t processor_milliseconds() { return thread_cpu_micros() / 1000; }

class Loading final : public Vm::Driver {
 public:
  Loading(Library& library, std::int64_t budget_ms)
      : library_(library), deadline_(processor_milliseconds() + budget_ms) {}

  void poll(Vm& vm) override {
    if (processor_milliseconds() > deadline_) vm.abort("ERR FUNCTION LOAD timeout");
  }

  // The callback is on top of the stack.
  void add(lua_State* state, Function function) {
    if (!is_valid_name(function.name)) raise_error(state, kBadName);
    if (function.name.size() + function.description.value_or("").size() > kMaxFunctionTextBytes) {
      raise_error(state, "ERR a function's name and description may take 4096 bytes at most");
    }
    if (library_.functions.size() == kMaxFunctionsPerLibrary) {
      raise_error(state, "ERR a library may have 10000 functions at most");
    }
    if (!names_.insert(to_lower(function.name)).second) {
      raise_error(state, "ERR Function already exists in the library");
    }
    Function& added = library_.functions.emplace_back(std::move(function));
    added.callback = luaL_ref(state, LUA_REGISTRYINDEX);
  }

 private:
  Library& library_;
  std::int64_t deadline_;
  std::set<std::string> names_;
};

void require(lua_State* state, bool condition, std::string_view otherwise) {
  if (!condition) raise_error(state, "ERR " + std::string(otherwise));
}

ScriptFlags read_function_flags(lua_State* state) {
  require(state, lua_istable(state, -1),
          "flags argument to redis.register_function must be a table representing function flags");
  ScriptFlags flags = 0;
  for (int i = 1; lua_rawgeti(state, -1, i), !lua_isnil(state, -1); ++i, lua_pop(state, 1)) {
    const ScriptFlags flag = script_flag_named(to_lower(to_view(state, -1)));
    require(state, flag != 0, "unknown flag given");
    flags |= flag;
  }
  lua_pop(state, 1);
  return flags;
}

// Leaves the callback on top of the stack, as read_positional_arguments does.
Function read_named_arguments(lua_State* state) {
  require(state, lua_istable(state, 1),
          "calling redis.register_function with a single argument is only applicable to Lua table "
          "(representing named arguments).");
  constexpr int kCallbackSlot = 2;
  lua_settop(state, kCallbackSlot);
  Function function;
  bool named = false;
  for (lua_pushnil(state); lua_next(state, 1) != 0; lua_pop(state, 1)) {
    require(state, lua_type(state, -2) == LUA_TSTRING,
            "named argument key given to redis.register_function is not a string");
    const std::string key = to_lower(to_view(state, -2));
    if (key == "function_name") {
      require(state, lua_isstring(state, -1) != 0,
              "function_name argument given to redis.register_function must be a string");
      function.name = to_view(state, -1);
      named = true;
    } else if (key == "description") {
      require(state, lua_isstring(state, -1) != 0,
              "description argument given to redis.register_function must be a string");
      function.description = to_view(state, -1);
    } else if (key == "callback") {
      require(state, lua_isfunction(state, -1),
              "callback argument given to redis.register_function must be a function");
      lua_pushvalue(state, -1);
      lua_replace(state, kCallbackSlot);
    } else {
      require(state, key == "flags", "unknown argument given to redis.register_function");
      function.flags = read_function_flags(state);
    }
  }
  require(state, named, "redis.register_function must get a function name argument");
  require(state, lua_isfunction(state, kCallbackSlot),
          "redis.register_function must get a callback argument");
  return function;
}

Function read_positional_arguments(lua_State* state) {
  require(state, lua_isstring(state, 1) != 0,
          "first argument to redis.register_function must be a string");
  require(state, lua_isfunction(state, 2),
          "second argument to redis.register_function must be a function");
  Function function;
  function.name = to_view(state, 1);
  return function;
}

int register_function(lua_State* state) {
  auto* loading = dynamic_cast<Loading*>(Vm::of(state).driver());
  if (loading == nullptr) {
    return raise_error(state,
                       "ERR redis.register_function can only be called on FUNCTION LOAD command");
  }
  const int count = lua_gettop(state);
  require(state, count == 1 || count == 2, "wrong number of arguments to redis.register_function");
  loading->add(state, count == 1 ? read_named_arguments(state) : read_positional_arguments(state));
  return 0;
}

}  // namespace

Library::~Library() {
  for (const Function& function : functions) {
    luaL_unref(vm.state(), LUA_REGISTRYINDEX, function.callback);
  }
}

LibraryLoader::LibraryLoader(std::string_view version) {
  const Vm::Use use(vm_);
  lua_State* state = vm_.state();
  running_globals_ = install_globals(state, Api::Function, version);

  lua_newtable(state);
  push_redis_table(state, Api::Loading, version);
  lua_pushcfunction(state, guarded<register_function>);
  lua_setfield(state, -2, "register_function");
  forbid_missing_names(state);
  freeze(state);
  lua_setfield(state, -2, "redis");
  forbid_missing_names(state);
  loading_globals_ = luaL_ref(state, LUA_REGISTRYINDEX);
  vm_.collect();
}

LibraryLoader::Result LibraryLoader::load(std::string_view source, std::int64_t budget_ms) {
  const LibraryHeader header = parse_library_header(source);
  if (!header.error.empty()) return {.error = header.error};
  const Vm::Use use(vm_);
  if (const auto error = vm_.compile(header.body, "@user_function")) {
    return {.error = "ERR Error compiling function: " + *error};
  }
  const auto expose = [this](int globals) {
    lua_rawgeti(vm_.state(), LUA_REGISTRYINDEX, globals);
    expose_as_globals(vm_.state());
  };
  const auto library = std::make_shared<Library>(vm_, header.name, source);
  Loading loading(*library, budget_ms);
  expose(loading_globals_);
  const ScopeExit restore([&] { expose(running_globals_); });  // it only overwrites, so cannot fail
  const std::optional<Failure> failure = vm_.call(0, loading);
  if (failure) return {.error = "ERR Error registering functions: " + failure->message};
  if (library->functions.empty()) return {.error = "ERR No functions registered"};
  return {.library = library};
}

}  // namespace dewar::server::lua
