#include "server/core/commit_point.h"

#include <utility>

#include "proto/numbers.h"
#include "storage/base/no_fail.h"

namespace dewar::server {

static_assert(static_cast<std::uint32_t>(Event::Generic) == notify::kGeneric &&
              static_cast<std::uint32_t>(Event::Evicted) == notify::kEvicted &&
              static_cast<std::uint32_t>(Event::New) == notify::kNewKey);

CommitPoint::CommitPoint(Hub& hub, const SettingsView& settings, Desk* desk, bool commits_in_groups)
    : hub_(hub), settings_(settings), desk_(desk), commits_in_groups_(commits_in_groups) {
  channel_.reserve(sizeof "__keyspace@15__:" + storage::kMaxKeyBytes);
  adopt_settings();
}

void CommitPoint::adopt_settings() noexcept {
  observers_ = settings_->notify_keyspace_events != 0 ? &everyone_ : &hub_.observers;
}

void CommitPoint::key_changed(const KeyChange& change) noexcept {
  hold_mail();
  const bool written = change.cause == Cause::Command || change.cause == Cause::Shortcut;
  const FilterKey key(change.key);
  if (hub_.watches.may_concern(key)) {
    written ? hub_.watches.touch(change.db, change.key)
            : hub_.watches.touch_removed(change.db, change.key);
  }
  if (written && hub_.waiters.may_concern(key)) {
    hub_.waiters.signal(change.db, change.key, ready_keys_);
  }
  if (hub_.tracking.may_concern(key)) hub_.tracking.invalidate(change.key, change.writer);
  if (hub_.tracking.may_broadcast(change.key)) broadcast(change);
  if (!change.event.empty()) notify(change.db, change.key, change.type, change.event);
}

// The keys that one commit writes share a message, if there is memory to gather them.
void CommitPoint::broadcast(const KeyChange& change) noexcept {
  std::string_view key = change.key;
  if (change.writer != nullptr && best_effort([&] { keys_to_broadcast_.push_back(key); })) return;
  hub_.tracking.broadcast({&key, 1}, change.writer);
}

void CommitPoint::database_flushed(storage::Db db) noexcept {
  hold_mail();
  hub_.watches.touch_all_removed(db);
  invalidates_everything_ = true;
}

void CommitPoint::database_swapped(storage::Db db) noexcept {
  hold_mail();
  hub_.waiters.signal_all(db, ready_keys_);
  invalidates_everything_ = true;
}

void CommitPoint::end_commit(const Client* writer) noexcept {
  if (!keys_to_broadcast_.empty()) {
    hub_.tracking.broadcast(keys_to_broadcast_, writer);
    keys_to_broadcast_ = std::vector<std::string_view>();
  }
  if (std::exchange(invalidates_everything_, false)) hub_.tracking.invalidate_everything();
}

void CommitPoint::notify(storage::Db db, std::string_view key, Event type,
                         std::string_view event) noexcept {
  if (!notifies(type) || hub_.pubsub.empty()) return;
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
    hub_.pubsub.publish(Subscription::Channel, channel, message);
  });
}

void CommitPoint::hold_mail() noexcept {
  if (!commits_in_groups_ || desk_ == nullptr || holding_mail_) return;
  holding_mail_ = true;
  ++desk_->unsynced_mail;
}

void CommitPoint::batch_synced() noexcept {
  if (!std::exchange(holding_mail_, false)) return;
  ++desk_->unsynced_mail;
  desk_->unsynced_mail.notify_all();
}

}  // namespace dewar::server
