#include "server/core/waiters.h"

namespace dewar::server {

void Waiters::add(const std::shared_ptr<Waiter>& waiter) {
  const std::lock_guard lock(mutex_);
  waiter->turn = ++sequence_;
  by_client_.emplace(waiter->client->id, waiter);
  for (const std::string_view key : waiter->keys) {
    Queue& queue = find_or_add(queues_[waiter->db], key);
    if (queue.by_turn.empty()) filter_.add(key);
    queue.by_turn.emplace(waiter->turn, waiter);
  }
}

const Command* Waiters::release(ClientId client, std::optional<std::string_view> reply) {
  const std::lock_guard lock(mutex_);
  const auto found = by_client_.find(client);
  if (found == by_client_.end()) return nullptr;
  const std::shared_ptr<Waiter> waiter = found->second;
  const std::string_view text = reply.value_or(waiter->timeout_reply);
  if (waiter->state == Waiter::State::Claimed) {
    // An element may be on its way to it, and must not be dropped for a timeout.
    waiter->parting_reply = text;
    return nullptr;
  }
  finish_locked(*waiter, text);
  return &waiter->request.command();
}

void Waiters::signal(storage::Db db, std::string_view key, std::vector<ReadyKey>& ready) {
  if (!filter_.may_hold(key) || db >= queues_.size()) return;
  const std::lock_guard lock(mutex_);
  const auto found = queues_[db].find(key);
  if (found == queues_[db].end()) return;
  found->second.unserved_signal = ++sequence_;
  ready.push_back({db, found->first});
}

void Waiters::signal_all(storage::Db db, std::vector<ReadyKey>& ready) {
  const std::lock_guard lock(mutex_);
  for (auto& [key, queue] : queues_[db]) {
    queue.unserved_signal = ++sequence_;
    ready.push_back({db, key});
  }
}

std::uint64_t Waiters::unserved_signal(storage::Db db, std::string_view key) const {
  if (!filter_.may_hold(key)) return 0;
  const std::lock_guard lock(mutex_);
  const auto found = queues_[db].find(key);
  return found == queues_[db].end() ? 0 : found->second.unserved_signal;
}

void Waiters::mark_served(const ReadyKey& key, std::uint64_t signal) {
  const std::lock_guard lock(mutex_);
  const auto found = queues_[key.db].find(key.name);
  if (found != queues_[key.db].end() && found->second.unserved_signal == signal) {
    found->second.unserved_signal = 0;
  }
}

std::shared_ptr<Waiter> Waiters::next(const ReadyKey& key, std::uint64_t turn) const {
  const std::lock_guard lock(mutex_);
  const auto found = queues_[key.db].find(key.name);
  if (found == queues_[key.db].end()) return nullptr;
  const auto later = found->second.by_turn.upper_bound(turn);
  return later == found->second.by_turn.end() ? nullptr : later->second;
}

bool Waiters::claim(Waiter& waiter) {
  // A client's worker calls release() before it closes the socket that hung_up() looks at.
  const std::lock_guard lock(mutex_);
  if (waiter.state != Waiter::State::Waiting || waiter.client->hung_up()) return false;
  waiter.state = Waiter::State::Claimed;
  return true;
}

void Waiters::finish(Waiter& waiter, std::string_view reply) {
  const std::lock_guard lock(mutex_);
  finish_locked(waiter, reply);
}

void Waiters::put_back(Waiter& waiter) {
  const std::lock_guard lock(mutex_);
  waiter.state = Waiter::State::Waiting;
  if (waiter.parting_reply) finish_locked(waiter, *waiter.parting_reply);
}

void Waiters::finish_locked(Waiter& waiter, std::string_view reply) {
  waiter.state = Waiter::State::Done;
  NameMap<Queue>& queues = queues_[waiter.db];
  for (const std::string_view key : waiter.keys) {
    const auto found = queues.find(key);
    if (found == queues.end()) continue;  // the request named it twice
    found->second.by_turn.erase(waiter.turn);
    if (found->second.by_turn.empty()) {
      queues.erase(found);
      filter_.remove(key);
    }
  }
  by_client_.erase(waiter.client->id);
  waiter.client->unblock(waiter.silent ? std::string_view() : reply);
}

std::size_t Waiters::clients() const {
  const std::lock_guard lock(mutex_);
  return by_client_.size();
}

std::size_t Waiters::keys() const {
  const std::lock_guard lock(mutex_);
  std::size_t count = 0;
  for (const auto& queues : queues_) count += queues.size();
  return count;
}

}  // namespace dewar::server
