#include "server/lua/vm.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "server/lua/libraries.h"
#include "storage/base/no_fail.h"

namespace dewar::server::lua {
namespace {

constexpr int kInstructionsPerPoll = 1000;
constexpr std::size_t kSlowAllocation = std::size_t{1} << 20;
constexpr int kFreeListKey = 0;  // where luaL_unref keeps its list in the registry
constexpr int kFramesSearchedForSite = 4;

}  // namespace

Vm::Vm() {
  state_ = lua_newstate(allocate, this);
  if (state_ == nullptr) throw std::bad_alloc();
  // Outside a protected call, only the system allocator can make Lua fail.
  lua_atpanic(state_, [](lua_State*) -> int { throw std::bad_alloc(); });
  lua_sethook(state_, hook, LUA_MASKCOUNT, kInstructionsPerPoll);
  // With the end of that list marked, its key is never nil. So luaL_unref never has to add the key,
  // which could fail, and destructors may call it.
  lua_pushinteger(state_, 0);
  lua_rawseti(state_, LUA_REGISTRYINDEX, kFreeListKey);
  lua_pushcfunction(state_, guarded<note_error_site>);
  error_handler_ = luaL_ref(state_, LUA_REGISTRYINDEX);
  reseed(*this);
}

Vm::~Vm() { lua_close(state_); }

Vm& Vm::of(lua_State* state) {
  void* self = nullptr;
  lua_getallocf(state, &self);
  return *static_cast<Vm*>(self);
}

void Vm::set_limit(std::size_t bytes) {
  if (bytes == limit_) return;
  limit_ = bytes;
  collect_at_ = bytes / 2;
}

void* Vm::allocate(void* self, void* block, std::size_t old_size, std::size_t new_size) {
  Vm& vm = *static_cast<Vm*>(self);
  if (new_size == 0) {
    vm.blocks_.release(block, old_size);
    vm.used_ -= old_size;
    return nullptr;
  }
  if (vm.capped_ && new_size > old_size) {
    const std::size_t growth = new_size - old_size;
    if (growth > vm.room() || vm.used_ + growth > vm.collect_at_) vm.wants_collection_ = true;
    if (vm.wants_collection_ || growth >= kSlowAllocation) vm.hook_soon(vm.state_);
    vm.reached_limit_ |= growth > vm.room();
    if (growth > vm.room()) return nullptr;
  }
  void* moved =
      block == nullptr ? vm.blocks_.allocate(new_size) : SmallBlocks::resize(block, new_size);
  if (moved == nullptr && new_size > old_size) {
    if (vm.state_ != nullptr) vm.abort_for_lack_of_memory();
    return nullptr;
  }
  if (moved == nullptr) moved = block;  // Lua relies on shrinking never to fail
  vm.used_ = vm.used_ - old_size + new_size;
  return moved;
}

void Vm::hook_soon(lua_State* state) { lua_sethook(state, hook, LUA_MASKCOUNT, 1); }

void Vm::hook(lua_State* state, lua_Debug* /*unused*/) {
  Vm& vm = of(state);
  if (!vm.aborted()) abort_on_bad_alloc(state, [&vm] { vm.driver_->poll(vm); });
  vm.raise_if_aborted(state);
  if (vm.wants_collection_) {
    const Uncapped uncapped(vm);
    lua_gc(state, LUA_GCCOLLECT, 0);
    vm.note_collection();
  }
  if (lua_gethookcount(state) != kInstructionsPerPoll) {
    lua_sethook(state, hook, LUA_MASKCOUNT, kInstructionsPerPoll);
  }
}

void Vm::note_collection() {
  wants_collection_ = false;
  collect_at_ = used_ + std::max(room() / 2, limit_ / 64);
}

void Vm::abort(std::string_view message) noexcept {
  if (!aborted()) abort_message_ = message;
  hook_soon(state_);
}

void Vm::abort_for_lack_of_memory() noexcept {
  system_refused_ = wants_collection_ = true;
  abort("not enough memory");
}

void Vm::throw_if_system_refused() {
  if (system_refused_) throw std::bad_alloc();
}

void Vm::raise_if_aborted(lua_State* state) {
  if (!aborted()) return;
  // If the script catches this error, the hook raises it again at the next instruction.
  hook_soon(state);
  lua_pushnil(state);
  lua_error(state);
}

void Vm::require_room(lua_State* state, std::size_t bytes) {
  if (bytes <= room()) return;
  wants_collection_ = reached_limit_ = true;
  abort_on_bad_alloc(state, [&] { luaL_error(state, "%s", out_of_memory_text().c_str()); });
}

std::string Vm::out_of_memory_text() const {
  return "not enough memory: lua-memory-limit is " + std::to_string(limit_) + " bytes";
}

std::optional<std::string> Vm::compile(std::string_view source, const char* name) {
  if (is_bytecode(source)) return std::string(kNoBytecode);
  capped_ = true;
  const int status = luaL_loadbuffer(state_, source.data(), source.size(), name);
  capped_ = false;
  throw_if_system_refused();
  if (status == 0) return std::nullopt;
  std::string why = status == LUA_ERRMEM ? out_of_memory_text() : std::string(to_view(state_, -1));
  lua_pop(state_, 1);
  return why;
}

int Vm::note_error_site(lua_State* state) {
  lua_Debug frame{};
  for (int level = 1; level <= kFramesSearchedForSite; ++level) {
    if (lua_getstack(state, level, &frame) == 0) break;
    lua_getinfo(state, "Sl", &frame);
    if (frame.currentline < 0) continue;
    // A chunk from loadstring() has its whole text as its source.
    of(state).error_site_ = (frame.source[0] == '@' ? "@" : "") + std::string(frame.short_src) +
                            ':' + std::to_string(frame.currentline);
    break;
  }
  return 1;
}

std::optional<Failure> Vm::call(int arguments, Driver& driver) {
  const int handler = lua_gettop(state_) - arguments;
  lua_rawgeti(state_, LUA_REGISTRYINDEX, error_handler_);
  lua_insert(state_, handler);
  driver_ = &driver;
  capped_ = true;
  const int status = lua_pcall(state_, arguments, 1, handler);
  capped_ = false;
  driver_ = nullptr;
  throw_if_system_refused();
  if (status == 0 && !aborted()) return std::nullopt;
  return Failure{describe_error(status), error_site_};
}

// It runs no metamethod, because nothing would stop one that never returned.
std::string Vm::describe_error(int status) {
  if (aborted()) return std::string(abort_message_);
  if (status != LUA_ERRRUN && status != LUA_ERRERR) return "ERR " + out_of_memory_text();
  const int error = lua_gettop(state_);
  switch (lua_type(state_, error)) {
    case LUA_TSTRING:
    case LUA_TNUMBER: return "ERR " + std::string(to_view(state_, error));
    case LUA_TBOOLEAN: return lua_toboolean(state_, error) != 0 ? "ERR true" : "ERR false";
    case LUA_TTABLE:
      push_raw_field(state_, error, "err");
      if (lua_isstring(state_, -1) != 0) return std::string(to_view(state_, -1));
      return "ERR unknown error";
    default: return std::string("ERR ") + luaL_typename(state_, error);
  }
}

void Vm::prepare() {
  reached_limit_ = false;
  if (!scratch.json_configured) return;
  ScopeExit clean_up([this] { finish(); });
  reset_json(*this);
  clean_up.cancel();
}

// Empties the stack, and leaves the next user as much memory as possible.
void Vm::finish() noexcept {
  lua_settop(state_, 0);
  if (scratch.seeded) reseed(*this);
  if (wants_collection_ || used_ > used_at_rest_ + limit_ / 8) collect();
  abort_message_ = {};
  system_refused_ = false;
  error_site_.clear();
  used_at_rest_ = std::min(used_at_rest_, used_);
  reported_use_.store(used_, std::memory_order_relaxed);
}

void Vm::collect() noexcept {
  best_effort([this] { lua_gc(state_, LUA_GCCOLLECT, 0); });
  abort_message_ = {};
  system_refused_ = false;
  note_collection();
  used_at_rest_ = used_;
}

}  // namespace dewar::server::lua
