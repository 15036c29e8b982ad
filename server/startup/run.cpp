#include "server/startup/run.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <system_error>
#include <thread>

#include "server/acl/sources.h"
#include "server/admin/admin.h"
#include "server/admin/http.h"
#include "server/admin/metrics.h"
#include "server/admin/pool_memory.h"
#include "server/base/host.h"
#include "server/commands/families.h"
#include "server/config/table.h"
#include "server/lua/status.h"
#include "server/net/serve.h"
#include "server/replication/replication.h"
#include "server/startup/signals.h"
#include "server/transport/listeners.h"
#include "server/transport/tls.h"
#include "server/upgrade/inheritance.h"
#include "server/upgrade/program.h"
#include "server/upgrade/upgrader.h"
#include "storage/admin.h"
#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

constexpr unsigned kMaxDefaultThreads = 256;

// As in Redis, failing to write it is not fatal: the stock redis.conf names /var/run.
class PidFile {
 public:
  explicit PidFile(const std::string& path) {
    if (path.empty()) return;
    std::FILE* file = std::fopen(path.c_str(), "we");
    if (file == nullptr) {
      log::warning("Cannot write pidfile {}: {}", path, std::generic_category().message(errno));
      return;
    }
    std::fprintf(file, "%d\n", getpid());
    std::fclose(file);
    path_ = path;
  }
  ~PidFile() {
    if (!path_.empty()) unlink(path_.c_str());
  }
  PidFile(const PidFile&) = delete;
  PidFile& operator=(const PidFile&) = delete;

 private:
  std::string path_;
};

// Makes `dir` the working folder, and returns its absolute path.
std::string enter_folder(const std::string& dir) {
  char path[PATH_MAX];
  if (chdir(dir.c_str()) != 0 || getcwd(path, sizeof path) == nullptr) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), "cannot use dir " + config::quote(dir));
  }
  return path;
}

// A quarter of the memory is left for the index and the clients.
std::uint64_t preload_bytes(const Settings& settings) {
  if (settings.pool_preload != PoolPreload::Auto)
    return settings.pool_preload == PoolPreload::Yes ? UINT64_MAX : 0;
  return usable_memory(cgroup_limits()) / 4 * 3;
}

storage::Options storage_options(const Settings& settings) {
  storage::Options options;
  options.path = absolute_pool_path(settings);
  options.size = settings.pool_size;
  if (settings.maxmemory != 0) {
    options.size_if_new =
        std::clamp(settings.maxmemory, storage::kMinPoolBytes, storage::kMaxPoolBytes);
  }
  options.volatile_kind = settings.pool_memory == PoolMemory::Kmem ? storage::dram::Kind::DaxKmem
                                                                   : storage::dram::Kind::Default;
  options.may_grow = true;
  options.format_if_damaged = settings.pool_on_damage == PoolOnDamage::Format;
  options.databases = settings.databases;
  options.sync_always = settings.pool_sync == PoolSync::Always;
  options.sync_every_second = settings.pool_sync == PoolSync::Everysec;
  options.max_downtime = static_cast<storage::Millis>(settings.pool_max_downtime) * 1000;
  options.preload_bytes = preload_bytes(settings);
  options.recovery_threads = settings.threads;
  options.limits = storage_limits(settings);
  options.log = [](storage::Severity severity, std::string_view message) {
    log::write(severity == storage::Severity::Warning ? log::Level::Warning : log::Level::Notice,
               message);
  };
  return options;
}

storage::Options checked_storage_options(const Settings& settings) {
  storage::Options options = storage_options(settings);
  std::error_code missing;
  const std::uintmax_t present = std::filesystem::file_size(options.path, missing);
  const std::uint64_t own_size = missing || present == 0 ? options.size_if_new : present;
  require_room_on_tmpfs(options.path, options.size != 0 ? options.size : own_size,
                        available_memory());
  return options;
}

// No key is ever out of reach: it would go stale unseen, and come back when `databases` is raised.
void fit_to_pool(Settings& settings, const storage::Stats& stats) {
  if (settings.pool_size != 0 && settings.pool_size < stats.pool_size) {
    log::warning("pool-size is {}, but CONFIG SET has grown the pool to {}, which it keeps",
                 human_bytes(settings.pool_size), human_bytes(stats.pool_size));
  }
  settings.pool_size = stats.pool_size;
  if (settings.databases > storage::kDatabases) {
    log::warning("databases is {}, but Dewar has {} at most", settings.databases,
                 storage::kDatabases);
    settings.databases = storage::kDatabases;
  }
  for (storage::Db db = storage::kDatabases - 1; db >= settings.databases; --db) {
    if (stats.databases[db].keys == 0) continue;
    log::warning("databases is {}, but database {} has keys, so there are {}", settings.databases,
                 db, db + 1);
    settings.databases = db + 1;
  }
}

