// Every setting's value. Names, ranges and help are in server/config/table.cpp.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/base/log.h"

namespace dewar::server {

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;

// These are Redis's names. Several mean the same storage::Policy.
enum class MaxmemoryPolicy : std::uint8_t {
  AllKeysLru,
  AllKeysLfu,
  AllKeysRandom,
  VolatileLru,
  VolatileLfu,
  VolatileRandom,
  VolatileTtl,
  NoEviction,
};

enum class PoolMemory : std::uint8_t { Dram, Kmem };
enum class DumpDialect : std::uint8_t { Redis, Valkey };
enum class PoolOnDamage : std::uint8_t { Refuse, Format };
enum class PoolPreload : std::uint8_t { Auto, Yes, No };
enum class PoolSync : std::uint8_t { No, Always, Everysec };
enum class PubSubDefault : std::uint8_t { ResetChannels, AllChannels };
enum class TlsAuthClients : std::uint8_t { No, Yes, Optional };

// The bits of notify-keyspace-events.
namespace notify {
inline constexpr std::uint32_t kKeyspace = 1U << 0;   // K
inline constexpr std::uint32_t kKeyevent = 1U << 1;   // E
inline constexpr std::uint32_t kGeneric = 1U << 2;    // g
inline constexpr std::uint32_t kString = 1U << 3;     // $
inline constexpr std::uint32_t kList = 1U << 4;       // l
inline constexpr std::uint32_t kSet = 1U << 5;        // s
inline constexpr std::uint32_t kHash = 1U << 6;       // h
inline constexpr std::uint32_t kSortedSet = 1U << 7;  // z
inline constexpr std::uint32_t kExpired = 1U << 8;    // x
inline constexpr std::uint32_t kEvicted = 1U << 9;    // e
inline constexpr std::uint32_t kStream = 1U << 10;    // t
inline constexpr std::uint32_t kModule = 1U << 11;    // d
inline constexpr std::uint32_t kKeyMiss = 1U << 12;   // m
inline constexpr std::uint32_t kNewKey = 1U << 13;    // n
inline constexpr std::uint32_t kAll = kGeneric | kString | kList | kSet | kHash | kSortedSet |
                                      kExpired | kEvicted | kStream | kModule;  // A
}  // namespace notify

// A client is dropped once its unsent replies pass `hard`, or stay past `soft` for `soft_seconds`.
// Zero is no limit.
struct OutputLimit {
  std::uint64_t hard = 0;
  std::uint64_t soft = 0;
  std::uint64_t soft_seconds = 0;
  friend bool operator==(const OutputLimit&, const OutputLimit&) = default;
};

// A `user` directive. server/acl reads its rules.
struct UserLine {
  std::string name;
  std::vector<std::string> rules;
  std::string origin{};  // for messages: "dewar.conf:12"
};

// A `rename-command` directive, in lower case. An empty new name hides the command.
struct Renaming {
  std::string from;
  std::string to;
  std::string origin{};
};

// Another server. An empty host is none.
struct Endpoint {
  std::string host;
  std::uint16_t port = 0;

  explicit operator bool() const { return !host.empty(); }
  friend bool operator==(const Endpoint&, const Endpoint&) = default;
  [[nodiscard]] std::string text() const { return host + ':' + std::to_string(port); }
};

// Whether the text could be a host's name or address. Such text is safe in INFO and in the log.
[[nodiscard]] bool is_host_name(std::string_view text);

// A field is named as its setting is. Sizes are in bytes.
struct Settings {
  // Listeners, fixed at start-up. Port 0 is off. In `bind`, "*" is every IPv4 address, "::*" is
  // every IPv6 address, and a leading '-' lets the address be absent from this machine.
  std::vector<std::string> bind{"127.0.0.1"};
  std::uint16_t port = 6379;
  std::string unixsocket;
  std::uint32_t unixsocketperm = 0;  // 0 leaves the mode to the umask
  std::uint32_t tcp_backlog = 511;
  std::uint16_t metrics_port = 0;
  std::uint32_t threads = 0;  // start-up replaces 0 by the CPUs that the process may use

