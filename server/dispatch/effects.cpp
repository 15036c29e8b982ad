#include "server/dispatch/effects.h"

#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

// Redis has no event for damage, so subscribers hear of it as of an eviction.
KeyChange change_for(storage::Db db, std::string_view key, storage::Removal why) {
  if (why == storage::Removal::Expired) return {db, key, Cause::Expiry, Event::Expired, "expired"};
  const Cause cause = why == storage::Removal::Evicted ? Cause::Eviction : Cause::Damage;
  return {db, key, cause, Event::Evicted, "evicted"};
}

}  // namespace

void Effects::add(Entry entry, std::string_view key, std::string_view message) {
  entry.offset = text_.size();
  entry.key_size = key.size();
  entry.message_size = message.size();
  text_.append(key).append(message);
  entries_.push_back(entry);
}

void Effects::add_write(storage::Db db, std::string_view key, Event type, std::string_view event) {
  if (db < storage::kDatabases) add({Kind::Change, db, type, event}, key);
}

void Effects::add_bookkeeping(storage::Db db, std::string_view key, std::string_view event) {
  add({Kind::Change, db, Event::Stream, event, Cause::Bookkeeping}, key);
}

void Effects::add_wake(storage::Db db, std::string_view key) { add({Kind::Wake, db}, key); }

void Effects::add_notification(storage::Db db, std::string_view key, Event type,
                               std::string_view event) {
  if (commit_point_.notifies(type)) add({Kind::Notification, db, type, event}, key);
}

void Effects::add_read(std::string_view key) {
  add({Kind::Read}, key);
  has_reads_ = true;
}

void Effects::add_flush(storage::Db db) { add({Kind::Flush, db}); }

void Effects::add_swap(storage::Db db) { add({Kind::Swap, db}); }

void Effects::add_swapped_key(storage::Db db, std::string_view key) {
  add({Kind::SwappedKey, db}, key);
}

void Effects::add_message(Subscription kind, std::string_view channel, std::string_view message) {
  add({kind == Subscription::Shard ? Kind::ShardMessage : Kind::Message}, channel, message);
}

void Effects::add_action(std::function<void()> action) {
  actions_.push_back(std::move(action));
  add({Kind::Action});
}

bool Effects::is_of_interest(storage::Db db) const {
  return db < storage::kDatabases && commit_point_.observed();
}

void Effects::removed(storage::Db db, std::string_view key, storage::Removal why) noexcept {
  if (!is_of_interest(db)) return;
  commit_point_.key_changed(change_for(db, key, why));
  // The reads of the open transaction are remembered only when it commits, which is too late for
  // the invalidation that has just been sent.
  if (has_reads_ && !best_effort([&] { add({Kind::StaleRead}, key); })) all_reads_stale_ = true;
}

void Effects::removed_in_txn(storage::Db db, std::string_view key, storage::Removal why) noexcept {
  if (!is_of_interest(db)) return;
  // EXEC looks its watched keys up to learn whether they have expired, and needs the answer before
  // it commits. The key is gone for clients even if the transaction is rolled back.
  if (shared_.watches.may_concern(FilterKey(key))) shared_.watches.touch_removed(db, key);
  const KeyChange change = change_for(db, key, why);
  const Entry entry{Kind::Change, db, change.type, change.event, change.cause};
  // Announcing it now means announcing it again after a rollback, which is better than never.
  if (!best_effort([&] { add(entry, key); })) removed(db, key, why);
}

void Effects::fields_expired(storage::Db db, std::string_view key, bool last) noexcept {
  if (!is_of_interest(db)) return;
  if (shared_.watches.may_concern(FilterKey(key))) shared_.watches.touch_removed(db, key);
  commit_point_.key_changed({db, key, Cause::FieldExpiry, Event::Hash, "hexpired"});
  if (last) commit_point_.notify(db, key, Event::Generic, "del");
}

// Watchers are told now and not again at the commit, when the WATCH that found the fields expired
// would be among them.
void Effects::fields_expired_in_txn(storage::Db db, std::string_view key, bool last) noexcept {
  if (!is_of_interest(db)) return;
  if (shared_.watches.may_concern(FilterKey(key))) shared_.watches.touch_removed(db, key);
  const bool added = best_effort([&] {
    add({Kind::Change, db, Event::Hash, "hexpired", Cause::FieldExpiry}, key);
    if (last) add_notification(db, key, Event::Generic, "del");
  });
  if (!added) fields_expired(db, key, last);
}

void Effects::apply(Client& client) noexcept {
  commit_point_.hold_mail();
  for (const Entry& entry : entries_) apply_entry(entry, client);
  commit_point_.end_commit(&client);
  if (has_reads_) shared_.tracking.trim(settings_->tracking_table_max_keys);
  discard();
}

void Effects::apply_entry(const Entry& entry, Client& client) noexcept {
  const std::string_view key(text_.data() + entry.offset, entry.key_size);
  const std::string_view message(text_.data() + entry.offset + entry.key_size, entry.message_size);
  switch (entry.kind) {
    case Kind::Change:
      return commit_point_.key_changed({entry.db, key, entry.cause, entry.type, entry.event,
                                        entry.cause == Cause::Command ? &client : nullptr});
    case Kind::Wake: return commit_point_.wake(entry.db, key);
    case Kind::Notification: return commit_point_.notify(entry.db, key, entry.type, entry.event);
    case Kind::Read:
      shared_.tracking.remember(client, key);
      if (all_reads_stale_) shared_.tracking.invalidate(key, nullptr);
      return;
    case Kind::StaleRead: return shared_.tracking.invalidate(key, nullptr);
    case Kind::Flush: return commit_point_.database_flushed(entry.db);
    case Kind::Swap: return commit_point_.database_swapped(entry.db);
    case Kind::SwappedKey: return shared_.watches.touch(entry.db, key);
    case Kind::Message: shared_.pubsub.publish(Subscription::Channel, key, message); return;
    case Kind::ShardMessage: shared_.pubsub.publish(Subscription::Shard, key, message); return;
    case Kind::Action: return actions_[actions_done_++]();
  }
}

void Effects::discard() noexcept {
  constexpr std::size_t kKeptBytes = 64 * kKiB;
  entries_.clear();
  text_.clear();
  actions_.clear();
  actions_done_ = 0;
  has_reads_ = all_reads_stale_ = false;
  if (entries_.capacity() * sizeof(Entry) > kKeptBytes) std::vector<Entry>().swap(entries_);
  if (text_.capacity() > kKeptBytes) std::string().swap(text_);
}

}  // namespace dewar::server
