// The one place that learns that a key has changed, and why.
//
// key_changed() is called once the change is committed and while the key is still locked, whether
// it came from a transaction, a shortcut, expiry, eviction or damage. WATCH, blocked clients,
// tracking and keyspace notifications listen there. Nothing here throws, because the change can no
// longer be undone.
#pragma once

#include "server/config/settings.h"
#include "server/dispatch/shared_state.h"

namespace dewar::server {

// The classes of notify-keyspace-events, with the bits that the setting gives them.
enum class Event : std::uint16_t {
  Generic = 1U << 2,    // g
  String = 1U << 3,     // $
  List = 1U << 4,       // l
  Set = 1U << 5,        // s
  Hash = 1U << 6,       // h
  SortedSet = 1U << 7,  // z
  Expired = 1U << 8,    // x
  Evicted = 1U << 9,    // e
  Stream = 1U << 10,    // t
  KeyMiss = 1U << 12,   // m
  New = 1U << 13,       // n
};

enum class Cause : std::uint8_t {
  Command,
  Shortcut,
  // A command has changed a stream's groups or counters, and none of its entries. As in Redis, that
  // concerns neither WATCH nor tracking, and wakes no waiter.
  Bookkeeping,
  Expiry,
  FieldExpiry,
  Eviction,
  Damage,
};

struct KeyChange {
  storage::Db db;
  std::string_view key;  // for a write, it must last until end_commit()
  Cause cause;
  Event type;
  std::string_view event;          // the notification, or nothing
  const Client* writer = nullptr;  // null unless a command or a shortcut is the cause
};

// One for each thread that uses the store.
class CommitPoint {
 public:
  // `worker_state` is null for the maintenance thread, whose changes are durable as soon as they
  // are made.
  CommitPoint(SharedState& shared, const SettingsView& settings, WorkerState* worker_state,
              bool commits_in_groups);

  // Call it when the settings have changed.
  void adopt_settings() noexcept;
  // False if nobody can be interested in any key, and then nothing need be reported. The answer
  // holds for the keys that the caller has locked. It costs one load.
  [[nodiscard]] bool observed() const { return observers_->load(std::memory_order_relaxed) != 0; }
  [[nodiscard]] bool notifies(Event type) const {
    return (settings_->notify_keyspace_events & static_cast<std::uint32_t>(type)) != 0;
  }

  // A key that concerns nobody takes no mutex, unless notifications are on.
  void key_changed(const KeyChange& change) noexcept;
  // Changes to whole databases. Watches on the keys of swapped ones need touching one by one.
  void database_flushed(storage::Db db) noexcept;
  void database_swapped(storage::Db db) noexcept;
  // Has the key's waiters run again, and nothing else.
  void wake(storage::Db db, std::string_view key) noexcept;
  // Sends a notification, and nothing else.
  void notify(storage::Db db, std::string_view key, Event type, std::string_view event) noexcept;
  // Follows the last write of a transaction or a shortcut, and sends what covers several keys.
  void end_commit(const Client* writer) noexcept;

  // The keys whose waiters this thread has to serve, once it has unlocked them.
  [[nodiscard]] std::vector<ReadyKey>& ready_keys() { return ready_keys_; }

  // With `pool-sync always`, a commit is durable only when its batch ends. Other workers must not
  // pass on the mail that is sent between hold_mail() and batch_synced() any sooner.
  void hold_mail() noexcept;
  [[nodiscard]] bool holding_mail() const { return holding_mail_; }
  void batch_synced() noexcept;

 private:
  void broadcast(const KeyChange& change) noexcept;
  void publish_event(std::string_view space, storage::Db db, std::string_view topic,
                     std::string_view message) noexcept;

  SharedState& shared_;
  const SettingsView& settings_;
  WorkerState* const worker_state_;
  const bool commits_in_groups_;
  // While notifications are on, every key is observed, and observers_ points here.
  const Observers everyone_{1};
  const Observers* observers_ = nullptr;
  bool holding_mail_ = false;
  std::vector<ReadyKey> ready_keys_;
  std::string channel_;  // has room for the longest key, so a notification needs no more

  // These two are of the commit in progress.
  std::vector<std::string_view> keys_to_broadcast_;
  bool invalidates_everything_ = false;
};

}  // namespace dewar::server
