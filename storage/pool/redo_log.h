// Makes stores to a file on a disk durable with one short write, wherever they lie.
//
// A sync costs by the page, and a batch of small writes dirties a page or two for each. So every
// store is also appended to a ring, and a barrier syncs only the ring. The pool's own pages are
// synced at checkpoints, when many stores share each. A start redoes the ring.
//
// An entry is valid only if all those before it are, so appends need no barriers between them. A
// store in place still needs one, because the kernel may write a page of the pool at any moment.
#pragma once

#include "storage/base/locks.h"
#include "storage/pool/log_ring.h"

namespace dewar::storage {

class RedoLog {
 public:
  // Goes on from `ring.done`.
  RedoLog(Medium& medium, std::atomic<bool>& failed, const LogRing& ring);

  // The entry comes first, so that kill -9 cannot leave a word that a power cut would take back.
  void store(Offset at, Word word);
  // For bytes that are in place already, and that nothing leads to before the next barrier.
  void record(Offset at, std::size_t size);
  void barrier(Barrier why);
  // A barrier, and then all these stores or none. False if they are too many, and nothing was done.
  [[nodiscard]] bool commit(std::span<const WordChange> changes);

  // One slice of a checkpoint, if one is due. True if there is more to do. Writers that get too far
  // ahead of it take slices on themselves.
  bool checkpoint_some(Millis now);

  // Empties the log, calls `record` to put its new place in the header, and goes on there. No
  // other thread may store meanwhile.
  void move_ring(Offset at, std::uint64_t bytes, Visitor<void()> record);

 private:
  // Of a checkpoint.
  [[nodiscard]] std::uint64_t slices() const {
    return std::clamp<std::uint64_t>(ring_.bytes >> 20, 4, 64);
  }
  [[nodiscard]] std::uint64_t backlog();
  void keep_pace();
  // Needs sweep_lock_. False once the checkpoint is whole.
  bool sweep_a_slice();
  void sync_pages(std::uint64_t begin, std::uint64_t end);

  // These need lock_.
  void append(LogEntry::Kind kind, Offset target, std::string_view payload);
  void write_entry(LogEntry::Kind kind, Offset target, std::string_view payload);
  void mark_done();
  void checkpoint();
  void forget_before(std::uint64_t position);

  Medium& medium_;
  const char* base_;

  SpinLock lock_;  // guards these
  LogRing ring_;
  Persister entries_;
  Persister in_place_;  // it does not stop by itself when a sync has failed
  Persister header_;
  std::uint64_t tail_;
  bool incomplete_ = false;  // record() has left bytes out since the last checkpoint

  SpinLock sweep_lock_;  // taken first; guards the rest
  std::uint64_t sweep_goal_ = 0;
  std::uint64_t swept_slices_ = 0;
  Millis last_swept_ = 0;
};

}  // namespace dewar::storage
