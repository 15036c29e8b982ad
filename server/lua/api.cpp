#include "server/lua/api.h"

#include <openssl/sha.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>

#include "server/base/log.h"
#include "server/lua/convert.h"
#include "server/lua/libraries.h"
#include "server/lua/run.h"

namespace dewar::server::lua {
namespace {

constexpr std::size_t kMaxLoggedBytes = 1024;
constexpr int kReplAll = 3;

// Loading a library is the only other use of an interpreter, and it cannot reach these calls.
Run& current_run(lua_State* state) { return static_cast<Run&>(*Vm::of(state).driver()); }

int redis_call(lua_State* state) {
  return current_run(state).call_command(state) ? 1 : lua_error(state);
}

int redis_pcall(lua_State* state) {
  current_run(state).call_command(state);
  return 1;
}

int redis_acl_check_cmd(lua_State* state) {
  Run& run = current_run(state);
  const Run::Request request = run.read_request(state);
  if (!request.error.empty()) return raise_error(state, request.error);
  if (request.command == nullptr) {
    return raise_error(state, "ERR Invalid command passed to redis.acl_check_cmd()");
  }
  if (!request.command->accepts(lua_gettop(state))) {
    return raise_error(state, "ERR Wrong number of args for redis.acl_check_cmd()");
  }
  lua_pushboolean(state, run.user_may_call(*request.command) ? 1 : 0);
  return 1;
}

int redis_setresp(lua_State* state) {
  if (lua_gettop(state) != 1) {
    return raise_error(state, "ERR redis.setresp() requires one argument.");
  }
  const std::int64_t version = truncated(lua_tonumber(state, 1));
  if (version != 2 && version != 3) return raise_error(state, "ERR RESP version must be 2 or 3.");
  current_run(state).set_version(static_cast<proto::Version>(version));
  return 0;
}

// Replicas always get all of a script's effects, so the flags are checked and then ignored.
int redis_set_repl(lua_State* state) {
  if (lua_gettop(state) != 1) {
    return raise_error(state, "ERR redis.set_repl() requires one argument.");
  }
  const std::int64_t flags = truncated(lua_tonumber(state, 1));
  if (flags >= 0 && flags <= kReplAll) return 0;
  return raise_error(
      state, "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.");
}

int redis_replicate_commands(lua_State* state) {
  lua_pushboolean(state, 1);
  return 1;
}

// What redis.breakpoint and redis.debug do outside Redis's debugger.
int redis_breakpoint(lua_State* state) {
  lua_pushboolean(state, 0);
  return 1;
}
int redis_debug(lua_State* /*state*/) { return 0; }

int redis_sha1hex(lua_State* state) {
  if (lua_gettop(state) != 1) return raise_error(state, "ERR wrong number of arguments");
  push(state, sha1_hex(to_view(state, 1)).view());
  return 1;
}

bool has_one_string_or_push_error(lua_State* state) {
  if (lua_gettop(state) == 1 && lua_type(state, 1) == LUA_TSTRING) return true;
  push_tagged(state, "err", "ERR wrong number or type of arguments");
  return false;
}

int redis_status_reply(lua_State* state) {
  if (has_one_string_or_push_error(state)) push_tagged(state, "ok", to_view(state, 1));
  return 1;
}

// A single word is taken for a message without a code, and gets the code ERR.
int redis_error_reply(lua_State* state) {
  if (!has_one_string_or_push_error(state)) return 1;
  std::string_view text = to_view(state, 1);
  if (text.starts_with('-')) text.remove_prefix(1);
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);
  const bool has_code = text.find(' ') != std::string_view::npos;
  push_tagged(state, "err", (has_code ? "" : "ERR ") + std::string(text));
  return 1;
}

int redis_log(lua_State* state) {
  const int count = lua_gettop(state);
  if (count < 2) return raise_error(state, "ERR redis.log() requires two arguments or more.");
  if (lua_isnumber(state, 1) == 0) {
    return raise_error(state, "ERR First argument must be a number (log level).");
  }
  const std::int64_t number = truncated(lua_tonumber(state, 1));
  if (number < 0 || number > static_cast<int>(log::Level::Warning)) {
    return raise_error(state, "ERR Invalid debug level.");
  }
  const auto level = static_cast<log::Level>(number);
  if (!log::enabled(level)) return 0;
  Vm& vm = Vm::of(state);
  if (auto* run = dynamic_cast<Run*>(vm.driver());
      run != nullptr && run->retries_as(Try::Final, vm))
    vm.raise_if_aborted(state);
  std::string line = "Script:";
  for (int i = 2; i <= count && line.size() < kMaxLoggedBytes; ++i) {
    if (lua_isstring(state, i) == 0) continue;
    line += ' ';
    line += to_view(state, i).substr(0, kMaxLoggedBytes - line.size());
  }
  log::write(level, line);
  return 0;
}

// "7.4.1" is 0x070401.
int version_number(std::string_view version) {
  int number = 0;
  for (int part = 0; part < 3; ++part) {
    std::uint8_t value = 0;
    std::from_chars(version.data(), version.data() + version.size(), value);
    number = number << 8 | value;
    version.remove_prefix(std::min(version.find('.'), version.size() - 1) + 1);
  }
  return number;
}

void add_api_functions(lua_State* state, std::initializer_list<luaL_Reg> functions) {
  for (const luaL_Reg& function : functions) {
    lua_pushcfunction(state, function.func);
    lua_setfield(state, -2, function.name);
  }
}

void add_api_numbers(lua_State* state, std::initializer_list<std::pair<const char*, int>> numbers) {
  for (const auto& [name, value] : numbers) {
    lua_pushinteger(state, value);
    lua_setfield(state, -2, name);
  }
}

}  // namespace

