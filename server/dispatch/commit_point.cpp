#include "server/dispatch/commit_point.h"

#include <utility>

#include "proto/numbers.h"
#include "storage/base/no_fail.h"

namespace dewar::server {

static_assert(static_cast<std::uint32_t>(Event::Generic) == notify::kGeneric &&
              static_cast<std::uint32_t>(Event::Evicted) == notify::kEvicted &&
              static_cast<std::uint32_t>(Event::Stream) == notify::kStream &&
              static_cast<std::uint32_t>(Event::New) == notify::kNewKey);

CommitPoint::CommitPoint(SharedState& shared, const SettingsView& settings,
                         WorkerState* worker_state, bool commits_in_groups)
    : shared_(shared),
      settings_(settings),
      worker_state_(worker_state),
      commits_in_groups_(commits_in_groups) {
  channel_.reserve(sizeof "__keyspace@15__:" + storage::kMaxKeyBytes);
  adopt_settings();
}

void CommitPoint::adopt_settings() noexcept {
  observers_ = settings_->notify_keyspace_events != 0 ? &everyone_ : &shared_.observers;
}

void CommitPoint::key_changed(const KeyChange& change) noexcept {
  hold_mail();
  if (change.cause == Cause::Bookkeeping) {
    if (!change.event.empty()) notify(change.db, change.key, change.type, change.event);
    return;
  }
  const bool written = change.cause == Cause::Command || change.cause == Cause::Shortcut;
  const FilterKey key(change.key);
  // Watchers hear of expired fields as soon as those are found: see Effects.
  if (change.cause != Cause::FieldExpiry && shared_.watches.may_concern(key)) {
    written ? shared_.watches.touch(change.db, change.key)
            : shared_.watches.touch_removed(change.db, change.key);
  }
  if (shared_.waiters.may_concern(key)) {
    written ? wake(change.db, change.key) : shared_.waiters.signal_removal(change.db, change.key);
  }
  if (shared_.tracking.may_concern(key)) shared_.tracking.invalidate(change.key, change.writer);
  if (shared_.tracking.may_broadcast(change.key)) broadcast(change);
  if (!change.event.empty()) notify(change.db, change.key, change.type, change.event);
}

void CommitPoint::wake(storage::Db db, std::string_view key) noexcept {
  shared_.waiters.signal(db, key, ready_keys_);
}

// The keys that one commit writes share a message, if there is memory to gather them.
void CommitPoint::broadcast(const KeyChange& change) noexcept {
  std::string_view key = change.key;
  if (change.writer != nullptr && best_effort([&] { keys_to_broadcast_.push_back(key); })) return;
  shared_.tracking.broadcast({&key, 1}, change.writer);
}

void CommitPoint::database_flushed(storage::Db db) noexcept {
  hold_mail();
  shared_.watches.touch_all_removed(db);
  shared_.waiters.signal_all(db, ready_keys_);
  invalidates_everything_ = true;
}

void CommitPoint::database_swapped(storage::Db db) noexcept {
  hold_mail();
  shared_.waiters.signal_all(db, ready_keys_);
  invalidates_everything_ = true;
}

void CommitPoint::end_commit(const Client* writer) noexcept {
  if (!keys_to_broadcast_.empty()) {
    shared_.tracking.broadcast(keys_to_broadcast_, writer);
    keys_to_broadcast_ = std::vector<std::string_view>();
  }
  if (std::exchange(invalidates_everything_, false)) shared_.tracking.invalidate_everything();
}

void CommitPoint::notify(storage::Db db, std::string_view key, Event type,
                         std::string_view event) noexcept {
  if (!notifies(type) || shared_.pubsub.empty()) return;
  hold_mail();
  const std::uint32_t wanted = settings_->notify_keyspace_events;
  if ((wanted & notify::kKeyspace) != 0) publish_event("__keyspace@", db, key, event);
  if ((wanted & notify::kKeyevent) != 0) publish_event("__keyevent@", db, event, key);
}

void CommitPoint::publish_event(std::string_view space, storage::Db db, std::string_view topic,
                                std::string_view message) noexcept {
  // Only a miss can have a name that is longer than any key, and so need memory here.
  best_effort([&] {
    std::string oversized;
    std::string& channel = topic.size() > storage::kMaxKeyBytes ? oversized : channel_;
    channel.assign(space).append(proto::format_integer(db)).append("__:").append(topic);
    shared_.pubsub.publish(Subscription::Channel, channel, message);
  });
}

void CommitPoint::hold_mail() noexcept {
  if (!commits_in_groups_ || worker_state_ == nullptr || holding_mail_) return;
  holding_mail_ = true;
  ++worker_state_->unsynced_mail;
}

void CommitPoint::batch_synced() noexcept {
  if (!std::exchange(holding_mail_, false)) return;
  ++worker_state_->unsynced_mail;
  worker_state_->unsynced_mail.notify_all();
}

}  // namespace dewar::server
