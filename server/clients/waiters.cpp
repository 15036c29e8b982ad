#include "server/clients/waiters.h"

#include "storage/base/no_fail.h"

namespace dewar::server {

void Waiters::add(const std::shared_ptr<Waiter>& waiter) {
  const std::lock_guard lock(mutex_);
  waiter->position = ++sequence_;
  ScopeExit undo([&] { remove(*waiter); });
  by_client_.emplace(waiter->client->id, waiter);
  const auto join = [&waiter](Queue& queue) {
    const bool joined = queue.by_position.emplace(waiter->position, waiter).second;
    if (joined && waiter->needs_keys) ++queue.needing;
  };
  for (const std::string_view key : waiter->keys) {
    if (!add_under_name(queues_[waiter->db], key, join)) continue;
    filter_.add(FilterKey(key));
    ++observers_;
  }
  undo.cancel();
}

void Waiters::activate(Waiter& waiter) noexcept {
  const std::lock_guard lock(mutex_);
  waiter.state = Waiter::State::Waiting;
  ++active_;
}

void Waiters::cancel(Waiter& waiter) noexcept {
  const std::lock_guard lock(mutex_);
  remove(waiter);
}

std::shared_ptr<const Waiter> Waiters::release(ClientId client,
                                               std::optional<std::string_view> reply) noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = by_client_.find(client);
  if (found == by_client_.end() || found->second->state == Waiter::State::Added) return nullptr;
  std::shared_ptr<Waiter> waiter = found->second;
  const std::string_view text = reply.value_or(waiter->timeout_reply);
  if (waiter->state == Waiter::State::Claimed) {
    // An element may be on its way to the client, and a timeout must not make it disappear.
    waiter->deferred_reply = text;
    return nullptr;
  }
  finish_locked(*waiter, text);
  return waiter;
}

void Waiters::list_ready(storage::Db db, const std::string& key,
                         std::vector<ReadyKey>& ready) noexcept {
  if (!best_effort([&] { ready.push_back({db, key}); })) request_retry();
}

void Waiters::signal(storage::Db db, std::string_view key, std::vector<ReadyKey>& ready) noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = queues_[db].find(key);
  if (found == queues_[db].end()) return;
  found->second.unserved_signal = ++sequence_;
  list_ready(db, found->first, ready);
}

void Waiters::signal_all(storage::Db db, std::vector<ReadyKey>& ready) noexcept {
  const std::lock_guard lock(mutex_);
  for (auto& [key, queue] : queues_[db]) {
    queue.unserved_signal = ++sequence_;
    list_ready(db, key, ready);
  }
}

void Waiters::signal_removal(storage::Db db, std::string_view key) noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = queues_[db].find(key);
  if (found == queues_[db].end() || found->second.needing == 0) return;
  found->second.unserved_signal = ++sequence_;
  request_retry();
}

bool Waiters::is_needed(const ReadyKey& key) const noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = queues_[key.db].find(key.name);
  return found != queues_[key.db].end() && found->second.needing != 0;
}

void Waiters::begin_retry(std::vector<ReadyKey>& ready) noexcept {
  const std::lock_guard lock(mutex_);
  retry_requested_ = false;
  for (storage::Db db = 0; db < queues_.size(); ++db) {
    for (const auto& [key, queue] : queues_[db]) {
      if (queue.unserved_signal != 0) list_ready(db, key, ready);
    }
  }
}

std::uint64_t Waiters::unserved_signal(storage::Db db, std::string_view key) const noexcept {
  if (!may_concern(FilterKey(key))) return 0;
  const std::lock_guard lock(mutex_);
  const auto found = queues_[db].find(key);
  return found == queues_[db].end() ? 0 : found->second.unserved_signal;
}

void Waiters::mark_served(const ReadyKey& key, std::uint64_t signal) noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = queues_[key.db].find(key.name);
  if (found != queues_[key.db].end() && found->second.unserved_signal == signal) {
    found->second.unserved_signal = 0;
  }
}

std::shared_ptr<Waiter> Waiters::next(const ReadyKey& key, std::uint64_t position) const noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = queues_[key.db].find(key.name);
  if (found == queues_[key.db].end()) return nullptr;
  const auto later = found->second.by_position.upper_bound(position);
  return later == found->second.by_position.end() ? nullptr : later->second;
}

bool Waiters::claim(Waiter& waiter) noexcept {
  // A client's worker calls release() before it closes the socket that hung_up() looks at.
  const std::lock_guard lock(mutex_);
  if (waiter.state != Waiter::State::Waiting || waiter.client->hung_up()) return false;
  waiter.state = Waiter::State::Claimed;
  return true;
}

void Waiters::set_timeout_reply(Waiter& waiter, std::string_view reply) noexcept {
  const std::lock_guard lock(mutex_);
  waiter.timeout_reply = reply;
}

void Waiters::finish(Waiter& waiter, std::string_view reply) noexcept {
  const std::lock_guard lock(mutex_);
  finish_locked(waiter, reply);
}

void Waiters::finish(Waiter& waiter, proto::Buffer& reply) noexcept {
  if (waiter.silent) reply.clear();
  const std::lock_guard lock(mutex_);
  remove(waiter);
  waiter.client->unblock(reply);
}

void Waiters::put_back(Waiter& waiter) noexcept {
  const std::lock_guard lock(mutex_);
  waiter.state = Waiter::State::Waiting;
  if (waiter.deferred_reply) finish_locked(waiter, *waiter.deferred_reply);
}

void Waiters::finish_locked(Waiter& waiter, std::string_view reply) noexcept {
  remove(waiter);
  waiter.client->unblock(waiter.silent ? std::string_view() : reply);
}

// The caller holds a reference to the waiter, since the tables' may be the only others.
void Waiters::remove(Waiter& waiter) noexcept {
  if (waiter.state != Waiter::State::Added) --active_;
  waiter.state = Waiter::State::Done;
  NameMap<Queue>& queues = queues_[waiter.db];
  for (const std::string_view key : waiter.keys) {
    const auto found = queues.find(key);
    if (found == queues.end()) continue;  // the request names it twice, or add() did not reach it
    const bool left = found->second.by_position.erase(waiter.position) != 0;
    if (left && waiter.needs_keys) --found->second.needing;
    if (!found->second.by_position.empty()) continue;
    queues.erase(found);
    filter_.remove(FilterKey(key));
    --observers_;
  }
  by_client_.erase(waiter.client->id);
}

std::size_t Waiters::clients() const {
  const std::lock_guard lock(mutex_);
  return active_;
}

std::size_t Waiters::needed_keys() const {
  const std::lock_guard lock(mutex_);
  std::size_t count = 0;
  for (const auto& queues : queues_) {
    for (const auto& [key, queue] : queues) count += queue.needing != 0 ? 1 : 0;
  }
  return count;
}

std::size_t Waiters::keys() const {
  const std::lock_guard lock(mutex_);
  std::size_t count = 0;
  for (const auto& queues : queues_) count += queues.size();
  return count;
}

}  // namespace dewar::server
