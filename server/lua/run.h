// One run of a script or a function: its commands, its time limit and its reply.
#pragma once

#include <mutex>
#include <vector>

#include "proto/numbers.h"
#include "server/dispatch/context.h"
#include "server/lua/shebang.h"
#include "server/lua/vm.h"

namespace dewar::server::lua {

enum class Language : std::uint8_t { Eval, Function };

// The error that other clients get while a script of that kind is over its time.
[[nodiscard]] std::string_view busy_error(Language language);

// Lets other threads see and kill a script that is taking long. A quick script never registers
// here.
class LongRun {
 public:
  // SCRIPT KILL or FUNCTION KILL. Returns the error, or nothing if the script is going to end.
  [[nodiscard]] std::string_view kill(Language language);

  struct Description {
    Language language;
    std::string name;
    std::vector<std::string> request;
    std::int64_t milliseconds;
  };
  [[nodiscard]] std::optional<Description> describe();

 private:
  friend class Run;
  std::mutex mutex_;
  class Run* run_ = nullptr;
};

// The buffers and state that all runs share. Only one script runs at a time, since each holds the
// whole store.
struct RunWorkspace {
  LongRun long_run;
  std::vector<std::string_view> args;
  std::vector<proto::NumberText> numbers;  // the text of those args that were numbers
  proto::Buffer reply;
};

class Run final : public Vm::Driver {
 public:
  struct Script {
    Language language;
    std::string_view name;             // the SHA1 or the function's name
    std::optional<ScriptFlags> flags;  // none for a script without a shebang
  };

  Run(Context& c, RunWorkspace& space, const Script& script);
  ~Run() override;
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  // If the script's flags forbid it to start, this replies with an error and returns false.
  [[nodiscard]] bool may_start();
  // Calls the function that is under `arguments` values on the stack, and answers.
  void call_and_reply(Vm& vm, int arguments);

  // For the `redis` table. The stack holds a command and its arguments.
  struct Request {
    std::string_view error{};  // set if the values are not a request at all
    const Command* command = nullptr;
  };
  Request read_request(lua_State* state);
  // Whether access rules allow the request that has just been read, which has the right arity.
  [[nodiscard]] bool user_may_call(const Command& command) const {
    return c_.permissions().allow(c_.client(), command, space_.args);
  }
  // Runs the command and pushes its reply. Returns false if that is an error.
  bool call_command(lua_State* state);
  // As Context's, and it also ends the script.
  [[nodiscard]] bool retries_as(Try needed, Vm& vm);
  void set_version(proto::Version version) { version_ = version; }

 private:
  friend class LongRun;

  void poll(Vm& vm) override;
  void announce();
  [[nodiscard]] Caller as_caller() const;
  void note_write(Vm& vm);
  void abort_if_killed(Vm& vm) const;

  Context& c_;
  RunWorkspace& space_;
  const Script script_;
  const bool read_only_;
  const bool data_is_stale_;
  const std::int64_t started_;
  std::int64_t last_served_ = -1;
  storage::Db db_;
  proto::Version version_ = proto::Version::Resp2;
  std::string last_error_;  // of the latest call that failed
  bool announced_ = false;
  bool warned_ = false;
  // Guarded by LongRun's mutex once the run is announced.
  bool wrote_ = false;
  bool killed_ = false;
};

// Reads the count of keys at args[2]. If it returns nothing, it has replied with an error.
[[nodiscard]] std::optional<std::size_t> read_key_count(Context& c,
                                                        std::string_view not_a_number = {});
// Pushes the strings as a Lua array.
void push_strings(lua_State* state, Args strings);

inline constexpr std::size_t kFirstKeyArg = 3;

}  // namespace dewar::server::lua
