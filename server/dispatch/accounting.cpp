#include "server/dispatch/accounting.h"

#include "server/dispatch/context.h"
#include "storage/base/no_fail.h"

namespace dewar::server {

void Accounting::adopt_settings() noexcept {
  constexpr std::uint64_t kNever = UINT64_MAX / 1'000'000;
  const auto logged_micros = static_cast<std::uint64_t>(settings_->slowlog_log_slower_than);
  const std::uint64_t sampled_millis = settings_->latency_monitor_threshold;
  slow_nanos_ =
      std::min(std::min(logged_micros, kNever) * 1000,
               (sampled_millis == 0 ? kNever : std::min(sampled_millis, kNever)) * 1'000'000);
}

void Accounting::begin_command(const Context& c) noexcept {
  if (c.command.has(kScript) && shared_.modes.has(kMonitored)) [[unlikely]] {
    shared_.monitors.show(c.client(), false, c.db, c.command.name, c.args);
  }
}

void Accounting::end_command(const Context& c, std::string_view reply,
                             std::int64_t ticks) noexcept {
  if (c.execution().tentative && hold(c, reply, ticks)) return;
  const std::optional<BlockRequest>& block = c.execution().block;
  if (!block || block->hand_over != nullptr) [[likely]] {
    count_call(c.client(), c.db, c.command, c.args, ticks);
  }
  if (c.error_counted()) [[unlikely]] {
    stats_.commands[c.command.id].failed += 1;
  } else {
    count_if_error(c.command, reply);
  }
  if (shared_.modes.has(kMonitored) && !c.command.has(kAdmin | kSkipMonitor | kScript))
      [[unlikely]] {
    shared_.monitors.show(c.client(), c.in_script(), c.db, c.command.name, c.args);
  }
}

// False if it is to be counted at once. A slow one is, since it has been slow whatever follows.
bool Accounting::hold(const Context& c, std::string_view reply, std::int64_t ticks) noexcept {
  constexpr std::size_t kMostHeld = 4096;
  const std::uint64_t nanos = shared_.ticks.nanos(ticks);
  if ((!c.in_exec() && !c.in_script()) || c.error_counted() || nanos >= slow_nanos_ ||
      held_.size() == kMostHeld)
    return false;
  return best_effort([&] {
    held_.push_back({c.command.id, nanos, std::string(reply.starts_with('-') ? reply : "")});
  });
}

void Accounting::end_try(bool undone) noexcept {
  for (const HeldCall& call : std::span(held_).first(undone ? 0 : held_.size())) {
    stats_.commands[call.command].add_call(call.nanos);
    if (!call.error.empty())
      stats_.add_failure(call.command, std::string_view(call.error).substr(1));
  }
  held_.clear();
}

void Accounting::end_wait(const Waiter& waiter, std::int64_t ticks) noexcept {
  count_call(*waiter.client, waiter.db, waiter.request.command(), waiter.request.args(),
             waiter.ticks_run + ticks);
}

// A script's keys are sampled in its calls, and OBJECT and MEMORY are how hot keys are looked for.
void Accounting::sample_key(const Client& client, storage::Db db, const Command& command,
                            Args args) noexcept {
  const std::int64_t nanos = steady_nanos();
  std::uint64_t uses = sampling_.take(nanos);
  const KeyPositions& at = command.keys;
  const bool only_peeks = at.first_flags == kPeeks;
  if (at.first == 0 || command.has(kNoKeyspace) || (only_peeks && command.parent != nullptr))
    return;
  const auto argc = static_cast<int>(args.size());
  const int last = std::min(at.last < 0 ? argc + at.last : at.last, argc - 1);
  if (at.first > last) return;
  const int step = std::max(at.step, 1);
  const std::uint32_t keys = (last - at.first) / step + 1;
  const std::string_view key = args[at.first + step * sampling_.random_below(keys)];
  uses *= keys;
  shared_.hot_keys.recent.add(db, key, uses, nanos / 1'000'000);
  if (!only_peeks && !client.has(kNoTouch))
    shared_.hot_keys.lasting.add(db, key, uses, nanos / 1'000'000);
}

void Accounting::record_slow_call(const Client& client, const Command& command, Args args,
                                  std::uint64_t micros) noexcept {
  const Settings& now = *settings_;
  const auto took = static_cast<std::int64_t>(micros);
  best_effort([&] {
    if (now.slowlog_log_slower_than >= 0 && took >= now.slowlog_log_slower_than &&
        !command.has(kSkipSlowLog)) {
      SlowLog::Entry entry;
      entry.unix_seconds = unix_micros() / 1'000'000;
      entry.microseconds = took;
      entry.args = abridge(command.name, args);
      entry.client_address = client.origin.address;
      entry.client_name = client.labels().name;
      server_.slow_log().add(std::move(entry), now.slowlog_max_len);
    }
    const std::uint64_t threshold = now.latency_monitor_threshold;
    if (threshold != 0 && micros / 1000 >= threshold && server_.on_latency) {
      server_.on_latency(command, micros / 1000);
    }
  });
}

}  // namespace dewar::server