// Throws if the users or the renamed commands are not valid. Returns a warning, or nothing.
std::string check_access(const Settings& settings) {
  const CommandTable commands(command_families(), settings.renamings);
  const acl::UserTable users = acl::load_users(commands.catalog(), settings);
  const acl::User& user = users.default_user();
  if (settings.requirepass.empty() || user.has_password(acl::hash_password(settings.requirepass))) {
    return {};
  }
  return fmt::format("requirepass has no effect, because {} defines the default user{}.",
                     settings.aclfile.empty() ? "a user line" : settings.aclfile,
                     user.takes_any_password() ? ", which needs no password" : "");
}

std::string describe_start(const storage::StartReport& report) {
  switch (report.start) {
    case storage::Start::Fresh: return "The pool is new";
    case storage::Start::Discarded: return "The pool starts empty: " + report.discard_reason;
    case storage::Start::Clean:
    case storage::Start::Recovered: break;
  }
  return fmt::format("{} {} came back in {:.1f} ms after {}", report.recovered_keys,
                     report.recovered_keys == 1 ? "key" : "keys", report.recovery_ms,
                     report.start == storage::Start::Clean ? "a clean stop" : "a crash");
}

// Whoever keeps a job queue here has to learn that its keys may be evicted.
std::string describe_eviction(const Settings& settings) {
  const std::string_view policy = config::name(settings.maxmemory_policy);
  const bool capped = settings.maxmemory != 0 && settings.maxmemory < settings.pool_size;
  return fmt::format(
      "{}, {} (maxmemory-policy {})",
      capped ? "At maxmemory " + human_bytes(settings.maxmemory) : "When the pool is full",
      policy.starts_with("allkeys")    ? "any key may be evicted"
      : policy.starts_with("volatile") ? "keys with a TTL may be evicted"
                                       : "writes fail and nothing is evicted",
      policy);
}

void announce(const Settings& settings, const storage::StartReport& report,
              const Listeners& listeners) {
  const std::string path = absolute_pool_path(settings);
  log::write(report.start == storage::Start::Discarded ? log::Level::Warning : log::Level::Notice,
             fmt::format("Dewar " DEWAR_VERSION ": {} pool {} ({}) survives {}. {}. {}.",
                         human_bytes(settings.pool_size), path.empty() ? "in memory" : "at " + path,
                         report.medium, report.survives, describe_start(report),
                         describe_eviction(settings)));
  config::Words addresses;
  for (const ListeningSocket& socket : listeners.sockets()) {
    addresses.push_back(socket.address + (socket.transport == Transport::Tls ? " (TLS)" : ""));
  }
  log::notice("Ready to accept connections on {} with {} {}", config::join(addresses, ", "),
              settings.threads, settings.threads == 1 ? "worker" : "workers");
  notify_supervisor("READY=1\nSTATUS=" + log::one_line(describe_start(report)));
}

// Redis would have loaded the file, so whoever moves from it expects its keys.
void suggest_import(const Settings& settings, const storage::StartReport& report) {
  const std::string file = settings.dbfilename.empty() ? "dump.rdb" : settings.dbfilename;
  const bool empty =
      report.start == storage::Start::Fresh || report.start == storage::Start::Discarded;
  if (!empty || settings.replicaof || access(file.c_str(), F_OK) != 0) return;
  log::warning(
      "{0}/{1} is not loaded at a start. To load it: dewar import --file {0}/{1} --port {2}{3}",
      settings.dir, file, settings.port,
      settings.dbfilename.empty() ? "" : ". Do that before a SAVE replaces it.");
}

// What lasts for the whole process. `inheritance` is null unless an upgrade in place has begun it.
struct Process {
  const Signals signals;
  Upgrader upgrader;
  Inheritance* const inheritance;

  [[nodiscard]] std::vector<ListeningSocket> inherited(bool for_metrics) const {
    return inheritance != nullptr ? inheritance->listeners(for_metrics)
                                  : std::vector<ListeningSocket>();
  }
};

bool serve_until_stopped(Server& server, const Listeners& listeners, Process& process,
                         CarriedClients& clients) {
  struct Forwarder {
    ~Forwarder() {
      server.request_stop();
      thread.join();
    }
    Server& server;
    std::thread thread;
  };
  const Forwarder forwarder{
      server, std::thread([&] { process.signals.forward_to(server, process.upgrader); })};
  auto& replication = server.extension<replication::Replication>();
  return serve(server, listeners, &clients,
               {.start = [&] { replication.start(); }, .stop = [&] { replication.stop(); }});
}

