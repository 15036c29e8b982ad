// What the open transaction means for other clients. It is gathered while the transaction runs,
// when it can still fail, and is handed to the commit point only if the transaction commits.
#pragma once

#include <functional>

#include "server/dispatch/commit_point.h"
#include "storage/session.h"

namespace dewar::server {

// One for each thread that uses the store. If an add function throws, the transaction must fail.
class Effects final : public storage::Listener {
 public:
  // The arguments are CommitPoint's.
  Effects(SharedState& shared, const SettingsView& settings, WorkerState* worker_state,
          bool commits_in_groups)
      : shared_(shared),
        settings_(settings),
        commit_point_(shared, settings, worker_state, commits_in_groups) {}

  [[nodiscard]] CommitPoint& commit_point() { return commit_point_; }

  // Each `event` must be a literal.
  void add_write(storage::Db db, std::string_view key, Event type, std::string_view event);
  void add_bookkeeping(storage::Db db, std::string_view key, std::string_view event);
  void add_wake(storage::Db db, std::string_view key);
  void add_notification(storage::Db db, std::string_view key, Event type, std::string_view event);
  // A read that the client wants tracked.
  void add_read(std::string_view key);
  void add_flush(storage::Db db);
  void add_swap(storage::Db db);
  // A watched key that a swap of databases adds, removes or replaces.
  void add_swapped_key(storage::Db db, std::string_view key);
  void add_message(Subscription kind, std::string_view channel, std::string_view message);
  // The action must not throw.
  void add_action(std::function<void()> action);

  [[nodiscard]] bool listens() const noexcept override { return commit_point_.observed(); }
  void removed(storage::Db db, std::string_view key, storage::Removal why) noexcept override;
  void removed_in_txn(storage::Db db, std::string_view key, storage::Removal why) noexcept override;
  void fields_expired(storage::Db db, std::string_view key, bool last) noexcept override;
  void fields_expired_in_txn(storage::Db db, std::string_view key, bool last) noexcept override;

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  // Call it after the commit, with the transaction's keys still locked.
  void apply(Client& client) noexcept;
  void discard() noexcept;

 private:
  enum class Kind : std::uint8_t {
    Change,
    Wake,
    Notification,
    Read,
    StaleRead,  // a key that was evicted, perhaps after this transaction had read it
    Flush,
    Swap,
    SwappedKey,
    Message,
    ShardMessage,
    Action,
  };
  struct Entry {
    Kind kind;
    storage::Db db = 0;
    Event type = Event::Generic;
    std::string_view event{};
    Cause cause = Cause::Command;
    // The key or the channel is in text_, and a message follows its channel.
    std::size_t offset = 0;
    std::size_t key_size = 0;
    std::size_t message_size = 0;
  };

  void add(Entry entry, std::string_view key = {}, std::string_view message = {});
  void apply_entry(const Entry& entry, Client& client) noexcept;
  [[nodiscard]] bool is_of_interest(storage::Db db) const;

  SharedState& shared_;
  const SettingsView& settings_;
  CommitPoint commit_point_;

  std::vector<Entry> entries_;
  std::string text_;
  std::vector<std::function<void()>> actions_;
  std::size_t actions_done_ = 0;
  bool has_reads_ = false;
  bool all_reads_stale_ = false;  // there was no memory to say which one is
};

}  // namespace dewar::server
