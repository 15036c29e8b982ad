// What all workers share. A program builds one and hands it to serve() in server/net/serve.h.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "server/dispatch/command.h"
#include "server/stats/slow_log.h"
#include "server/stats/stats.h"

namespace dewar::storage {
class Store;
}

namespace dewar::server {

class LiveSettings;
struct Settings;
struct SharedState;

// The state that a family of commands keeps for the life of the server, such as the script cache.
class Extension {
 public:
  enum class Slot : std::uint8_t { Admin, Scripting, Replication, Count };
  virtual ~Extension() = default;
};

// Every member is safe from any thread.
class Server {
 public:
  // The settings and the store must outlive it. `threads` in the settings must not be 0.
  // Throws config::Error if their users or renamed commands are not valid. If `users` is given, the
  // users are those that it defines.
  Server(LiveSettings& settings, storage::Store& store, const std::vector<CommandFamily>& families,
         const Settings* users = nullptr);
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // Each worker notices a change of the settings by itself, before its next command.
  [[nodiscard]] LiveSettings& settings() const { return settings_; }
  [[nodiscard]] storage::Store& store() const { return store_; }
  [[nodiscard]] const CommandTable& commands() const { return commands_; }
  [[nodiscard]] SlowLog& slow_log() { return slow_log_; }
  [[nodiscard]] SharedState& shared() const { return *shared_; }

  // The workers that have been inside one turn of their loop for longer than stall-threshold.
  [[nodiscard]] std::size_t stalled_workers() const noexcept;
  [[nodiscard]] ServerStats stats() const;
  // Returns ServerStats::changes alone, without allocating.
  [[nodiscard]] std::uint64_t changes() const noexcept;
  void reset_stats();

  // Call it after changing SharedState::pause, which also stops expiry and eviction.
  void apply_pause() noexcept;

  // Makes serve() return. It is safe in a signal handler.
  void request_stop() noexcept;
  // The same, but serve() hands the connections over, and does not close them.
  void stop_for_upgrade() noexcept;
  [[nodiscard]] bool upgrading() const { return upgrading_; }
  // Call it when the pool fails to sync. Nothing more is acknowledged afterwards, and serve()
  // fails.
  void stop_for_failed_sync() noexcept;
  [[nodiscard]] bool stopping() const { return stopping_.load(std::memory_order_relaxed); }
  // Readable once a stop has been requested.
  [[nodiscard]] int stop_descriptor() const;

  // T derives from Extension and has `static constexpr Slot kSlot`. It is built from this Server
  // on first use, unless install() came first.
  template <class T>
  [[nodiscard]] T& extension() {
    auto& slot = extensions_[static_cast<std::size_t>(T::kSlot)];
    if (slot.load(std::memory_order_acquire) == nullptr) {
      const std::lock_guard lock(extensions_mutex_);
      if (slot.load() == nullptr) install(std::make_unique<T>(*this));
    }
    return static_cast<T&>(*slot.load(std::memory_order_acquire));
  }
  // Call it before serve().
  template <class T>
  void install(std::unique_ptr<T> extension) {
    owned_extensions_.push_back(std::move(extension));
    extensions_[static_cast<std::size_t>(T::kSlot)].store(owned_extensions_.back().get());
  }

  // Set before serve(). Called by a worker after a command that took latency-monitor-threshold.
  std::function<void(const Command&, std::uint64_t milliseconds)> on_latency;
  // Set before serve(). Reads the files that the TLS settings name, and returns a step that cannot
  // fail and puts them in use. Throws std::runtime_error. Call both inside LiveSettings::update().
  std::function<std::function<void()>(const Settings&)> load_certificates;

 private:
  LiveSettings& settings_;
  storage::Store& store_;
  const CommandTable commands_;
  SlowLog slow_log_;
  std::unique_ptr<SharedState> shared_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> upgrading_{false};

  mutable std::mutex baseline_mutex_;
  ServerStats baseline_;  // the counts at the last reset

  std::recursive_mutex extensions_mutex_;
  std::array<std::atomic<Extension*>, static_cast<std::size_t>(Extension::Slot::Count)>
      extensions_{};
  std::vector<std::unique_ptr<Extension>> owned_extensions_;
};

}  // namespace dewar::server
