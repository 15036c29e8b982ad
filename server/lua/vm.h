// One Lua 5.1 interpreter, with a cap on its memory and a way to stop what it runs.
//
// Dewar links the C++ build of Lua, in which a Lua error is an exception, so destructors run when
// one passes through. That build treats any other exception as a Lua error too, which a script
// could catch. So a C function that allocates outside Lua is registered as guarded<function>.
//
// Reaching the cap is a Lua error. An allocation that the system refuses is not: it ends the script
// whatever the script does, and is thrown as std::bad_alloc, which undoes the transaction.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lua.hpp>
#include <new>
#include <optional>
#include <string>
#include <string_view>

#include "server/lua/small_blocks.h"

namespace dewar::server::lua {

// Why a call failed.
struct Failure {
  std::string message;  // an error reply's text, code first
  std::string where;    // "@user_script:3", or empty if no Lua line is to blame
};

class Vm {
 public:
  // The owner of the code that is running in the interpreter: a script's run, or a library's
  // loading.
  class Driver {
   public:
    virtual ~Driver() = default;
    // Called every thousand instructions or so. It may call abort().
    virtual void poll(Vm& vm) = 0;
  };

  Vm();
  ~Vm();
  Vm(const Vm&) = delete;
  Vm& operator=(const Vm&) = delete;

  // The interpreter that a thread or coroutine belongs to.
  static Vm& of(lua_State* state);

  [[nodiscard]] lua_State* state() const { return state_; }
  [[nodiscard]] Driver* driver() const { return driver_; }
  [[nodiscard]] std::size_t used() const { return used_; }
  // As of the end of the last Use. Safe from any thread, which nothing else here is.
  [[nodiscard]] std::size_t reported_use() const { return reported_use_.load(); }
  [[nodiscard]] std::size_t limit() const { return limit_; }
  [[nodiscard]] std::size_t room() const { return used_ < limit_ ? limit_ - used_ : 0; }
  void set_limit(std::size_t bytes);
  // Whether the limit has refused anything during the latest Use, even if the script caught that.
  [[nodiscard]] bool reached_limit() const { return reached_limit_; }

  // Pushes `source` as a function, or says why it cannot. `name` starts with '@'.
  std::optional<std::string> compile(std::string_view source, const char* name);
  // Calls the function under `arguments` values, and leaves its first result in their place.
  // The memory cap holds only in here and in compile(), so other pushes raise no Lua error.
  std::optional<Failure> call(int arguments, Driver& driver);
  // Frees all garbage, unless the collector itself runs out of memory.
  void collect() noexcept;

  // Ends the running call with `message`, a literal. No pcall or coroutine can hold that up.
  void abort(std::string_view message) noexcept;
  // The same, after the system has refused an allocation.
  void abort_for_lack_of_memory() noexcept;
  [[nodiscard]] bool aborted() const { return !abort_message_.empty(); }
  // Unwinds `state` if the call has been aborted.
  void raise_if_aborted(lua_State* state);
  // Raises a Lua error unless `bytes` more would fit under the cap.
  void require_room(lua_State* state, std::size_t bytes);
  [[nodiscard]] std::string out_of_memory_text() const;

  // Surrounds each use of the interpreter, so that the next one finds it clean however this ends.
  class Use {
   public:
    explicit Use(Vm& vm) : vm_(vm) { vm.prepare(); }
    ~Use() { vm_.finish(); }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

   private:
    Vm& vm_;
  };

  // Lifts the cap, for C code that would leak its own buffers if an allocation failed.
  class Uncapped {
   public:
    explicit Uncapped(Vm& vm) : vm_(vm), was_capped_(vm.capped_) { vm.capped_ = false; }
    ~Uncapped() { vm_.capped_ = was_capped_; }
    Uncapped(const Uncapped&) = delete;
    Uncapped& operator=(const Uncapped&) = delete;

   private:
    Vm& vm_;
    bool was_capped_;
  };

  // Library state that a script may change, and that is put back before the next one runs.
  struct Scratch {
    std::uint64_t random = 0;
    bool seeded = false;
    bool json_configured = false;
  } scratch;

 private:
  static void* allocate(void* self, void* block, std::size_t old_size, std::size_t new_size);
  static void hook(lua_State* state, lua_Debug* unused);
  static int note_error_site(lua_State* state);
  void prepare();
  void finish() noexcept;
  void throw_if_system_refused();
  void hook_soon(lua_State* state);
  void note_collection();
  std::string describe_error(int status);

  std::size_t used_ = 0;
  std::size_t limit_ = SIZE_MAX;
  std::size_t collect_at_ = SIZE_MAX;  // Lua 5.1 does not collect when an allocation fails
  std::size_t used_at_rest_ = 0;
  std::atomic<std::size_t> reported_use_{0};
  bool capped_ = false;
  bool reached_limit_ = false;
  bool wants_collection_ = false;
  Driver* driver_ = nullptr;
  std::string_view abort_message_;
  bool system_refused_ = false;
  int error_handler_ = LUA_NOREF;  // in the registry
  std::string error_site_;
  SmallBlocks blocks_;
  lua_State* state_ = nullptr;
};

// Runs C++ code that Lua has called. If it runs out of memory, the script is aborted.
template <class Work>
void abort_on_bad_alloc(lua_State* state, Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    Vm::of(state).abort_for_lack_of_memory();
  }
  Vm::of(state).raise_if_aborted(state);
}

template <lua_CFunction kFunction>
int guarded(lua_State* state) {
  int results = 0;
  abort_on_bad_alloc(state, [&] { results = kFunction(state); });
  return results;
}

inline std::string_view to_view(lua_State* state, int index) {
  std::size_t size = 0;
  const char* data = lua_tolstring(state, index, &size);
  return {data, size};
}

inline std::string_view check_view(lua_State* state, int index) {
  std::size_t size = 0;
  const char* data = luaL_checklstring(state, index, &size);
  return {data, size};
}

inline void push(lua_State* state, std::string_view text) {
  lua_pushlstring(state, text.empty() ? "" : text.data(), text.size());
}

// Pushes table[name] without running a metamethod, and returns its type.
inline int push_raw_field(lua_State* state, int absolute_index, std::string_view name) {
  push(state, name);
  lua_rawget(state, absolute_index);
  return lua_type(state, -1);
}

// Rounds toward zero. Like Redis on x86-64, it gives the lowest integer for what is out of range.
inline std::int64_t truncated(double number) {
  return number >= -0x1p63 && number < 0x1p63 ? static_cast<std::int64_t>(number) : INT64_MIN;
}

// Lua source cannot start with the byte that marks precompiled code, which can corrupt memory.
inline bool is_bytecode(std::string_view source) { return source.starts_with(LUA_SIGNATURE[0]); }
inline constexpr std::string_view kNoBytecode = "precompiled code is not allowed";

}  // namespace dewar::server::lua
