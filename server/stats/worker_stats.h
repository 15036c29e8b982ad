// One worker's counters. No other thread writes them, so counting shares no cache line.
#pragma once

#include <algorithm>
#include <bit>
#include <mutex>
#include <string_view>

#include "server/stats/stats.h"
#include "storage/base/relaxed.h"

namespace dewar::server {

using Counter = Relaxed<std::uint64_t>;

struct alignas(64) CommandCounters {
  Counter nanoseconds;
  Counter rejected;
  Counter failed;
  std::array<Counter, CommandStats::kBuckets> histogram;  // its sum is the number of calls

  void add_call(std::uint64_t nanos) {
    nanoseconds += nanos;
    if (nanos < 1000) [[likely]] {
      histogram[0] += 1;
    } else {
      histogram[std::min<std::size_t>(std::bit_width(nanos / 1000), histogram.size() - 1)] += 1;
    }
  }
};

class alignas(64) WorkerStats {
 public:
  explicit WorkerStats(std::size_t command_count) : commands(command_count) {}

  // These two count an error reply. `error` starts with its code.
  void add_error(std::string_view error) noexcept;
  void add_failure(std::size_t command_id, std::string_view error) noexcept {
    commands[command_id].failed += 1;
    add_error(error);
  }
  void add_to(ServerStats& sum) const;

  Counter net_input_bytes;
  Counter net_output_bytes;
  Counter reads;
  Counter writes;
  Counter changes;
  Counter protocol_errors;
  Counter auth_failures;
  Counter denied_commands;
  Counter denied_keys;
  Counter denied_channels;
  Counter query_buffer_disconnections;
  Counter output_buffer_disconnections;
  Counter idle_disconnections;
  Counter disk_waits;
  Counter evicted_clients;
  Counter parallel_scripts;
  Counter postponed_clients;              // as of now
  std::vector<CommandCounters> commands;  // by Command::id

 private:
  Counter error_replies_;
  mutable std::mutex errors_mutex_;
  std::map<std::string, std::uint64_t, std::less<>> errors_;
};

// Subtracts the counts of an earlier time from `stats`.
void subtract_counts(ServerStats& stats, const ServerStats& earlier);

}  // namespace dewar::server
