#include "server/stats/worker_stats.h"

#include "storage/base/no_fail.h"

namespace dewar::server {

void WorkerStats::add_error(std::string_view error) noexcept {
  // Scripts can make up codes, so their number, length and alphabet are bounded.
  constexpr std::size_t kMaxCodes = 128;
  constexpr std::size_t kMaxCodeBytes = 32;
  constexpr std::string_view kAlphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";
  std::string_view code = error.substr(0, kMaxCodeBytes);
  const std::size_t end = code.find_first_not_of(kAlphabet);
  code = end != 0 && end < code.size() && code[end] == ' ' ? code.substr(0, end) : "ERR";

  error_replies_ += 1;
  const std::lock_guard lock(errors_mutex_);
  if (const auto known = errors_.find(code); known != errors_.end()) {
    ++known->second;
  } else if (errors_.size() < kMaxCodes) {
    best_effort([&] { errors_.emplace(code, 1); });
  }
}

void WorkerStats::add_to(ServerStats& sum) const {
  sum.net_input_bytes += net_input_bytes;
  sum.net_output_bytes += net_output_bytes;
  sum.reads_processed += reads;
  sum.writes_processed += writes;
  sum.changes += changes;
  sum.error_replies += error_replies_;
  sum.protocol_errors += protocol_errors;
  sum.auth_failures += auth_failures;
  sum.denied_commands += denied_commands;
  sum.denied_keys += denied_keys;
  sum.denied_channels += denied_channels;
  sum.query_buffer_disconnections += query_buffer_disconnections;
  sum.output_buffer_disconnections += output_buffer_disconnections;
  sum.idle_disconnections += idle_disconnections;
  sum.disk_waits += disk_waits;
  sum.evicted_clients += evicted_clients;
  sum.parallel_scripts += parallel_scripts;
  sum.blocked_clients += postponed_clients;

  sum.commands.resize(commands.size());
  for (std::size_t id = 0; id < commands.size(); ++id) {
    const CommandCounters& own = commands[id];
    CommandStats& total = sum.commands[id];
    total.nanoseconds += own.nanoseconds;
    total.rejected += own.rejected;
    total.failed += own.failed;
    for (std::size_t i = 0; i < own.histogram.size(); ++i) {
      const std::uint64_t calls = own.histogram[i];
      total.histogram[i] += calls;
      total.calls += calls;
      sum.commands_processed += calls;
    }
  }
  const std::lock_guard lock(errors_mutex_);
  for (const auto& [code, count] : errors_) sum.errors[code] += count;
}

void subtract_counts(ServerStats& stats, const ServerStats& earlier) {
  using S = ServerStats;
  for (const auto field :
       {&S::connections_received, &S::rejected_connections, &S::commands_processed,
        &S::net_input_bytes, &S::net_output_bytes, &S::reads_processed, &S::writes_processed,
        &S::error_replies, &S::protocol_errors, &S::auth_failures, &S::denied_commands,
        &S::denied_keys, &S::denied_channels, &S::query_buffer_disconnections,
        &S::output_buffer_disconnections, &S::idle_disconnections, &S::disk_waits,
        &S::evicted_clients, &S::parallel_scripts}) {
    stats.*field -= earlier.*field;
  }
  for (std::size_t id = 0; id < earlier.commands.size(); ++id) {
    CommandStats& now = stats.commands[id];
    const CommandStats& then = earlier.commands[id];
    now.calls -= then.calls;
    now.nanoseconds -= then.nanoseconds;
    now.rejected -= then.rejected;
    now.failed -= then.failed;
    for (std::size_t i = 0; i < now.histogram.size(); ++i) now.histogram[i] -= then.histogram[i];
  }
  for (const auto& [code, count] : earlier.errors) {
    if ((stats.errors[code] -= count) == 0) stats.errors.erase(code);
  }
}

}  // namespace dewar::server