  // The pool. Only its size changes after start-up.
  std::string dir = ".";
  std::string pool_path = "dewar.pool";
  std::uint64_t pool_size = 0;
  PoolMemory pool_memory = PoolMemory::Dram;
  PoolSync pool_sync = PoolSync::No;
  PoolPreload pool_preload = PoolPreload::Auto;
  std::uint64_t pool_max_downtime = 0;  // seconds
  PoolOnDamage pool_on_damage = PoolOnDamage::Refuse;
  std::uint32_t databases = 16;  // start-up fits it to the pool

  // See storage::Limits.
  std::uint64_t maxmemory = 0;
  MaxmemoryPolicy maxmemory_policy = MaxmemoryPolicy::AllKeysLru;
  std::uint64_t dram_size = 256 * kMiB;
  std::uint64_t spill_threshold = 4 * kKiB;
  std::uint64_t index_size = 0;

  // Access.
  std::string requirepass;
  bool protected_mode = true;
  std::string aclfile;
  PubSubDefault acl_pubsub_default = PubSubDefault::ResetChannels;
  std::uint64_t acllog_max_len = 128;
  // These directives may be repeated, and are read at start-up. CONFIG does not show them.
  std::vector<UserLine> users;
  std::vector<Renaming> renamings;

  // TLS. The port and the paths are fixed at start-up.
  std::uint16_t tls_port = 0;
  std::string tls_cert_file;
  std::string tls_key_file;
  std::string tls_key_file_pass;
  std::string tls_ca_cert_file;
  std::string tls_ca_cert_dir;
  TlsAuthClients tls_auth_clients = TlsAuthClients::Yes;
  std::string tls_protocols;  // "TLSv1.2", "TLSv1.3" or both; empty is both
  std::string tls_ciphers;
  std::string tls_ciphersuites;
  bool tls_prefer_server_ciphers = false;

  // Replication and backups.
  Endpoint replicaof;
  std::string masteruser;
  std::string masterauth;
  bool replica_read_only = true;
  bool replica_serve_stale_data = true;
  std::uint32_t replica_priority = 100;
  bool replica_announced = true;
  std::string replica_announce_ip;
  std::uint16_t replica_announce_port = 0;
  std::uint64_t repl_backlog_size = 0;          // 0 chooses by the pool's size
  std::uint32_t repl_backlog_ttl = 3600;        // seconds; 0 is for ever
  std::uint32_t repl_headroom = 10;             // percent of the pool
  std::uint32_t repl_timeout = 60;              // seconds
  std::uint32_t repl_ping_replica_period = 10;  // seconds
  std::uint32_t repl_empty_primary_wait = 60;   // seconds
  std::uint32_t min_replicas_to_write = 0;
  std::uint32_t min_replicas_max_lag = 10;  // seconds
  bool tls_replication = false;
  std::string tls_client_cert_file;
  std::string tls_client_key_file;
  std::string tls_client_key_file_pass;
  std::string dbfilename;

  // Limits on clients.
  std::uint32_t maxclients = 10000;
  std::int64_t maxmemory_clients = 0;  // a negative one is a percentage
  std::uint32_t timeout = 0;           // idle seconds; 0 is no limit
  std::uint32_t tcp_keepalive = 300;   // seconds; 0 is off
  std::uint64_t proto_max_bulk_len = 512 * kMiB;
  std::uint64_t proto_max_multibulk_len = 16 * kMiB;  // arguments in one command
  std::uint64_t proto_max_inline_len = 64 * kKiB;
  std::uint64_t client_query_buffer_limit = kGiB;
  std::uint64_t client_transaction_limit = kGiB;  // bytes queued between MULTI and EXEC
  // A client's requests wait while this much of its replies is unsent; 0 never holds them.
  std::uint64_t client_reply_backlog = 4 * kMiB;
  std::uint32_t pipeline_pause = 200;  // accepted, but has no effect
  std::uint32_t busy_poll = 0;         // microseconds
  // client-output-buffer-limit, by class. What waits for a replica is in a file, not in memory.
  OutputLimit output_limit_normal{kGiB, 0, 0};
  OutputLimit output_limit_replica{4 * kGiB, 0, 0};
  OutputLimit output_limit_pubsub{32 * kMiB, 8 * kMiB, 60};

