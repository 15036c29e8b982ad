#include "server/admin/admin.h"

#include <algorithm>

#include "server/acl/sources.h"
#include "server/base/host.h"
#include "server/config/rewrite.h"
#include "server/dispatch/shared_state.h"
#include "server/replication/replication.h"
#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

// The instantaneous rates are averaged over this many samples, taken at this interval.
constexpr std::chrono::milliseconds kSampleInterval{500};
constexpr std::size_t kSamplesKept = 4;

storage::Policy storage_policy(MaxmemoryPolicy policy) {
  switch (policy) {
    case MaxmemoryPolicy::AllKeysLru:
    case MaxmemoryPolicy::AllKeysLfu: return storage::Policy::AllKeys;
    case MaxmemoryPolicy::AllKeysRandom: return storage::Policy::AllKeysRandom;
    case MaxmemoryPolicy::VolatileLru:
    case MaxmemoryPolicy::VolatileLfu: return storage::Policy::Volatile;
    case MaxmemoryPolicy::VolatileRandom: return storage::Policy::VolatileRandom;
    case MaxmemoryPolicy::VolatileTtl: return storage::Policy::VolatileTtl;
    case MaxmemoryPolicy::NoEviction: break;
  }
  return storage::Policy::NoEviction;
}

}  // namespace

storage::Limits storage_limits(const Settings& settings) {
  return {.max_bytes = settings.maxmemory,
          .index_bytes = settings.index_size,
          .dram_bytes = settings.dram_size,
          .spill_threshold = settings.spill_threshold,
          .policy = storage_policy(settings.maxmemory_policy),
          .headroom_percent = settings.repl_headroom};
}

std::string absolute_pool_path(const Settings& settings) {
  const std::string& path = settings.pool_path;
  if (path.empty() || path.starts_with('/')) return path;
  return settings.dir + (settings.dir.ends_with('/') ? "" : "/") + path;
}

Admin::Admin(Server& server, Settings given)
    : server_(server),
      given_(std::move(given)),
      run_id_(replication::random_id()),
      saver_(server, latency_),
      sampler_([this] { keep_sampling(); }) {}

Admin::~Admin() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_.notify_all();
  sampler_.join();
}

void Admin::take_sample() {
  const ServerStats stats = server_.stats();
  if (samples_.size() == kSamplesKept) samples_.pop_front();
  samples_.push_back(
      {Clock::now(), stats.commands_processed, stats.net_input_bytes, stats.net_output_bytes});
  peak_pool_used_ = std::max(peak_pool_used_, server_.store().stats().pool_used);
}

void Admin::keep_sampling() {
  std::unique_lock lock(mutex_);
  do {
    best_effort([this] { take_sample(); });
    if (trimmer_.is_due(server_.shared().client_memory.take_peak())) {
      lock.unlock();
      release_freed_memory();
      lock.lock();
    }
  } while (!stop_.wait_for(lock, kSampleInterval, [this] { return stopping_; }));
}

Reading Admin::read() {
  using S = storage::Stats;
  const std::lock_guard lock(mutex_);
  Reading now;
  now.settings = server_.settings().get();
  now.saves = saver_.status();
  now.stats = server_.stats();
  now.store = server_.store().stats();
  const auto& syncs = server_.extension<replication::Replication>().sync_counts();
  now.syncs = {syncs.full, syncs.partial, syncs.partial_refused, syncs.input_bytes,
               syncs.output_bytes};
  now.run_id = run_id_;
  now.uptime_seconds = (Clock::now() - started_) / std::chrono::seconds(1);
  now.peak_pool_used = peak_pool_used_ = std::max(peak_pool_used_, now.store.pool_used);
  // The count of damaged records is never reset, so that nobody misses it.
  for (const auto counter : {&S::dram_hits, &S::pool_hits, &S::disk_hits, &S::misses, &S::expired,
                             &S::expired_fields, &S::evicted, &S::relocated}) {
    now.store.*counter -= at_reset_.*counter;
  }
  if (samples_.size() >= 2) {
    const Sample& first = samples_.front();
    const Sample& last = samples_.back();
    const double seconds = std::chrono::duration<double>(last.time - first.time).count();
    now.commands_per_second = static_cast<double>(last.commands - first.commands) / seconds;
    now.input_bytes_per_second =
        static_cast<double>(last.input_bytes - first.input_bytes) / seconds;
    now.output_bytes_per_second =
        static_cast<double>(last.output_bytes - first.output_bytes) / seconds;
  }
  return now;
}

void Admin::reset_stats() {
  const std::lock_guard lock(mutex_);
  const storage::Stats now = server_.store().stats();
  server_.extension<replication::Replication>().sync_counts().reset();
  server_.reset_stats();
  at_reset_ = now;
  samples_.clear();
  peak_pool_used_ = 0;
}

Settings Admin::chosen_settings() const {
  Settings wanted = *server_.settings().get();
  wanted.threads = given_.threads;
  wanted.dir = given_.dir;
  if (wanted.pool_size == first_pool_size_) wanted.pool_size = given_.pool_size;
  return wanted;
}

void Admin::rewrite_config() {
  const std::lock_guard lock(rewrite_mutex_);
  Settings wanted = chosen_settings();
  if (wanted.aclfile.empty()) {
    wanted.users =
        acl::user_lines(*server_.shared().users.table(), server_.commands().catalog(), wanted);
  }
  config::rewrite_file(wanted);
}

void Admin::save_acl_file() {
  const std::lock_guard lock(rewrite_mutex_);
  config::replace_file(server_.settings().get()->aclfile,
                       acl::acl_file_text(*server_.shared().users.table()));
}

}  // namespace dewar::server
