#include "server/config/foreign.h"

#include <algorithm>
#include <numeric>

#include "server/base/text.h"
#include "server/config/codecs.h"

namespace dewar::server::config {
namespace {

constexpr std::string_view kFollowsPoolSync = "it follows pool-sync, which changes only at a start";
constexpr std::string_view kNoClusterMode = "Dewar has no cluster mode";

constexpr InertSetting kInertSettings[] = {
    {"hash-max-listpack-entries", "512", "hash-max-ziplist-entries"},
    {"hash-max-listpack-value", "64", "hash-max-ziplist-value"},
    {"list-max-listpack-size", "-2", "list-max-ziplist-size"},
    {"list-compress-depth", "0"},
    {"set-max-intset-entries", "512"},
    {"set-max-listpack-entries", "128"},
    {"set-max-listpack-value", "64"},
    {"zset-max-listpack-entries", "128", "zset-max-ziplist-entries"},
    {"zset-max-listpack-value", "64", "zset-max-ziplist-value"},
    {"hll-sparse-max-bytes", "3000"},
    {"sanitize-dump-payload", "clients"},
    {"save", ""},
    {"hz", "10"},
    {"dynamic-hz", "yes"},
    {"activedefrag", "no"},
    {"activerehashing", "yes"},
    {"active-expire-effort", "1"},
    {"maxmemory-samples", "5"},
    {"maxmemory-eviction-tenacity", "10"},
    {"lfu-log-factor", "10"},
    {"lfu-decay-time", "1"},
    {"lazyfree-lazy-eviction", "no"},
    {"lazyfree-lazy-expire", "no"},
    {"lazyfree-lazy-server-del", "no"},
    {"lazyfree-lazy-user-del", "no"},
    {"lazyfree-lazy-user-flush", "no"},
    {"rdbcompression", "yes"},
    {"stop-writes-on-bgsave-error", "yes"},
    {"repl-diskless-sync", "yes"},
    {"repl-diskless-sync-delay", "0"},
    {"repl-diskless-load", "disabled"},
    {"appendfsync", "everysec"},
    {"appendonly", "no", "", kFollowsPoolSync},
    {"cluster-enabled", "no", "", kNoClusterMode},
};

// These are whole names and not prefixes, so that a typo such as "replica-of" is not passed over.
constexpr std::string_view kOtherDirectives =
    "active-defrag-cycle-max active-defrag-cycle-min active-defrag-cycle-us "
    "active-defrag-ignore-bytes active-defrag-max-scan-fields active-defrag-threshold-lower "
    "active-defrag-threshold-upper always-show-logo aof-load-corrupt-tail-max-size "
    "aof-load-truncated aof-rewrite-cpulist aof-rewrite-incremental-fsync aof-timestamp-enabled "
    "aof-use-rdb-preamble aof_rewrite_cpulist appenddirname appendfilename array-slice-size "
    "array-sparse-kmax array-sparse-kmin auto-aof-rewrite-min-size auto-aof-rewrite-percentage "
    "availability-zone bgsave-cpulist bgsave_cpulist bind-source-addr bio-cpulist bio_cpulist "
    "cluster-allow-pubsubshard-when-down cluster-allow-reads-when-down "
    "cluster-allow-replica-migration cluster-announce-bus-port cluster-announce-client-ipv4 "
    "cluster-announce-client-ipv6 cluster-announce-client-port cluster-announce-client-tls-port "
    "cluster-announce-hostname cluster-announce-human-nodename cluster-announce-ip "
    "cluster-announce-port cluster-announce-tls-port cluster-blacklist-ttl "
    "cluster-compatibility-sample-ratio cluster-config-file cluster-config-save-behavior "
    "cluster-databases cluster-link-sendbuf-limit cluster-manual-failover-timeout "
    "cluster-migration-barrier cluster-node-timeout cluster-ping-interval cluster-port "
    "cluster-preferred-endpoint-type cluster-replica-no-failover cluster-replica-validity-factor "
    "cluster-require-full-coverage cluster-slave-no-failover cluster-slave-validity-factor "
    "cluster-slot-migration-handoff-max-lag-bytes cluster-slot-migration-log-max-len "
    "cluster-slot-migration-write-pause-timeout cluster-slot-stats-enabled "
    "commandlog-execution-slower-than commandlog-large-reply-max-len "
    "commandlog-large-request-max-len commandlog-reply-larger-than commandlog-request-larger-than "
    "commandlog-slow-execution-max-len crash-log-enabled crash-memcheck-enabled daemonize "
    "disable-thp dual-channel-replication-enabled enable-debug-command enable-module-command "
    "enable-protected-configs events-per-io-thread extended-redis-compatibility gopher-enabled "
    "hash-seed hide-user-data-from-log ignore-warnings import-mode io-threads io-threads-do-reads "
    "jemalloc-bg-thread key-load-delay key-memory-histograms list-max-ziplist-entries "
    "list-max-ziplist-value loading-process-events-interval-bytes locale-collate log-format "
    "log-timestamp-format lookahead lua-enable-insecure-api lua-replicate-commands "
    "max-new-connections-per-cycle max-new-tls-connections-per-cycle mptcp "
    "no-appendfsync-on-rewrite oom-score-adj oom-score-adj-values prefetch-batch-max-size "
    "proc-title-template propagation-error-behavior rdb-del-sync-files rdb-key-save-delay "
    "rdb-save-incremental-fsync rdb-version-check rdbchecksum rdma-bind rdma-completion-vector "
    "rdma-port rdma-rx-size repl-disable-tcp-nodelay repl-diskless-sync-max-replicas repl-mptcp "
    "replica-full-sync-buffer-limit replica-ignore-disk-write-errors replica-ignore-maxmemory "
    "replica-lazy-flush server-cpulist server_cpulist set-proc-title shutdown-on-sigint "
    "shutdown-on-sigterm shutdown-timeout slave-ignore-maxmemory slave-lazy-flush "
    "slot-migration-max-failover-repl-bytes slowlog-entry-max-argc slowlog-entry-max-string-len "
    "socket-mark-id stream-idmp-duration stream-idmp-maxsize supervised syslog-enabled "
    "syslog-facility syslog-ident tls-auto-reload-interval tls-cluster tls-dh-params-file "
    "tls-session-cache-size tls-session-cache-timeout tls-session-caching unixsocketgroup "
    "use-exit-on-panic vset-force-single-threaded-execution watchdog-period ";

struct UnsafeDirective {
  std::string_view name;
  std::string_view why;
  const char* harmless = nullptr;  // the value that turns it off
};

constexpr UnsafeDirective kUnsafeDirectives[] = {
    {"tls-auth-clients-user", "Dewar does not log a client in by its certificate", "off"},
    {"cluster-enabled", kNoClusterMode, "no"},
    {"sentinel", "Dewar is not a Sentinel"},
    {"loadmodule", "Dewar has no modules"},
};

// Returns the edit distance: the fewest insertions, deletions and substitutions.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string InertSetting::get(const Settings& settings) const {
  if (settings.pool_sync != PoolSync::No) {
    if (name == "appendonly") return "yes";
    if (name == "appendfsync")
      return settings.pool_sync == PoolSync::Always ? "always" : "everysec";
  }
  const auto found = settings.inert.find(name);
  return found == settings.inert.end() ? std::string(initial) : found->second;
}

void InertSetting::set(Settings& settings, std::string_view value) const {
  std::string text = to_lower(parse_text(value));
  if (!fixed_because.empty()) {
    if (text != get(settings)) throw Error(std::string(fixed_because));
  } else if (name == "appendfsync") {
    // With appendonly off it means nothing, but nobody may be left thinking that writes are synced.
    const bool harmless = settings.pool_sync == PoolSync::No && (text == "no" || text == initial);
    if (!harmless && text != get(settings)) throw Error(std::string(kFollowsPoolSync));
  } else if (initial == "yes" || initial == "no") {
    text = parse_bool(value) ? "yes" : "no";
  } else if (initial.find_first_of("0123456789") != std::string_view::npos) {
    const bool is_size = name.ends_with("-bytes") || name.ends_with("-value");
    text = std::to_string(is_size ? parse_size(value, 0, kMaxInt64)
                                  : parse_integer(value, -kMaxInt64, kMaxInt64));
  }
  settings.inert[std::string(name)] = std::move(text);
}

std::span<const InertSetting> inert_settings() { return kInertSettings; }

const InertSetting* find_inert_setting(std::string_view name) {
  for (const InertSetting& setting : kInertSettings) {
    if (name == setting.name || (name == setting.alias && !name.empty())) return &setting;
  }
  return nullptr;
}

const Words& ignorable_directives() {
  static const Words all = [] {
    Words names = split_blanks(kOtherDirectives);
    for (const InertSetting& setting : kInertSettings) {
      names.emplace_back(setting.name);
      if (!setting.alias.empty()) names.emplace_back(setting.alias);
    }
    return names;
  }();
  return all;
}

bool may_ignore(std::string_view name, std::string_view value) {
  for (const UnsafeDirective& unsafe : kUnsafeDirectives) {
    if (name != unsafe.name) continue;
    if (unsafe.harmless != nullptr && equals_ignoring_case(value, unsafe.harmless)) return true;
    throw Error(std::string(unsafe.why) + ", and ignoring this would be unsafe: remove it");
  }
  const Words& names = ignorable_directives();
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::string nearest_name(std::string_view name) {
  constexpr std::size_t kLongestName = 64;
  if (name.size() > kLongestName) return {};
  std::string_view nearest;
  std::size_t least = std::max<std::size_t>(2, name.size() / 2) + 1;
  const auto consider = [&](std::string_view candidate) {
    const std::size_t distance = edit_distance(name, candidate);
    if (distance >= least || candidate.empty()) return;
    least = distance;
    nearest = candidate;
  };
  for (const Setting* setting : all_settings()) {
    consider(setting->name);
    consider(setting->alias);
  }
  for (const char* directive : {"include", "user", "rename-command"}) consider(directive);
  for (const UnsafeDirective& unsafe : kUnsafeDirectives) consider(unsafe.name);
  for (const std::string& directive : ignorable_directives()) consider(directive);
  return std::string(nearest);
}

}  // namespace dewar::server::config
