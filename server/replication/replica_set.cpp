#include "server/replication/replica_set.h"

#include "server/dispatch/shared_state.h"

namespace dewar::server::replication {
namespace {

bool is_online(const ReplicaFeed& feed) {
  return feed.is_replica() && feed.state() == ReplicaFeed::State::Online;
}

}  // namespace

void ReplicaSet::add(Replication& owner, SyncRequest request, Socket socket) {
  const std::lock_guard lock(mutex_);
  feeds_.emplace_back(owner, std::move(request), std::move(socket));
}

bool ReplicaSet::full() const {
  const std::lock_guard lock(mutex_);
  return std::count_if(feeds_.begin(), feeds_.end(), [](const ReplicaFeed& feed) {
           return feed.state() != ReplicaFeed::State::Ended;
         }) >= static_cast<std::ptrdiff_t>(kMostFeeds);
}

// A feed's thread calls reconsider(), so it is joined outside the mutex.
void ReplicaSet::reap(bool all) {
  std::list<ReplicaFeed> ended;
  const std::lock_guard lock(mutex_);
  for (auto feed = feeds_.begin(); feed != feeds_.end();) {
    const auto each = feed++;
    if (all || each->state() == ReplicaFeed::State::Ended) ended.splice(ended.end(), feeds_, each);
  }
}

std::vector<ReplicaFeed::Status> ReplicaSet::statuses() const {
  std::vector<ReplicaFeed::Status> all;
  const std::lock_guard lock(mutex_);
  for (const ReplicaFeed& feed : feeds_) {
    if (feed.is_replica()) all.push_back(feed.status());
  }
  std::erase_if(all, [](const auto& status) { return status.state == ReplicaFeed::State::Ended; });
  return all;
}

std::size_t ReplicaSet::acknowledged(std::uint64_t offset) const {
  return std::count_if(feeds_.begin(), feeds_.end(), [offset](const ReplicaFeed& feed) {
    return is_online(feed) && feed.has(offset);
  });
}

std::size_t ReplicaSet::good() const {
  return std::count_if(feeds_.begin(), feeds_.end(), [this](const ReplicaFeed& feed) {
    return is_online(feed) && feed.has(0) && feed.silent_seconds() <= most_lag_seconds_;
  });
}

std::size_t ReplicaSet::count_acknowledged(std::uint64_t offset) const {
  const std::lock_guard lock(mutex_);
  return acknowledged(offset);
}

std::size_t ReplicaSet::count_good() const {
  const std::lock_guard lock(mutex_);
  return good();
}

void ReplicaSet::hurry() const {
  const std::lock_guard lock(mutex_);
  for (const ReplicaFeed& feed : feeds_) feed.hurry();
}

void ReplicaSet::await(const std::shared_ptr<Waiter>& waiter, std::uint64_t offset,
                       std::size_t replicas) {
  const std::lock_guard lock(mutex_);
  const Wait wait{waiter, offset, replicas};
  if (!answer_if_done(wait)) waits_.push_back(wait);
}

bool ReplicaSet::answer_if_done(const Wait& wait) noexcept {
  const std::shared_ptr<Waiter> waiter = wait.waiter.lock();
  if (!waiter) return true;
  Waiters& waiters = server_.shared().waiters;
  const std::size_t count = acknowledged(wait.offset);
  const std::string reply = ':' + std::to_string(count) + "\r\n";  // too short to allocate
  if (count < wait.replicas) {
    waiters.set_timeout_reply(*waiter, reply);
    return false;
  }
  if (waiters.claim(*waiter)) waiters.finish(*waiter, reply);
  return true;
}

void ReplicaSet::reconsider() noexcept {
  const std::lock_guard lock(mutex_);
  std::erase_if(waits_, [this](const Wait& wait) { return answer_if_done(wait); });
  const bool too_few = most_lag_seconds_ != 0 && good() < minimum_;
  ServerModes& modes = server_.shared().modes;
  if (too_few != modes.has(kTooFewReplicas)) modes.set(kTooFewReplicas, too_few);
}

void ReplicaSet::set_minimum(std::uint32_t replicas, std::uint32_t most_lag_seconds) noexcept {
  {
    const std::lock_guard lock(mutex_);
    minimum_ = replicas;
    most_lag_seconds_ = most_lag_seconds;
  }
  reconsider();
}

}  // namespace dewar::server::replication
