// The commands that one replica has yet to be sent. They are read from the backlog, and those that
// the backlog overwrites first wait in a spool.
#pragma once

#include "server/base/event_fd.h"
#include "server/replication/spool.h"
#include "storage/backlog.h"

namespace dewar::server::replication {

// Its own calls are for the replica's thread, and throw LinkError once it has been cut.
class ReplicaQueue final : public storage::BacklogReader {
 public:
  ReplicaQueue(const storage::Store& store, const EventFd& wakeup)
      : backlog_(store), wakeup_(wakeup) {}

  // Moves at most that many bytes to the end of `out`.
  void take(proto::Buffer& out, std::size_t most);
  // Moves some bytes to the spool if the backlog is about to overwrite them, so that writers seldom
  // have to. True if it did.
  bool stay_ahead();
  // False if there is more to take. Otherwise the next commit signals the wake-up.
  [[nodiscard]] bool sleep();
  void throw_if_cut() const;

  // These are safe from any thread.
  [[nodiscard]] std::uint64_t size() const;
  void set_limit(std::uint64_t bytes) { limit_ = bytes; }
  // Ends the link. `why` is a literal.
  void cut(const char* why) noexcept;

 private:
  void keep(std::string_view bytes) noexcept override;
  void wake() noexcept override { wakeup_.signal(); }

  storage::Backlog backlog_;
  const EventFd& wakeup_;
  Spool spool_;  // guarded by the reader's mutex
  std::atomic<std::uint64_t> spooled_{0};
  std::atomic<std::uint64_t> limit_{0};
  std::atomic<const char*> cut_because_{nullptr};
};

}  // namespace dewar::server::replication
