#include "server/lua/run.h"

#include <algorithm>
#include <cmath>
#include <ctime>

#include "server/config/settings.h"
#include "server/dispatch/server.h"
#include "server/lua/convert.h"
#include "storage/store.h"

namespace dewar::server::lua {
namespace {

// A script can be killed from this age, or from busy-reply-threshold if that comes first. So a
// KILL that arrives late cannot hit some other client's quick script.
constexpr std::int64_t kKillableAfterMs = 100;
// Other workers spin while they wait for a key's lock, and could not answer BUSY.
constexpr std::int64_t kMostKeysOnlyMs = 10;
constexpr std::size_t kKeptReplyBytes = std::size_t{64} << 10;

// This clock is exact only to a few milliseconds, but is cheap enough to read at every command.
std::int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// A whole number gets no exponent, so that commands take it as an integer.
proto::NumberText argument_text(double number) {
  const bool whole = std::fabs(number) <= 0x1p62 && number == std::trunc(number);
  return whole ? proto::format_integer(truncated(number)) : proto::format_double(number);
}

}  // namespace

std::string_view busy_error(Language language) {
  return language == Language::Eval ? "BUSY Redis is busy running a script. You can only call "
                                      "SCRIPT KILL or SHUTDOWN NOSAVE."
                                    : "BUSY Redis is busy running a script. You can only call "
                                      "FUNCTION KILL or SHUTDOWN NOSAVE.";
}

std::string_view LongRun::kill(Language language) {
  const std::lock_guard lock(mutex_);
  if (run_ == nullptr) return "NOTBUSY No scripts in execution right now.";
  if (run_->wrote_) {
    return "UNKILLABLE Sorry the script already executed write commands against the dataset. You "
           "can either wait the script termination or kill the server in a hard way using the "
           "SHUTDOWN NOSAVE command.";
  }
  if (run_->script_.language != language) return busy_error(run_->script_.language);
  run_->killed_ = true;
  return {};
}

std::optional<LongRun::Description> LongRun::describe() {
  const std::lock_guard lock(mutex_);
  if (run_ == nullptr) return std::nullopt;
  return Description{run_->script_.language,
                     std::string(run_->script_.name),
                     {run_->c_.args.begin(), run_->c_.args.end()},
                     coarse_milliseconds() - run_->started_};
}

Run::Run(Context& c, RunWorkspace& space, const Script& script)
    : c_(c),
      space_(space),
      script_(script),
      read_only_(c.command.has(kReadOnly) || (script.flags.value_or(0) & kNoWrites) != 0),
      data_is_stale_(c.shared().modes.has(kStale)),
      started_(coarse_milliseconds()),
      db_(c.db) {}

Run::~Run() {
  if (space_.reply.capacity() > kKeptReplyBytes) space_.reply.release();
  if (!announced_) return;
  const std::lock_guard lock(space_.long_run.mutex_);
  space_.long_run.run_ = nullptr;
}

bool Run::may_start() {
  if (data_is_stale_ && (script_.flags.value_or(0) & kAllowStale) == 0) {
    c_.reply.error(errors::kStale);
    return false;
  }
  if (!script_.flags || (*script_.flags & kNoWrites) != 0) return true;
  if (c_.command.has(kReadOnly)) {
    c_.reply.error("ERR Can not execute a script with write flag using *_ro command.");
    return false;
  }
  if (c_.shared().modes.has(kReadOnlyReplica)) {
    c_.reply.error("READONLY Can not run script with write flag on readonly replica");
    return false;
  }
  if (c_.shared().modes.has(kTooFewReplicas)) {
    c_.reply.error(errors::kTooFewReplicas);
    return false;
  }
  if ((*script_.flags & kAllowOom) == 0 && c_.server().store().over_limit()) {
    c_.reply.error(errors::kOutOfMemory);
    return false;
  }
  return true;
}

void Run::call_and_reply(Vm& vm, int arguments) {
  space_.reply.set_limit(vm.limit());
  const std::optional<Failure> failure = vm.call(arguments, *this);
  const proto::Writer::Mark start = c_.reply.mark();
  if (!failure) {
    write_reply(vm, version_, c_.reply);
  } else if (failure->where.empty()) {
    c_.reply.error(failure->message);
  } else {
    c_.reply.error(
        fmt::format("{} script: {}, on {}.", failure->message, script_.name, failure->where));
  }
  const std::string_view reply = c_.reply.since(start);
  if (!last_error_.empty() && reply.starts_with('-') && reply.substr(1).starts_with(last_error_)) {
    c_.mark_error_as_counted();
  }
}

void Run::poll(Vm& vm) {
  const std::int64_t elapsed = coarse_milliseconds() - started_;
  if (c_.has_keys_only()) {
    if (elapsed >= kMostKeysOnlyMs) static_cast<void>(retries_as(Try::Usual, vm));
    return;
  }
  const std::uint64_t threshold = c_.settings().busy_reply_threshold;
  const bool overdue = threshold != 0 && static_cast<std::uint64_t>(elapsed) >= threshold;
  if ((elapsed < kKillableAfterMs && !overdue) || elapsed == last_served_) return;
  last_served_ = elapsed;
  announce();
  if (overdue && !warned_) {
    warned_ = true;
    log::warning("Script {} has run for {} ms: other clients get BUSY until it ends or is killed",
                 script_.name, elapsed);
  }
  if ((overdue || c_.server().stopping()) && !c_.serve_while_busy(busy_error(script_.language))) {
    return vm.abort(c_.failure());
  }
  const std::lock_guard lock(space_.long_run.mutex_);
  abort_if_killed(vm);
}

bool Run::retries_as(Try needed, Vm& vm) {
  if (!c_.retries_as(needed)) return false;
  vm.abort(c_.failure());
  return true;
}

void Run::announce() {
  if (announced_) return;
  announced_ = true;
  const std::lock_guard lock(space_.long_run.mutex_);
  space_.long_run.run_ = this;
}

void Run::abort_if_killed(Vm& vm) const {
  if (killed_) vm.abort("ERR Script killed by user with SCRIPT KILL...");
}

// A kill and the first write exclude each other: a killed script has changed nothing.
void Run::note_write(Vm& vm) {
  std::unique_lock lock(space_.long_run.mutex_, std::defer_lock);
  if (announced_) lock.lock();
  abort_if_killed(vm);
  wrote_ = !killed_;
}

Run::Request Run::read_request(lua_State* state) {
  const int count = lua_gettop(state);
  if (count == 0) return {"ERR Please specify at least one argument for this redis lib call"};
  space_.args.clear();
  space_.numbers.clear();
  space_.numbers.reserve(count);  // the views of them must not move
  for (int i = 1; i <= count; ++i) {
    const int type = lua_type(state, i);
    if (type == LUA_TSTRING) {
      space_.args.push_back(to_view(state, i));
    } else if (type == LUA_TNUMBER) {
      space_.args.push_back(space_.numbers.emplace_back(argument_text(lua_tonumber(state, i))));
    } else {
      return {"ERR Lua redis lib command arguments must be strings or integers"};
    }
  }
  return {.command = c_.server().commands().resolve(space_.args)};
}

// Until its first write, a script without flags is refused a command that exceeds maxmemory, and
// can catch that error. After that, a write that does not fit fails the whole transaction.
Caller Run::as_caller() const {
  return {Caller::Kind::Script, read_only_, !script_.flags && !wrote_, data_is_stale_};
}

bool Run::call_command(lua_State* state) {
  Vm& vm = Vm::of(state);
  poll(vm);
  vm.raise_if_aborted(state);
  const Request request = read_request(state);
  if (!request.error.empty() && !retries_as(Try::Final, vm)) c_.stats().add_error(request.error);
  const std::string error = request.error.empty()
                                ? c_.refusal_of(request.command, space_.args, as_caller())
                                : std::string(request.error);
  if (error.empty() && c_.has_keys_only() && !c_.has_locks_for(*request.command, space_.args, db_))
    static_cast<void>(c_.retries_as(Try::Usual));
  if (c_.execution().retry) {
    vm.abort(c_.failure());
    vm.raise_if_aborted(state);
  }
  if (!error.empty()) {
    last_error_ = error;
    push_tagged(state, "err", error);
    return false;
  }
  if (!wrote_ && request.command->has(kWrite)) {
    note_write(vm);
    vm.raise_if_aborted(state);
  }

  space_.reply.clear();
  proto::Writer out(space_.reply, version_);
  c_.call(*request.command, space_.args, out, db_, (script_.flags.value_or(0) & kAllowOom) != 0);
  if (const std::string_view failure = c_.failure(); !failure.empty()) {
    vm.abort(failure);
    vm.raise_if_aborted(state);
  }
  const std::string_view reply = space_.reply.view();
  if (reply.starts_with('-')) last_error_ = reply.substr(1, reply.find('\r') - 1);
  lua_settop(state, 0);
  if (!reply.empty()) push_reply(state, reply);
  lua_settop(state, 1);
  return !reply.starts_with('-');
}

std::optional<std::size_t> read_key_count(Context& c, std::string_view not_a_number) {
  const std::optional<std::int64_t> count = c.integer(kFirstKeyArg - 1, not_a_number);
  if (!count) return std::nullopt;
  if (*count < 0) {
    c.reply.error("ERR Number of keys can't be negative");
  } else if (static_cast<std::size_t>(*count) > c.args.size() - kFirstKeyArg) {
    c.reply.error("ERR Number of keys can't be greater than number of args");
  } else {
    return *count;
  }
  return std::nullopt;
}

void push_strings(lua_State* state, Args strings) {
  lua_createtable(state, static_cast<int>(strings.size()), 0);
  int index = 0;
  for (const std::string_view text : strings) {
    push(state, text);
    lua_rawseti(state, -2, ++index);
  }
}

}  // namespace dewar::server::lua
