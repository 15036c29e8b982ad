#include "server/admin/metric_table.h"

#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>

#include "server/admin/metrics.h"
#include "server/base/host.h"
#include "server/config/table.h"
#include "server/dispatch/shared_state.h"
#include "server/lua/status.h"

namespace dewar::server {
namespace {

// Prometheus gets the buckets up to 2^22 microseconds, about 4 seconds.
constexpr std::size_t kExportedBuckets = 23;

std::string executable_path() {
  char path[PATH_MAX];
  return {path, static_cast<std::size_t>(
                    std::max<ssize_t>(0, readlink("/proc/self/exe", path, sizeof path)))};
}

double in_seconds(const timeval& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

std::string with_two_decimals(double value) { return fmt::format("{:.2f}", value); }

// clang-format off
Metrics server_metrics(Server& server, const Reading& now) {
  const Admin& admin = server.extension<Admin>();
  const Settings& settings = *now.settings;
  utsname system{};
  uname(&system);
  const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
  return {
      {"redis_version", settings.compat_version},
      {"dewar_version", DEWAR_VERSION},
      {"", 1, "build_info{version=\"" DEWAR_VERSION "\"}", "Dewar's version."},
      {"redis_mode", "standalone"},
      {"os", fmt::format("{} {} {}", +system.sysname, +system.release, +system.machine)},
      {"arch_bits", sizeof(void*) * CHAR_BIT},
      {"multiplexing_api", "libevent"},
      {"process_id", getpid()},
      {"process_supervised", is_supervised() ? "systemd" : "no"},
      {"run_id", now.run_id},
      {"tcp_port", settings.port != 0 ? settings.port : settings.tls_port},
      {"server_time_usec", since_1970 / std::chrono::microseconds(1)},
      {"uptime_in_seconds", now.uptime_seconds, "uptime_seconds", "Time since the start."},
      {"uptime_in_days", now.uptime_seconds / 86400},
      {"executable", executable_path()},
      {"config_file", settings.config_file},
      {"threads", settings.threads, "threads", "Worker threads."},
      {"stalled_workers", server.stalled_workers(), "stalled_workers", "Workers that have been stuck for stall-threshold."},
      {"upgrades_done", admin.upgrades_done.get(), "upgrades_total{result=\"done\"}", "Upgrades in place of this process."},
      {"upgrades_refused", admin.upgrades_refused.get(), "upgrades_total{result=\"refused\"}"},
  };
}

Metrics client_metrics(Server& /*server*/, const Reading& now) {
  const ServerStats& s = now.stats;
  return {
      {"connected_clients", s.connected_clients, "connected_clients", "Open connections."},
      {"maxclients", now.settings->maxclients, "max_clients", "The limit on connections."},
      {"blocked_clients", s.blocked_clients, "blocked_clients", "Clients in a blocking command."},
      {"tracking_clients", s.tracking_clients, "tracking_clients", "Clients with CLIENT TRACKING on."},
      {"pubsub_clients", s.pubsub_clients, "pubsub_clients", "Clients with a subscription."},
      {"total_watched_keys", s.watched_keys},
      {"total_blocking_keys", s.blocking_keys},
      {"total_blocking_keys_on_nokey", s.needed_blocking_keys},
  };
}

// used_memory is the pool's, so that it compares with maxmemory as it does in Redis.
Metrics memory_metrics(Server& server, const Reading& now) {
  const std::uint64_t maxmemory = now.settings->maxmemory;
  const std::uint64_t limit = std::min(maxmemory == 0 ? UINT64_MAX : maxmemory, now.store.pool_size);
  const std::uint64_t resident = resident_memory();
  const std::uint64_t in_use = now.store.pool_used + now.store.index_bytes + now.store.dram_used;
  const ScriptStats lua = script_stats(server);
  return {
      {"used_memory", now.store.pool_used},
      {"used_memory_human", human_bytes(now.store.pool_used)},
      {"used_memory_rss", resident, "resident_memory_bytes", "Resident memory, with the pool's pages."},
      {"used_memory_rss_human", human_bytes(resident)},
      {"used_memory_peak", now.peak_pool_used},
      {"used_memory_peak_human", human_bytes(now.peak_pool_used)},
      {"used_memory_dataset", now.store.pool_used},
      {"total_system_memory", physical_memory()},
      {"total_system_memory_human", human_bytes(physical_memory())},
      {"used_memory_lua", lua.eval_vm_bytes},
      {"used_memory_vm_eval", lua.eval_vm_bytes},
      {"used_memory_vm_functions", lua.function_vm_bytes},
      {"used_memory_vm_total", lua.eval_vm_bytes + lua.function_vm_bytes, "lua_memory_bytes", "Memory of the Lua interpreters."},
      {"used_memory_scripts_eval", lua.script_source_bytes},
      {"used_memory_functions", lua.library_source_bytes},
      {"used_memory_scripts", lua.script_source_bytes + lua.library_source_bytes},
      {"number_of_cached_scripts", lua.cached_scripts, "cached_scripts", "Scripts in the script cache."},
      {"number_of_functions", lua.functions},
      {"number_of_libraries", lua.libraries},
      {"maxmemory", limit, "maxmemory_bytes", "How much of the pool may be filled."},
      {"maxmemory_human", human_bytes(limit)},
      {"maxmemory_policy", config::name(now.settings->maxmemory_policy)},
      {"mem_fragmentation_ratio", fmt::format("{:.2f}", static_cast<double>(resident) / static_cast<double>(std::max<std::uint64_t>(in_use, 1)))},
      {"mem_clients_normal", now.stats.client_buffer_bytes, "client_buffer_bytes", "What clients hold, as maxmemory-clients counts it."},
      {"mem_allocator", storage::dram::allocator_name()},
      {"lazyfree_pending_objects", now.store.pending_frees},
  };
}

Metrics persistence_metrics(Server& server, const Reading& now) {
  const Saver::Status& saves = now.saves;
  return {
      {"loading", server.shared().modes.has(kLoading)},
      {"async_loading", 0},
      {"rdb_changes_since_last_save", now.stats.changes - saves.changes_saved},
      {"rdb_bgsave_in_progress", saves.busy()},
      {"rdb_last_save_time", saves.last_save_time},
      {"rdb_last_bgsave_status", saves.last_ok ? "ok" : "err"},
      {"rdb_last_bgsave_time_sec", saves.last_seconds},
      {"rdb_saves", saves.finished},
      {"rdb_last_load_keys_loaded", server.store().report().recovered_keys},
      {"aof_enabled", 0},
      {"aof_rewrite_in_progress", 0},
      {"aof_rewrite_scheduled", 0},
  };
}

Metrics stats_metrics(Server& server, const Reading& now) {
  const ServerStats& s = now.stats;
  return {
      {"total_connections_received", s.connections_received, "connections_received_total", "Connections accepted."},
      {"total_commands_processed", s.commands_processed, "commands_processed_total", "Commands run."},
      {"instantaneous_ops_per_sec", std::llround(now.commands_per_second)},
      {"total_net_input_bytes", s.net_input_bytes, "net_input_bytes_total", "Bytes read from clients."},
      {"total_net_output_bytes", s.net_output_bytes, "net_output_bytes_total", "Bytes sent to clients."},
      {"instantaneous_input_kbps", with_two_decimals(now.input_bytes_per_second / 1024)},
      {"instantaneous_output_kbps", with_two_decimals(now.output_bytes_per_second / 1024)},
      {"rejected_connections", s.rejected_connections, "connections_rejected_total", "Connections refused."},
      {"sync_full", now.syncs.full, "syncs_total{kind=\"full\"}", "Requests of replicas and backups, by outcome."},
      {"sync_partial_ok", now.syncs.partial, "syncs_total{kind=\"partial\"}"},
      {"sync_partial_err", now.syncs.partial_refused, "syncs_total{kind=\"partial_refused\"}"},
      {"total_net_repl_input_bytes", now.syncs.input_bytes},
      {"total_net_repl_output_bytes", now.syncs.output_bytes},
      {"expired_keys", now.store.expired, "expired_keys_total", "Keys removed by their TTL."},
      {"expired_subkeys", now.store.expired_fields, "expired_fields_total", "Hash fields removed by their TTL."},
      {"evicted_keys", now.store.evicted, "evicted_keys_total", "Keys removed to make room."},
      {"evicted_scripts", script_stats(server).evicted_scripts},
      {"scripts_run_in_parallel", now.stats.parallel_scripts, "scripts_run_in_parallel_total",
       "Scripts that held only the locks of their keys."},
      {"keyspace_hits", now.store.dram_hits + now.store.pool_hits},
      {"keyspace_misses", now.store.misses, "misses_total", "Reads that found no key."},
      {"pubsub_channels", s.pubsub_channels},
      {"pubsub_patterns", s.pubsub_patterns},
      {"pubsubshard_channels", s.pubsub_shard_channels},
      {"tracking_total_keys", s.tracking_keys, "tracking_keys", "Keys remembered for CLIENT TRACKING."},
      {"tracking_total_items", s.tracking_items},
      {"tracking_total_prefixes", s.tracking_prefixes},
      {"total_error_replies", s.error_replies},
      {"total_protocol_errors", s.protocol_errors, "protocol_errors_total", "Malformed requests."},
      {"total_reads_processed", s.reads_processed},
      {"total_writes_processed", s.writes_processed},
      {"client_query_buffer_limit_disconnections", s.query_buffer_disconnections,
       "clients_dropped_total{limit=\"query_buffer\"}", "Clients closed for passing a limit."},
      {"client_output_buffer_limit_disconnections", s.output_buffer_disconnections,
       "clients_dropped_total{limit=\"output_buffer\"}"},
      {"client_timeout_disconnections", s.idle_disconnections, "clients_dropped_total{limit=\"timeout\"}"},
      {"evicted_clients", s.evicted_clients, "clients_dropped_total{limit=\"maxmemory_clients\"}"},
      {"acl_access_denied_auth", s.auth_failures, "auth_failures_total", "Wrong passwords."},
      {"acl_access_denied_cmd", s.denied_commands, "acl_denials_total{reason=\"command\"}",
       "Requests that their user may not make."},
      {"acl_access_denied_key", s.denied_keys, "acl_denials_total{reason=\"key\"}"},
      {"acl_access_denied_channel", s.denied_channels, "acl_denials_total{reason=\"channel\"}"},
  };
}

Metrics tier_metrics(Server& server, const Reading& now) {
  const storage::StartReport& start = server.store().report();
  const bool in_place = server.store().is_at_its_path();
  const storage::Stats& s = now.store;
  return {
      {"pool_medium", start.medium},
      {"pool_is_pmem", start.is_pmem, "pool_is_pmem", "1 if the pool is on persistent memory."},
      {"pool_survives_kill", start.survives_kill && in_place, "pool_survives_kill", "1 if keys survive kill -9."},
      {"pool_survives_power_loss", start.survives_power_loss && in_place, "pool_survives_power_loss",
       "1 if keys survive a power cut."},
      {"pool_size", s.pool_size, "pool_size_bytes", "The pool's capacity."},
      {"pool_used", s.pool_used, "pool_used_bytes", "Pool slots that hold records."},
      {"pool_start", name(start.start)},
      {"", 1, fmt::format("pool_info{{medium=\"{}\",start=\"{}\"}}", start.medium, name(start.start)),
       "What the pool is on, and how it came up."},
      {"pool_recovered_keys", start.recovered_keys, "pool_recovered_keys", "Keys found at the start."},
      {"pool_recovery_ms", with_two_decimals(start.recovery_ms)},
      {"", start.recovery_ms / 1000, "pool_recovery_seconds", "How long finding them took."},
      {"pool_verified_records", s.verified_records, "pool_verified_records_total",
       "Records from an earlier run whose checksum has been read."},
      {"pool_corrupt_records", s.corrupt_records, "pool_corrupt_records_total",
       "Records dropped as damaged."},
      {"pool_quarantined_bytes", s.quarantined_bytes, "pool_quarantined_bytes",
       "Room given up after media errors."},
      {"pool_relocated_records", s.relocated, "pool_relocated_records_total",
       "Records moved to empty a sparse chunk."},
      {"pool_compacted_parts", s.count_of(storage::PartEvent::Compaction) + s.count_of(storage::PartEvent::Merge), "pool_compacted_parts_total",
       "Parts of collections rewritten to give back the room of removed elements."},
      {"pool_converted_values", s.count_of(storage::PartEvent::Conversion) + s.count_of(storage::PartEvent::StagedConversion), "pool_converted_values_total",
       "Values that the first release logged, written again in parts."},
      {"pool_syncs", s.syncs, "pool_syncs_total", "Commits under pool-sync always."},
      {"dram_size", now.settings->dram_size, "dram_size_bytes", "The hot tier's budget."},
      {"dram_used", s.dram_used, "dram_used_bytes", "DRAM that the hot tier holds."},
      {"dram_keys", s.dram_keys, "dram_keys", "Keys with a copy in DRAM."},
      {"dram_hits", s.dram_hits, "hits_total{tier=\"dram\"}", "Reads that found their key."},
      {"pool_hits", s.pool_hits, "hits_total{tier=\"pool\"}"},
      {"pool_disk_hits", s.disk_hits, "pool_disk_hits_total",
       "Those of the pool's hits whose record came from the disk. The rest were in memory."},
      {"pool_in_memory", s.all_in_memory ? 1 : 0, "pool_in_memory",
       "1 if all that the pool uses was in memory at the last look."},
      {"pool_disk_waits", now.stats.disk_waits, "pool_disk_waits_total",
       "Times that a request was put off while its pages were read."},
      {"pool_disk_reads", s.disk_reads, "pool_disk_reads_total", "Reads from the disk for requests, expiry and the scrub."},
      {"pool_disk_read_bytes", s.disk_read_bytes, "pool_disk_read_bytes_total", "The bytes in those reads."},
      {"pool_disk_read_errors", s.disk_read_errors, "pool_disk_read_errors_total", "Those reads that failed."},
      {"index_bytes", s.index_bytes, "index_bytes", "DRAM that the index holds."},
      {"index_max_keys", s.max_keys, "index_max_keys", "Keys that index-size allows."},
  };
}
// clang-format on

Metrics cpu_metrics(Server& /*server*/, const Reading& /*now*/) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return {
      {"used_cpu_sys", in_seconds(usage.ru_stime), "cpu_seconds_total{mode=\"system\"}",
       "CPU time used."},
      {"used_cpu_user", in_seconds(usage.ru_utime), "cpu_seconds_total{mode=\"user\"}"},
      {"used_cpu_sys_children", 0.0},
      {"used_cpu_user_children", 0.0},
  };
}

Metrics module_metrics(Server& /*server*/, const Reading& /*now*/) { return {}; }

Metrics cluster_metrics(Server& /*server*/, const Reading& /*now*/) {
  return {{"cluster_enabled", 0}};
}

// Only a family's first row has its help.
std::string_view help_if_first(const Metrics& rows, std::string_view help) {
  return rows.empty() ? help : "";
}

Metrics command_metrics(Server& server, const Reading& now) {
  Metrics calls;
  Metrics errors;
  for (const Command& command : server.commands().all()) {
    const CommandStats& s = now.stats.commands[command.id];
    if (s.calls + s.rejected + s.failed == 0) continue;
    const double each = static_cast<double>(s.nanoseconds) / 1000 /
                        static_cast<double>(std::max<std::uint64_t>(s.calls, 1));
    calls.push_back({"", s.calls,
                     fmt::format("command_calls_total{{command=\"{}\"}}", command.name),
                     help_if_first(calls, "Calls of each command.")});
    calls.push_back(
        {fmt::format("cmdstat_{}", command.name),
         fmt::format("calls={},usec={},usec_per_call={:.2f},rejected_calls={},failed_calls={}",
                     s.calls, s.nanoseconds / 1000, each, s.rejected, s.failed)});
    errors.push_back(
        {"", s.rejected + s.failed,
         fmt::format("command_errors_total{{command=\"{}\"}}", command.name),
         help_if_first(errors, "Requests for each command that were refused or failed.")});
  }
  calls.insert(calls.end(), errors.begin(), errors.end());
  return calls;
}

Metrics error_metrics(Server& /*server*/, const Reading& now) {
  Metrics rows;
  for (const auto& [code, count] : now.stats.errors) {
    rows.push_back({"", count, fmt::format("errors_total{{code=\"{}\"}}", code),
                    help_if_first(rows, "Error replies, by their first word.")});
    rows.push_back({"errorstat_" + code, fmt::format("count={}", count)});
  }
  return rows;
}

void add_histogram(Metrics& rows, std::string_view command, const CommandStats& s,
                   std::uint64_t timed) {
  const auto series = [command](std::string_view part, const std::string& bound = {}) {
    return fmt::format("command_duration_seconds_{}{{command=\"{}\"{}}}", part, command,
                       bound.empty() ? "" : ",le=\"" + bound + "\"");
  };
  std::uint64_t below = 0;
  for (std::size_t i = 0; i < kExportedBuckets; ++i) {
    below += s.histogram[i];
    rows.push_back({"", below,
                    series("bucket", fmt::format("{}", static_cast<double>(1U << i) / 1e6)),
                    help_if_first(rows, "Time spent running each command.")});
  }
  rows.push_back({"", timed, series("bucket", "+Inf")});
  rows.push_back({"", static_cast<double>(s.nanoseconds) / 1e9, series("sum")});
  rows.push_back({"", timed, series("count")});
}

Metrics latency_metrics(Server& server, const Reading& now) {
  Metrics rows;
  if (!now.settings->latency_tracking) return rows;
  for (const Command& command : server.commands().all()) {
    const CommandStats& s = now.stats.commands[command.id];
    const std::uint64_t timed =
        std::accumulate(s.histogram.begin(), s.histogram.end(), std::uint64_t{0});
    if (timed == 0) continue;
    add_histogram(rows, command.name, s, timed);
    config::Words shown;
    for (const double percent : now.settings->latency_tracking_info_percentiles) {
      shown.push_back(fmt::format("p{}={:.3f}", percent, latency_percentile(s, percent)));
    }
    if (shown.empty()) continue;
    rows.push_back(
        {fmt::format("latency_percentiles_usec_{}", command.name), config::join(shown, ",")});
  }
  return rows;
}

Metrics keyspace_metrics(Server& /*server*/, const Reading& now) {
  Metrics keys;
  Metrics expiring;
  for (storage::Db db = 0; db < storage::kDatabases; ++db) {
    const storage::Stats::Database& s = now.store.databases[db];
    if (s.keys == 0 && db != 0) continue;
    keys.push_back({"", s.keys, fmt::format("keys{{db=\"{}\"}}", db),
                    help_if_first(keys, "Keys in each database.")});
    expiring.push_back({"", s.expiring, fmt::format("expiring_keys{{db=\"{}\"}}", db),
                        help_if_first(expiring, "Those with a TTL.")});
    if (s.keys == 0) continue;
    // Parsers expect avg_ttl, and Redis too says 0 when it has no estimate.
    keys.push_back(
        {fmt::format("db{}", db), fmt::format("keys={},expires={},avg_ttl=0,subexpiry={}", s.keys,
                                              s.expiring, s.with_expiring_fields)});
  }
  keys.insert(keys.end(), expiring.begin(), expiring.end());
  return keys;
}

constexpr MetricSection kMetricSections[] = {
    {"Server", server_metrics},           {"Clients", client_metrics},
    {"Memory", memory_metrics},           {"Tiers", tier_metrics},
    {"Persistence", persistence_metrics}, {"Stats", stats_metrics},
    {"Replication", replication_metrics}, {"CPU", cpu_metrics},
    {"Modules", module_metrics},          {"Commandstats", command_metrics, false},
    {"Errorstats", error_metrics},        {"Latencystats", latency_metrics, false},
    {"Cluster", cluster_metrics},         {"Keyspace", keyspace_metrics},
};

}  // namespace

MetricValue::MetricValue(double number) : text(fmt::format("{:.6f}", number)) {}

std::span<const MetricSection> metric_sections() { return kMetricSections; }

}  // namespace dewar::server
