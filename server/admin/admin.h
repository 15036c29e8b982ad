// The state that is kept for INFO, CONFIG, SAVE and LATENCY. Safe from any thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

#include "server/admin/buffer_trimmer.h"
#include "server/admin/latency_monitor.h"
#include "server/admin/pool_grower.h"
#include "server/admin/saver.h"
#include "server/config/settings.h"
#include "server/dispatch/server.h"
#include "storage/base/relaxed.h"
#include "storage/store.h"

namespace dewar::server {

[[nodiscard]] storage::Limits storage_limits(const Settings& settings);
// Empty for a pool in memory.
[[nodiscard]] std::string absolute_pool_path(const Settings& settings);

// The server's figures at one moment. Counters start from the last CONFIG RESETSTAT.
struct Reading {
  struct Syncs {
    std::uint64_t full = 0;
    std::uint64_t partial = 0;
    std::uint64_t partial_refused = 0;
    std::uint64_t input_bytes = 0;
    std::uint64_t output_bytes = 0;
  };

  std::shared_ptr<const Settings> settings;
  ServerStats stats;
  storage::Stats store;
  Saver::Status saves;
  Syncs syncs;
  std::string run_id;
  std::uint64_t uptime_seconds = 0;
  std::uint64_t peak_pool_used = 0;
  double commands_per_second = 0;
  double input_bytes_per_second = 0;
  double output_bytes_per_second = 0;
};

class Admin : public Extension {
 public:
  static constexpr Slot kSlot = Slot::Admin;

  explicit Admin(Server& server) : Admin(server, *server.settings().get()) {}
  // `given` holds the settings as the user gave them, before start-up chose the missing values.
  Admin(Server& server, Settings given);
  ~Admin() override;

  [[nodiscard]] Saver& saver() { return saver_; }
  [[nodiscard]] PoolGrower& pool_grower() { return pool_grower_; }
  [[nodiscard]] LatencyMonitor& latency() { return latency_; }

  [[nodiscard]] Reading read();
  void reset_stats();
  // The settings in force, less the values that start-up chose by itself.
  [[nodiscard]] Settings chosen_settings() const;
  // These two throw config::Error.
  void rewrite_config();
  void save_acl_file();

  // Upgrades in place of this process. Only the thread that makes them writes these.
  Relaxed<std::uint64_t> upgrades_done;
  Relaxed<std::uint64_t> upgrades_refused;

 private:
  using Clock = std::chrono::steady_clock;
  struct Sample {
    Clock::time_point time;
    std::uint64_t commands;
    std::uint64_t input_bytes;
    std::uint64_t output_bytes;
  };

  void keep_sampling();
  void take_sample();  // needs mutex_

  Server& server_;
  const Settings given_;
  const std::uint64_t first_pool_size_ = server_.settings().get()->pool_size;
  const std::string run_id_;
  const Clock::time_point started_ = Clock::now();
  LatencyMonitor latency_;
  Saver saver_;
  BufferTrimmer trimmer_;  // only the sampler uses it
  PoolGrower pool_grower_{server_};
  std::mutex rewrite_mutex_;

  std::mutex mutex_;  // guards the four fields below, and orders readings with resets
  storage::Stats at_reset_;
  std::deque<Sample> samples_;
  std::uint64_t peak_pool_used_ = 0;
  bool stopping_ = false;
  std::condition_variable stop_;
  std::thread sampler_;
};

}  // namespace dewar::server