int run_with_log(const Invocation& invocation, Settings settings, Process& process) {
  Inheritance* const inheritance = process.inheritance;
  const Settings users =
      inheritance != nullptr ? inheritance->handover().settings_for_users() : settings;
  const std::string access_warning = inheritance != nullptr ? "" : check_access(settings);
  Listeners listeners(settings, process.inherited(false));
  MetricsEndpoint endpoint(settings, process.inherited(true));
  storage::Store::quarantine_on_sigbus();
  storage::Store store(checked_storage_options(settings));

  // Warnings wait until here, so that a failure to start is the only line.
  if (!invocation.warning.empty()) log::write(log::Level::Warning, invocation.warning);
  if (!access_warning.empty()) log::write(log::Level::Warning, access_warning);
  fit_to_pool(settings, store.stats());
  warn_if_memory_is_short(settings, store.report().medium);
  warn_if_maxmemory_exceeds_pool(settings);
  const PidFile pid_file(settings.pidfile);
  {
    LiveSettings live(settings);
    Server server(live, store, command_families(), &users);
    // Before anything takes an id that a carried connection may have.
    if (inheritance != nullptr)
      server.shared().clients.set_last_id(inheritance->handover().clients.last_id);
    server.install(std::make_unique<Admin>(server, invocation.settings));
    load_functions(server);
    server.on_latency = [&server](const Command& command, std::uint64_t milliseconds) {
      server.extension<Admin>().latency().add(
          command.has(kFast) ? "fast-command" : "command",
          {std::time(nullptr), static_cast<std::int64_t>(milliseconds)});
    };
    server.load_certificates = [&listeners](const Settings& wanted) {
      return listeners.load_certificates(wanted);
    };
    auto& replication = server.extension<replication::Replication>();
    const ScopeExit stop_replication([&] { replication.stop(); });
    replication.take_first_role();
    suggest_import(settings, store.report());
    const MetricsEndpoint::Attachment attachment(endpoint, server);
    announce(settings, store.report(), listeners);
    CarriedClients clients =
        inheritance != nullptr ? inheritance->accept(server) : CarriedClients();
    if (!serve_until_stopped(server, listeners, process, clients)) return 1;
    replication.stop();
    if (server.upgrading())
      process.upgrader.gather(server, listeners, endpoint, std::move(clients));
  }
  if (!store.close())
    throw std::runtime_error("the pool could not be synced, and is not marked clean");
  if (process.upgrader.gathered()) process.upgrader.execute();
  if (!store.is_at_its_path())
    log::warning(
        "The pool file is no longer at pool-path, so the next start will not find its keys");
  log::notice("Stopped cleanly");
  return 0;
}

void check_certificates(const Settings& settings) {
  if (settings.tls_port != 0) static_cast<void>(TlsContext(settings));
  if (settings.tls_replication) static_cast<void>(TlsContext(settings, TlsContext::Side::Client));
}

void choose_threads(Settings& settings) {
  if (settings.threads == 0)
    settings.threads = std::min(usable_cpus(cgroup_limits()), kMaxDefaultThreads);
}

}  // namespace

int run_server(const Invocation& invocation, char** argv) {
  Process process{{}, {program_path(), argv}, nullptr};
  Settings settings = invocation.settings;
  settings.dir = enter_folder(settings.dir);
  choose_threads(settings);
  log::set_level(settings.loglevel);
  log::open(settings.logfile);
  try {
    return run_with_log(invocation, settings, process);
  } catch (const std::exception& error) {
    if (!settings.logfile.empty()) log::write(log::Level::Warning, error.what());
    throw;
  }
}

// The working folder and the log are inherited, and the pool keeps the size that it has.
int resume_server(Inheritance& inheritance, char** argv) {
  try {
    const Invocation invocation{Invocation::Action::Serve, inheritance.handover().settings, {}};
    Process process{{}, {inheritance.handover().program, argv}, &inheritance};
    Settings settings = invocation.settings;
    settings.dir = enter_folder(".");
    settings.pool_size = 0;
    choose_threads(settings);
    log::set_level(settings.loglevel);
    return run_with_log(invocation, settings, process);
  } catch (const std::exception& error) {
    inheritance.give_up(error.what());
    log::write(log::Level::Warning, error.what());
    throw;
  }
}

int check_upgrade() {
  const Handover handover = decode_handover(read_whole(STDIN_FILENO));
  Settings settings = handover.settings;
  settings.dir = enter_folder(".");
  config::check_together(settings);
  check_certificates(settings);
  static_cast<void>(check_access(handover.settings_for_users()));
  storage::check_can_take_over(absolute_pool_path(settings));
  fmt::print("Dewar " DEWAR_VERSION "{}\n", kCanTakeOver);
  return 0;
}

int check_config(const Invocation& invocation) {
  const Settings& settings = invocation.settings;
  enter_folder(settings.dir);
  check_certificates(settings);
  for (const std::string& warning : {invocation.warning, check_access(settings)}) {
    if (!warning.empty()) std::puts(warning.c_str());
  }
  std::puts("The configuration is valid.");
  return 0;
}

}  // namespace dewar::server
