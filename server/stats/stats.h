// What the server counts, summed over its workers.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace dewar::server {

struct CommandStats {
  static constexpr std::size_t kBuckets = 32;

  std::uint64_t calls = 0;
  std::uint64_t nanoseconds = 0;
  std::uint64_t rejected = 0;  // refused before running
  std::uint64_t failed = 0;    // ran, and answered with an error
  // [i] counts the calls that took under 2^i microseconds, and not under half of that.
  std::array<std::uint64_t, kBuckets> histogram{};
};

struct ServerStats {
  // Counted since the start or reset_stats().
  std::uint64_t connections_received = 0;
  std::uint64_t rejected_connections = 0;
  std::uint64_t commands_processed = 0;
  std::uint64_t net_input_bytes = 0;
  std::uint64_t net_output_bytes = 0;
  std::uint64_t reads_processed = 0;
  std::uint64_t writes_processed = 0;
  std::uint64_t error_replies = 0;
  std::uint64_t protocol_errors = 0;
  std::uint64_t auth_failures = 0;
  std::uint64_t denied_commands = 0;
  std::uint64_t denied_keys = 0;
  std::uint64_t denied_channels = 0;
  std::uint64_t query_buffer_disconnections = 0;
  std::uint64_t output_buffer_disconnections = 0;
  std::uint64_t idle_disconnections = 0;
  std::uint64_t disk_waits = 0;
  std::uint64_t evicted_clients = 0;
  std::uint64_t parallel_scripts = 0;
  std::vector<CommandStats> commands;           // by Command::id
  std::map<std::string, std::uint64_t> errors;  // by code: "ERR", "WRONGTYPE"

  std::uint64_t changes = 0;  // to keys, since the start

  // As of now.
  std::uint64_t connected_clients = 0;
  std::uint64_t blocked_clients = 0;
  std::uint64_t blocking_keys = 0;
  std::uint64_t needed_blocking_keys = 0;  // those whose removal would end a wait
  std::uint64_t watched_keys = 0;
  std::uint64_t pubsub_clients = 0;
  std::uint64_t pubsub_channels = 0;
  std::uint64_t pubsub_patterns = 0;
  std::uint64_t pubsub_shard_channels = 0;
  std::uint64_t tracking_clients = 0;
  std::uint64_t tracking_keys = 0;
  std::uint64_t tracking_items = 0;
  std::uint64_t tracking_prefixes = 0;
  std::uint64_t client_buffer_bytes = 0;
};

}  // namespace dewar::server
