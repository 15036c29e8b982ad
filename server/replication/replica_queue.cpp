#include "server/replication/replica_queue.h"

#include "server/replication/channel.h"

namespace dewar::server::replication {

void ReplicaQueue::throw_if_cut() const {
  if (const char* const why = cut_because_) throw LinkError(why);
}

// Taking the mutex makes sure that the replica's thread reads no more of the backlog.
void ReplicaQueue::cut(const char* why) noexcept {
  const std::lock_guard lock(mutex);
  cut_because_ = why;
  wake();
}

void ReplicaQueue::keep(std::string_view bytes) noexcept {
  if (cut_because_ != nullptr) return;
  if (limit_ != 0 && spool_.size() + bytes.size() > limit_) {
    cut_because_ = "it is over client-output-buffer-limit";
    return wake();
  }
  try {
    spool_.append(bytes);
    spooled_ = spool_.size();
  } catch (const std::exception&) {
    cut_because_ = "it has fallen behind, and dir has no room for what it has yet to be sent";
    wake();
  }
}

void ReplicaQueue::take(proto::Buffer& out, std::size_t most) {
  const std::lock_guard lock(mutex);
  throw_if_cut();
  if (!spool_.empty()) {
    spool_.take(out, most);
    spooled_ = spool_.size();
    return;
  }
  for (std::string_view bytes; !(bytes = backlog_.peek(*this).substr(0, most)).empty();) {
    out.append(bytes);
    next += bytes.size();
    most -= bytes.size();
  }
}

bool ReplicaQueue::stay_ahead() {
  constexpr std::size_t kBytesAtOnce = std::size_t{256} << 10;
  if (backlog_.end() <= next + backlog_.capacity() / 2) return false;
  const std::lock_guard lock(mutex);
  throw_if_cut();
  const std::string_view bytes = backlog_.peek(*this).substr(0, kBytesAtOnce);
  keep(bytes);
  next += bytes.size();
  return !bytes.empty();
}

// In this order, because a writer may move everything to the spool in between.
bool ReplicaQueue::sleep() { return backlog_.sleep(*this) && spooled_ == 0; }

std::uint64_t ReplicaQueue::size() const {
  const std::uint64_t end = backlog_.end();
  return spooled_ + (end - std::min<std::uint64_t>(end, next));
}

}  // namespace dewar::server::replication
