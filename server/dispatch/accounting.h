// Times and counts one worker's commands, and shows them to the slow log, the latency monitor and
// MONITOR. None of that can fail a command: what there is no memory for is left out.
#pragma once

#include <utility>

#include "server/config/settings.h"
#include "server/dispatch/server.h"
#include "server/dispatch/shared_state.h"

namespace dewar::server {

class Context;

class Accounting {
 public:
  Accounting(Server& server, const SettingsView& settings, WorkerStats& stats)
      : server_(server), shared_(server.shared()), settings_(settings), stats_(stats) {}

  // Call it when the settings have changed.
  void adopt_settings() noexcept;

  // The end of one request is the start of the next, so a pipeline reads the clock once for each.
  // restart_clock() leaves out time that was spent on something else.
  void restart_clock(std::int64_t now = TickClock::now()) { started_ = now; }
  [[nodiscard]] std::int64_t started() const { return started_; }
  // The ticks since the start of the request, which has now ended.
  [[nodiscard]] std::int64_t lap() {
    const std::int64_t began = std::exchange(started_, TickClock::now());
    return started_ - began;
  }

  // Counts a command that has run.
  void count_call(const Client& client, storage::Db db, const Command& command, Args args,
                  std::int64_t ticks) noexcept {
    const std::uint64_t nanos = shared_.ticks.nanos(ticks);
    stats_.commands[command.id].add_call(nanos);
    if (sampling_.tick()) [[unlikely]] {
      sample_key(client, db, command, args);
    }
    if (nanos >= slow_nanos_) [[unlikely]] {
      record_slow_call(client, command, args, nanos / 1000);
    }
  }
  void count_if_error(const Command& command, std::string_view reply) noexcept {
    if (reply.starts_with('-')) stats_.add_failure(command.id, reply.substr(1));
  }
  // Counts a command that was refused before it ran. It is null if it is unknown.
  void count_rejection(const Command* command, std::string_view error) noexcept {
    if (command != nullptr) stats_.commands[command->id].rejected += 1;
    stats_.add_error(error);
  }
  void count_changes(std::uint64_t changes) noexcept { stats_.changes += changes; }

  // These two go around a handler. MONITOR shows a script before the commands that it runs, and
  // anything else, EXEC included, after it has run.
  void begin_command(const Context& c) noexcept;
  void end_command(const Context& c, std::string_view reply, std::int64_t ticks) noexcept;
  // The commands inside a tentative request are counted only here, unless it has been undone.
  void end_try(bool undone) noexcept;
  // A command that blocks is counted only here, when its wait ends. Its time is what it ran for
  // before the wait, and `ticks` after it.
  void end_wait(const Waiter& waiter, std::int64_t ticks = 0) noexcept;

 private:
  struct HeldCall {
    std::size_t command;
    std::uint64_t nanos;
    std::string error;
  };

  [[nodiscard]] bool hold(const Context& c, std::string_view reply, std::int64_t ticks) noexcept;
  [[gnu::noinline]] void sample_key(const Client& client, storage::Db db, const Command& command,
                                    Args args) noexcept;
  void record_slow_call(const Client& client, const Command& command, Args args,
                        std::uint64_t micros) noexcept;

  Server& server_;
  SharedState& shared_;
  const SettingsView& settings_;
  WorkerStats& stats_;
  std::uint64_t slow_nanos_ = 0;  // the least that the slow log or the latency monitor wants
  std::int64_t started_ = 0;
  std::vector<HeldCall> held_;
  SamplingClock sampling_;
};

}  // namespace dewar::server
