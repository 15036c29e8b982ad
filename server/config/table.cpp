#include "server/config/table.h"

#include <fmt/core.h>

#include "server/config/codecs.h"
#include "storage/store.h"

namespace dewar::server::config {
namespace {

using S = Settings;
using enum Changes;

constexpr std::string_view kPolicyNames =
    "allkeys-lru|allkeys-lfu|allkeys-random|volatile-lru|volatile-lfu|volatile-random|"
    "volatile-ttl|noeviction";
constexpr std::string_view kPoolMemoryNames = "dram|kmem";
constexpr std::string_view kDumpDialectNames = "redis|valkey";
constexpr std::string_view kPoolOnDamageNames = "refuse|format";
constexpr std::string_view kPoolPreloadNames = "auto|yes|no";
constexpr std::string_view kPoolSyncNames = "no|always|everysec";
constexpr std::string_view kPubSubDefaultNames = "resetchannels|allchannels";
constexpr std::string_view kTlsAuthNames = "no|yes|optional";
constexpr std::string_view kLogLevelNames = "debug|verbose|notice|warning|nothing";

// clang-format off
const Setting kNetworkSettings[] = {
    {"bind", AtStart, kBindCodec,
     "Addresses to listen on. * is every IPv4 address and ::* every IPv6 address. A leading - lets "
     "an address be absent."},
    {"port", AtStart, port<&S::port>(), "The TCP port. 0 turns it off."},
    {"unixsocket", AtStart, text<&S::unixsocket>("path"), "A Unix socket to listen on as well."},
    {"unixsocketperm", AtStart, kSocketModeCodec, "Its mode. 0 leaves that to the umask."},
    {"tcp-backlog", AtStart, number<&S::tcp_backlog>(), "Connections that may wait to be accepted."},
    {"tcp-keepalive", AnyTime, number<&S::tcp_keepalive, 0, 32767>("seconds"),
     "Silence after which a new connection's peer is probed. 0 turns that off."},
    {"threads", AtStart, number<&S::threads, 0, 256>(),
     "Worker threads. 0 is the CPUs that the process may use, within its cgroup's quota."},
};

const Setting kPoolSettings[] = {
    {"dir", AtStart, text<&S::dir>("path"),
     "The working folder. Other settings' relative paths start here."},
    {"pool-path", AtStart, text<&S::pool_path>("path"),
     "The pool's file or DAX device. Empty keeps the pool in memory, so nothing survives a restart."},
    {"pool-size", AnyTime, size<&S::pool_size, 0, storage::kMaxPoolBytes>(),
     "The pool's capacity. 0 leaves a device or an existing pool at its own size, and makes a new "
     "one as large as maxmemory, or 1gb without that. It can grow, but not shrink."},
    {"pool-memory", AtStart, choice<&S::pool_memory, kPoolMemoryNames>(),
     "Where a pool with an empty pool-path lives: DRAM, or CXL or persistent memory that is online "
     "as system RAM."},
    {"pool-sync", AtStart, choice<&S::pool_sync, kPoolSyncNames>(),
     "When a pool in an ordinary file is synced. With always, that is before each reply. With everysec, "
     "a power cut loses two seconds at most. Either adds a redo log of up to 64mb to the file. DAX "
     "needs no sync."},
    {"pool-preload", AtStart, choice<&S::pool_preload, kPoolPreloadNames>(),
     "Whether a pool on a disk is read into memory after a start. auto does so only if it fits."},
    {"pool-max-downtime", AtStart, number<&S::pool_max_downtime>("seconds"),
     "Start empty after being down for longer than this, having missed invalidations. 0 is no limit."},
    {"pool-on-damage", AtStart, choice<&S::pool_on_damage, kPoolOnDamageNames>(),
     "What a start does with a pool of its own that it cannot open, such as a truncated one. format "
     "starts empty. A foreign file or a newer format is always refused."},
    {"databases", AtStart, number<&S::databases, 1>(),
     "How many databases SELECT may choose from, up to 64."},
};

const Setting kMemorySettings[] = {
    {"maxmemory", AnyTime, size<&S::maxmemory>(),
     "How much of the pool keys and values may fill. 0 is all of it."},
    {"maxmemory-policy", AnyTime, choice<&S::maxmemory_policy, kPolicyNames>(),
     "Which keys give way when that is full. The lru and lfu names choose the same scan-resistant "
     "policy."},
    {"dram-size", AnyTime, size<&S::dram_size>(), "The hot tier's budget. 0 turns copies off."},
    {"spill-threshold", AnyTime, size<&S::spill_threshold>(),
     "Values from this size start in the pool alone, and get a DRAM copy only if they prove hot."},
    {"index-size", AnyTime, size<&S::index_size>(),
     "DRAM for the index, which bounds the number of keys. 0 is an eighth of the pool, and at least "
     "16mb."},
};

const Setting kAccessSettings[] = {
    {"requirepass", AnyTime, kPasswordCodec, "The default user's password. Empty asks for none."},
    {"aclfile", AtStart, text<&S::aclfile>("path"),
     "A file of users, in place of user lines. ACL LOAD reads it again, and ACL SAVE writes it."},
    {"acl-pubsub-default", AnyTime, choice<&S::acl_pubsub_default, kPubSubDefaultNames>(),
     "Whether a new user or selector starts with no channels, or with all."},
    {"acllog-max-len", AnyTime, number<&S::acllog_max_len>(), "Entries that ACL LOG keeps."},
    {"protected-mode", AnyTime, yes_or_no<&S::protected_mode>(),
     "While the default user has no password, refuse clients from other machines."},
    {"tls-port", AtStart, port<&S::tls_port>(), "The TLS port. 0 turns it off."},
    {"tls-cert-file", Reread, text<&S::tls_cert_file>("path"), "The server's certificate chain, in PEM."},
    {"tls-key-file", Reread, text<&S::tls_key_file>("path"), "Its private key."},
    {"tls-key-file-pass", AnyTime, text<&S::tls_key_file_pass>("password", Form::Secret),
     "The key's passphrase, if it has one."},
    {"tls-ca-cert-file", Reread, text<&S::tls_ca_cert_file>("path"),
     "The authorities that sign clients' certificates."},
    {"tls-ca-cert-dir", Reread, text<&S::tls_ca_cert_dir>("path"), "The same, as a hashed folder."},
    {"tls-auth-clients", AnyTime, choice<&S::tls_auth_clients, kTlsAuthNames>(),
     "Whether a client must show a certificate."},
    {"tls-protocols", AnyTime, kTlsProtocolsCodec, "TLSv1.2, TLSv1.3 or both. Empty is both."},
    {"tls-ciphers", AnyTime, text<&S::tls_ciphers>("list"), "Ciphers for TLS 1.2, in OpenSSL's syntax."},
    {"tls-ciphersuites", AnyTime, text<&S::tls_ciphersuites>("list"), "Cipher suites for TLS 1.3."},
    {"tls-prefer-server-ciphers", AnyTime, yes_or_no<&S::tls_prefer_server_ciphers>(),
     "Choose a cipher in the server's order, not the client's."},
};

const Setting kReplicationSettings[] = {
    {"replicaof", AtStart, kReplicaOfCodec,
     "The primary to follow. The REPLICAOF command changes it.", "slaveof"},
    {"masteruser", AnyTime, text<&S::masteruser>("name"),
     "The user that a replica logs in as. Empty is the default user.", "primaryuser"},
    {"masterauth", AnyTime, text<&S::masterauth>("password", Form::Secret), "Its password.", "primaryauth"},
    {"replica-read-only", AnyTime, yes_or_no<&S::replica_read_only>(),
     "Refuse clients' writes on a replica.", "slave-read-only"},
    {"replica-serve-stale-data", AnyTime, yes_or_no<&S::replica_serve_stale_data>(),
     "Answer reads on a replica whose link is down.", "slave-serve-stale-data"},
    {"replica-priority", AnyTime, number<&S::replica_priority>(),
     "Sentinel promotes the replica with the lowest. 0 is never.", "slave-priority"},
    {"replica-announced", AnyTime, yes_or_no<&S::replica_announced>(),
     "Let Sentinel tell clients of this replica."},
    {"replica-announce-ip", AnyTime, kAnnounceIpCodec,
     "The address at which others reach this server, if it is behind NAT.", "slave-announce-ip"},
    {"replica-announce-port", AnyTime, port<&S::replica_announce_port>(), "The same for its port.",
     "slave-announce-port"},
    {"repl-backlog-size", AnyTime, size<&S::repl_backlog_size>(),
     "How much of the pool keeps the latest writes for partial resyncs, up to a quarter. 0 is a "
     "sixteenth, and at most 256mb."},
    {"repl-backlog-ttl", AnyTime, number<&S::repl_backlog_ttl>("seconds"),
     "A primary that has had no replica for this long frees its backlog. 0 is never."},
    {"repl-headroom", AnyTime, number<&S::repl_headroom, 0, 90>("percent"),
     "How much of its pool a primary with a backlog leaves unused, so that its keys fit in a "
     "replica's pool of the same size."},
    {"repl-timeout", AnyTime, number<&S::repl_timeout, 1>("seconds"),
     "Either side drops a link that is silent for this long."},
    {"repl-ping-replica-period", AnyTime, number<&S::repl_ping_replica_period, 1>("seconds"),
     "How often a primary pings its replicas.", "repl-ping-slave-period"},
    {"repl-empty-primary-wait", AnyTime, number<&S::repl_empty_primary_wait>("seconds"),
     "How long a primary that had replicas, and starts empty, waits to be made a replica itself. 0 "
     "lets it empty them at once."},
    {"min-replicas-to-write", AnyTime, number<&S::min_replicas_to_write>(),
     "A primary refuses writes while it has fewer good replicas.", "min-slaves-to-write"},
    {"min-replicas-max-lag", AnyTime, number<&S::min_replicas_max_lag>("seconds"),
     "A replica is good if it has answered within this time. 0 turns the check off.",
     "min-slaves-max-lag"},
    {"tls-replication", AnyTime, yes_or_no<&S::tls_replication>(),
     "A replica connects with TLS, and announces its tls-port."},
    {"tls-client-cert-file", AtStart, text<&S::tls_client_cert_file>("path"),
     "The certificate that it shows. Empty is tls-cert-file."},
    {"tls-client-key-file", AtStart, text<&S::tls_client_key_file>("path"), "Its private key."},
    {"tls-client-key-file-pass", AtStart, text<&S::tls_client_key_file_pass>("password", Form::Secret),
     "That key's passphrase."},
    {"dbfilename", AtStart, kFileNameCodec,
     "An RDB file in dir that SAVE and BGSAVE write too. It is never loaded at a start."},
};

const Setting kClientSettings[] = {
    {"maxclients", AnyTime, number<&S::maxclients, 1>(), "Connections at one time."},
    {"maxmemory-clients", AnyTime, kClientMemoryCodec,
     "Memory that all clients together may hold, as a size or a percentage of maxmemory. Past it the "
     "largest are closed. 0 is no limit."},
    {"timeout", AnyTime, number<&S::timeout>("seconds"),
     "Close a client that is idle for this long. 0 is no limit."},
    {"proto-max-bulk-len", AnyTime, size<&S::proto_max_bulk_len, kMiB>(), "The longest argument."},
    {"proto-max-multibulk-len", AnyTime, number<&S::proto_max_multibulk_len, 16>(),
     "Arguments in one command."},
    {"proto-max-inline-len", AnyTime, size<&S::proto_max_inline_len, kKiB, kGiB>(),
     "The longest inline command."},
    {"client-query-buffer-limit", AnyTime, size<&S::client_query_buffer_limit, kMiB>(),
     "Input that one client may have waiting, and the names that it may subscribe to."},
    {"client-transaction-limit", AnyTime, size<&S::client_transaction_limit, kKiB>(),
     "What one client may queue between MULTI and EXEC, and what it may WATCH."},
    {"client-reply-backlog", AnyTime, size<&S::client_reply_backlog>(),
     "A client's requests wait while this much of its replies is unsent. 0 never holds them."},
    {"pipeline-pause", AnyTime, number<&S::pipeline_pause, 0, 1000>("microseconds"),
     "Has no effect. It is accepted so that existing configurations keep working."},
    {"busy-poll", AnyTime, number<&S::busy_poll, 0, 100'000>("microseconds"),
     "How long after a request a worker polls for the next before it sleeps. It spends CPU time to "
     "save a wake-up, which is most of a local round trip."},
    {"client-output-buffer-limit", AnyTime, kOutputLimitsCodec,
     "Drop a client of class normal, replica or pubsub whose unsent replies pass the hard size, or stay past "
     "the soft size for so many seconds. 0 is no limit."},
    {"dump-dialect", AnyTime, choice<&S::dump_dialect, kDumpDialectNames>(),
     "Whose form DUMP writes where Redis and Valkey differ, as on field TTLs. RESTORE reads both."},
    {"notify-keyspace-events", AnyTime, kKeyspaceEventsCodec,
     "Which keyspace notifications to publish, in Redis's letters."},
    {"tracking-table-max-keys", AnyTime, number<&S::tracking_table_max_keys, 0, kMaxInt64>(),
     "Keys remembered for CLIENT TRACKING. Past that, some are invalidated early. 0 is no limit."},
    {"stream-node-max-entries", AnyTime, number<&S::stream_node_max_entries, 0, kMaxInt64>(),
     "Trimming a stream with ~ removes entries in runs of this many. 0 is no limit."},
    {"stream-node-max-bytes", AnyTime, size<&S::stream_node_max_bytes>(),
     "A run is also trimmed once it has about this many bytes. 0 is no limit."},
    {"busy-reply-threshold", AnyTime, number<&S::busy_reply_threshold>("milliseconds"),
     "Once a script has run this long, other clients get BUSY and SCRIPT KILL works. 0 is never.",
     "lua-time-limit"},
    {"lua-memory-limit", AnyTime, size<&S::lua_memory_limit, kMiB>(), "Memory that Lua may hold."},
    {"compat-version", AnyTime, kVersionCodec,
     "The Redis version that HELLO and INFO report. Some clients want 7.4 for client-side caching."},
};

const Setting kMonitoringSettings[] = {
    {"metrics-port", AtStart, port<&S::metrics_port>(),
     "The HTTP port for /metrics, /ready and /live, on the bind addresses. 0 turns it off."},
    {"stall-threshold", AnyTime, number<&S::stall_threshold, 1>("seconds"),
     "/ready and /live fail while a worker has been stuck for this long."},
    {"loglevel", AnyTime, choice<&S::loglevel, kLogLevelNames>(), "The least that is logged."},
    {"logfile", AtStart, text<&S::logfile>("path"), "Where to log. Empty is standard output. SIGHUP opens it again."},
    {"pidfile", AtStart, text<&S::pidfile>("path"), "A file that holds the process id while serving."},
    {"slowlog-log-slower-than", AnyTime,
     number<&S::slowlog_log_slower_than, -1, kMaxInt64 / 1000>("microseconds"),
     "Commands that take this long go in SLOWLOG. -1 turns it off."},
    {"slowlog-max-len", AnyTime, number<&S::slowlog_max_len>(), "Entries that SLOWLOG keeps."},
    {"latency-monitor-threshold", AnyTime, number<&S::latency_monitor_threshold>("milliseconds"),
     "Events that take this long go in LATENCY HISTORY. 0 turns it off."},
    {"latency-tracking", AnyTime, yes_or_no<&S::latency_tracking>(),
     "Keep a latency histogram for each command."},
    {"latency-tracking-info-percentiles", AnyTime, kPercentilesCodec,
     "The percentiles that INFO latencystats shows."},
};
// clang-format on

constexpr Topic kTopics[] = {
    {"Network", kNetworkSettings},       {"Pool", kPoolSettings},
    {"Memory", kMemorySettings},         {"Access", kAccessSettings},
    {"Clients", kClientSettings},        {"Replication", kReplicationSettings},
    {"Monitoring", kMonitoringSettings},
};

void check_listeners(const Settings& s) {
  if ((s.bind.empty() || (s.port == 0 && s.tls_port == 0)) && s.unixsocket.empty()) {
    throw Error("nothing to listen on: set bind and port or tls-port, or unixsocket");
  }
  const auto clash = [](std::uint16_t a, std::uint16_t b) { return a != 0 && a == b; };
  if (clash(s.port, s.tls_port) || clash(s.port, s.metrics_port) ||
      clash(s.tls_port, s.metrics_port)) {
    throw Error("port, tls-port and metrics-port must differ");
  }
  if (s.tls_port != 0 && (s.tls_cert_file.empty() || s.tls_key_file.empty())) {
    throw Error("tls-port needs tls-cert-file and tls-key-file");
  }
}

void check_pool(const Settings& s) {
  if (s.pool_size != 0 && s.pool_size < storage::kMinPoolBytes) {
    throw Error(fmt::format("pool-size is {} bytes, and must be at least {}", s.pool_size,
                            format_size(storage::kMinPoolBytes)));
  }
  if (!s.dbfilename.empty() && ('/' + s.pool_path).ends_with('/' + s.dbfilename)) {
    throw Error("dbfilename must not be the name of the pool's file");
  }
  if (s.pool_memory == PoolMemory::Kmem && !s.pool_path.empty()) {
    throw Error("pool-memory kmem is for a pool in memory: set pool-path \"\" too");
  }
  if (s.pool_sync != PoolSync::No && s.pool_path.empty()) {
    throw Error(fmt::format("pool-sync {} needs a pool-path: a pool in memory survives nothing",
                            s.pool_sync == PoolSync::Always ? "always" : "everysec"));
  }
}

}  // namespace

std::string Setting::spell(const Settings& settings) const {
  const std::string value = codec.format(settings);
  if (codec.form == Form::Size) return format_size(std::stoull(value));
  if (codec.form != Form::List || value.empty()) return quote(value);
  Words words = split_blanks(value);
  for (std::string& word : words) word = quote(word);
  return join(words);
}

std::span<const Topic> topics() { return kTopics; }

const std::vector<const Setting*>& all_settings() {
  static const std::vector<const Setting*> all = [] {
    std::vector<const Setting*> found;
    for (const Topic& topic : kTopics) {
      for (const Setting& setting : topic.settings) found.push_back(&setting);
    }
    return found;
  }();
  return all;
}

const Setting* find_setting(std::string_view name) {
  for (const Setting* setting : all_settings()) {
    if (name == setting->name || (name == setting->alias && !name.empty())) return setting;
  }
  return nullptr;
}

std::string_view name(MaxmemoryPolicy policy) {
  return choice_at(kPolicyNames, static_cast<std::size_t>(policy));
}

void check_together(const Settings& settings) {
  check_listeners(settings);
  check_pool(settings);
  if (!settings.aclfile.empty() && !settings.users.empty()) {
    throw Error(settings.users.front().origin +
                ": a user cannot be defined here while aclfile is set: move it into that file");
  }
}

}  // namespace dewar::server::config
