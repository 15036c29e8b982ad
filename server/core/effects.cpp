#include "server/core/effects.h"

namespace dewar::server {

static_assert(static_cast<std::uint32_t>(Event::Generic) == notify::kGeneric &&
              static_cast<std::uint32_t>(Event::Evicted) == notify::kEvicted &&
              static_cast<std::uint32_t>(Event::New) == notify::kNewKey);

void Effects::add(Kind kind, storage::Db db, std::string_view key, Event type,
                  std::string_view event) {
  if (db >= storage::kDatabases) return;
  const std::size_t offset = text_.size();
  text_ += key;
  entries_.push_back({kind, type, db, event, offset, key.size()});
  has_reads_ = has_reads_ || kind == Kind::Read;
}

void Effects::add_message(Subscription kind, std::string_view channel, std::string_view message) {
  add(kind == Subscription::Shard ? Kind::ShardPublished : Kind::Published, 0, channel);
  text_ += message;
  entries_.back().message_size = message.size();
}

void Effects::add_action(std::function<void()> action) {
  actions_.push_back(std::move(action));
  add(Kind::Action, 0);
}

void Effects::removed(storage::Db db, std::string_view key, storage::Removal why) noexcept {
  if (hub_.observers == 0 && settings_->notify_keyspace_events == 0) return;
  if (db >= storage::kDatabases) return;
  hub_.watches.touch(db, key);
  const bool expired = why == storage::Removal::Expired;
  if (expired && desk_ != nullptr) return add(Kind::Expired, db, key, Event::Expired, "expired");

  // The rest stand whatever becomes of the transaction, and their keys are unlocked before it ends.
  hold_mail();
  hub_.tracking.invalidate(key, nullptr);
  if (hub_.tracking.broadcasting()) hub_.tracking.broadcast({key}, nullptr);
  notify(db, key, expired ? Event::Expired : Event::Evicted, expired ? "expired" : "evicted");
  if (has_reads_) add(Kind::Expired, db, key);  // this transaction may itself have read the key
}

void Effects::apply(const Client* source) {
  hold_mail();
  const bool broadcasting = hub_.tracking.broadcasting();
  std::vector<std::string_view> written;
  bool emptied = false;
  auto next_action = actions_.begin();
  for (const Entry& entry : entries_) {
    const std::string_view key = std::string_view(text_).substr(entry.offset, entry.key_size);
    switch (entry.kind) {
      case Kind::Changed:
        hub_.watches.touch(entry.db, key);
        hub_.waiters.signal(entry.db, key, ready);
        hub_.tracking.invalidate(key, source);
        if (broadcasting) written.push_back(key);
        break;
      case Kind::Expired:
        hub_.tracking.invalidate(key, nullptr);
        if (broadcasting) hub_.tracking.broadcast({key}, nullptr);
        break;
      case Kind::Noted: break;
      case Kind::Action: (*next_action++)(); break;
      case Kind::Displaced: hub_.watches.touch(entry.db, key); break;
      case Kind::Read: hub_.tracking.remember(*source, key); break;
      case Kind::Flushed:
        hub_.watches.touch_existing(entry.db);
        emptied = true;
        break;
      case Kind::Swapped:
        hub_.waiters.signal_all(entry.db, ready);
        emptied = true;
        break;
      case Kind::Published:
      case Kind::ShardPublished:
        hub_.pubsub.publish(
            entry.kind == Kind::Published ? Subscription::Channel : Subscription::Shard, key,
            {key.data() + key.size(), entry.message_size});
        break;
    }
    if (!entry.event.empty()) notify(entry.db, key, entry.type, entry.event);
  }
  if (!written.empty()) hub_.tracking.broadcast(std::move(written), source);
  if (emptied) hub_.tracking.invalidate_everything();
  if (has_reads_) hub_.tracking.trim(settings_->tracking_table_max_keys);
  discard();
}

void Effects::discard() {
  constexpr std::size_t kKeptBytes = 64 * kKiB;
  entries_.clear();
  text_.clear();
  actions_.clear();
  has_reads_ = false;
  if (entries_.capacity() * sizeof(Entry) > kKeptBytes) entries_.shrink_to_fit();
  if (text_.capacity() > kKeptBytes) text_.shrink_to_fit();
}

void Effects::notify(storage::Db db, std::string_view key, Event type,
                     std::string_view event) const {
  const std::uint32_t wanted = settings_->notify_keyspace_events;
  if ((wanted & static_cast<std::uint32_t>(type)) == 0 || hub_.pubsub.empty()) return;
  const auto publish = [&](std::string channel, std::string_view topic, std::string_view message) {
    channel.append(std::to_string(db)).append("__:").append(topic);
    hub_.pubsub.publish(Subscription::Channel, channel, message);
  };
  if ((wanted & notify::kKeyspace) != 0) publish("__keyspace@", key, event);
  if ((wanted & notify::kKeyevent) != 0) publish("__keyevent@", event, key);
}

void Effects::hold_mail() {
  if (!commits_in_groups_ || desk_ == nullptr || holding_mail_) return;
  holding_mail_ = true;
  ++desk_->unsynced_mail;
}

void Effects::batch_synced() {
  if (!std::exchange(holding_mail_, false)) return;
  ++desk_->unsynced_mail;
  desk_->unsynced_mail.notify_all();
}

}  // namespace dewar::server