  DumpDialect dump_dialect = DumpDialect::Redis;
  std::uint32_t notify_keyspace_events = 0;
  std::uint64_t tracking_table_max_keys = 1000000;  // 0 is no limit

  // How much trimming with ~ may leave. 0 is no limit.
  std::uint64_t stream_node_max_entries = 100;
  std::uint64_t stream_node_max_bytes = 4096;

  // Scripts.
  std::uint64_t busy_reply_threshold = 5000;  // milliseconds, also lua-time-limit; 0 is no limit
  std::uint64_t lua_memory_limit = 256 * kMiB;

  // Monitoring.
  std::int64_t slowlog_log_slower_than = 10000;  // microseconds; negative is off
  std::uint64_t slowlog_max_len = 128;
  std::uint64_t latency_monitor_threshold = 0;  // milliseconds; 0 is off
  bool latency_tracking = true;
  std::vector<double> latency_tracking_info_percentiles{50, 99, 99.9};
  log::Level loglevel = log::Level::Notice;
  std::uint32_t stall_threshold = 10;  // seconds
  std::string logfile;                 // empty is standard output
  std::string pidfile;
  std::string compat_version = "7.4.0";

  // What has been set of the Redis settings that have no effect here, kept for CONFIG GET.
  std::map<std::string, std::string, std::less<>> inert;
  // The absolute path of the file that the server started with, if any. Not a setting.
  std::string config_file;

  // maxmemory-clients in bytes.
  [[nodiscard]] std::uint64_t client_memory_limit() const {
    if (maxmemory_clients >= 0) return maxmemory_clients;
    const bool capped = maxmemory != 0 && maxmemory < pool_size;
    return (capped ? maxmemory : pool_size) * -maxmemory_clients / 100;
  }
};

// The settings in force. Each change publishes a new immutable copy.
class LiveSettings {
 public:
  explicit LiveSettings(Settings initial)
      : current_(std::make_shared<const Settings>(std::move(initial))) {}

  // Takes a lock: on the request path use a SettingsView.
  [[nodiscard]] std::shared_ptr<const Settings> get() const {
    const std::lock_guard lock(current_mutex_);
    return current_;
  }

  // Calls edit(Settings&) on a copy and publishes that if it returns true. Edits run one at a time.
  template <class Edit>
  bool update(Edit edit) {
    const std::lock_guard editing(edit_mutex_);
    auto next = std::make_shared<Settings>(*get());
    if (!edit(*next)) return false;
    const std::lock_guard lock(current_mutex_);
    current_ = std::move(next);
    version_.fetch_add(1, std::memory_order_release);
    return true;
  }

  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_acquire); }

 private:
  std::mutex edit_mutex_;
  mutable std::mutex current_mutex_;
  std::shared_ptr<const Settings> current_;
  std::atomic<std::uint64_t> version_{0};
};

// One thread's snapshot. References into it stay valid until that thread's next refresh().
class SettingsView {
 public:
  explicit SettingsView(const LiveSettings& live)
      : live_(&live), version_(live.version()), snapshot_(live.get()) {}

  // Returns whether the settings have changed. If they have not, it costs one load.
  bool refresh() {
    const std::uint64_t version = live_->version();
    if (version == version_) [[likely]]
      return false;
    version_ = version;
    snapshot_ = live_->get();
    return true;
  }

  const Settings& operator*() const { return *snapshot_; }
  const Settings* operator->() const { return snapshot_.get(); }

 private:
  const LiveSettings* live_;
  std::uint64_t version_;
  std::shared_ptr<const Settings> snapshot_;
};

}  // namespace dewar::server