int raise_error(lua_State* state, std::string_view error) {
  push_tagged(state, "err", error);
  return lua_error(state);
}

Sha1Hex sha1_hex(std::string_view bytes) {
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  // OpenSSL allocates a context, and that is the only way in which this can fail.
  const auto* const data = reinterpret_cast<const unsigned char*>(bytes.data());
  if (SHA1(data, bytes.size(), digest.data()) == nullptr) throw std::bad_alloc();
  Sha1Hex hex;
  for (std::size_t i = 0; i < hex.digits.size(); ++i) {
    hex.digits[i] = "0123456789abcdef"[i % 2 == 0 ? digest[i / 2] >> 4 : digest[i / 2] & 0xf];
  }
  return hex;
}

void push_redis_table(lua_State* state, Api api, std::string_view version) {
  lua_newtable(state);
  push(state, version);
  lua_setfield(state, -2, "REDIS_VERSION");
  add_api_functions(state, {{"log", guarded<redis_log>}});
  add_api_numbers(state, {{"REDIS_VERSION_NUM", version_number(version)},
                          {"LOG_DEBUG", static_cast<int>(log::Level::Debug)},
                          {"LOG_VERBOSE", static_cast<int>(log::Level::Verbose)},
                          {"LOG_NOTICE", static_cast<int>(log::Level::Notice)},
                          {"LOG_WARNING", static_cast<int>(log::Level::Warning)}});
  if (api == Api::Loading) return;
  add_api_functions(state, {{"call", guarded<redis_call>},
                            {"pcall", guarded<redis_pcall>},
                            {"acl_check_cmd", guarded<redis_acl_check_cmd>},
                            {"error_reply", guarded<redis_error_reply>},
                            {"status_reply", redis_status_reply},
                            {"set_repl", redis_set_repl},
                            {"setresp", redis_setresp},
                            {"sha1hex", guarded<redis_sha1hex>}});
  add_api_numbers(state, {{"REPL_NONE", 0},
                          {"REPL_AOF", 1},
                          {"REPL_REPLICA", 2},
                          {"REPL_SLAVE", 2},
                          {"REPL_ALL", kReplAll}});
  if (api == Api::Function) return;
  add_api_functions(state, {{"replicate_commands", redis_replicate_commands},
                            {"breakpoint", redis_breakpoint},
                            {"debug", redis_debug}});
}

int install_globals(lua_State* state, Api api, std::string_view version) {
  push_standard_globals(state);
  push_redis_table(state, api, version);
  freeze(state);
  lua_setfield(state, -2, "redis");
  lua_pushvalue(state, -1);
  expose_as_globals(state);
  return luaL_ref(state, LUA_REGISTRYINDEX);
}

}  // namespace dewar::server::lua
