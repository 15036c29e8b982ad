// `pool-sync everysec`: makes stores durable shortly after the reply, and never out of order.
//
// The kernel may write any page of the file at any moment, so a store must not reach the file
// before its entry in the redo log is durable. Until then it lives in a private view of the file,
// which is what the rest of storage reads, and in the log, which is what survives kill -9.
//
// The log holds every thread's stores in the order in which they were made. A power cut keeps some
// prefix of it, which leaves the pool as kill -9 would have left it at that moment.
//
//   start         applied           synced           tail
//     | in the file | only in the view | not yet durable |
#pragma once

#include <chrono>
#include <mutex>

#include "storage/base/locks.h"
#include "storage/pool/log_ring.h"

namespace dewar::storage {

class WriteBehind {
 public:
  // Goes on from `ring.done`. Throws OpenError.
  WriteBehind(Medium& medium, std::atomic<bool>& failed, const LogRing& ring, const Clock& clock);

  [[nodiscard]] char* view() const { return view_; }

  // If the ring is full, these three wait for the disk.
  void store(Offset at, Word word);
  void write(Offset at, std::span<const std::string_view> parts);
  // All of these stores or none. False if they are too many, and nothing was done.
  [[nodiscard]] bool commit(std::span<const WordChange> changes);

  // For an address that is about to be stored to. One outside the view is ignored.
  void prefetch(const char* address) const {
    const std::uint64_t at =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(view_);
    if (at < raw(ring_.at)) prefetch_line(&stamps_[page_of(Offset{at})]);
  }

  // Whether the disk has fallen so far behind that writers should wait.
  [[nodiscard]] bool is_behind() const;

  // Give each of these a thread, which rests for as long as it says between calls.
  std::chrono::milliseconds sync_if_due();
  std::chrono::milliseconds checkpoint_if_due();
  // Makes all earlier stores durable in the log, and makes them in the file.
  void sync();
  // As RedoLog's. The view must reach that far already. If it throws, nothing has changed.
  void move_ring(Offset at, std::uint64_t bytes, Visitor<void()> record);

 private:
  // A page's stamp is zero, or stands for the position of the last entry that stored to it.
  using Stamp = std::uint32_t;
  static Stamp stamp_for(std::uint64_t position) {
    return static_cast<Stamp>(position / kLogUnit << 1 | 1);
  }

  using Stamps = std::unique_ptr<Stamp[], void (*)(void*)>;
  [[nodiscard]] std::uint64_t page_of(Offset at) const { return raw(at) >> page_shift_; }
  [[nodiscard]] Stamps make_stamps(Offset end) const;
  void fit_to_ring();

  // Takes lock_ once the ring has room for the payload. The result is empty after a failed sync.
  [[nodiscard]] std::unique_lock<SpinLock> lock_with_room(std::size_t payload_bytes);
  void stamp(Offset at, std::size_t size);
  void append(LogEntry::Kind kind, Offset target, std::span<const std::string_view> payload);
  void sync_range(Barrier why, Offset begin, Offset end);
  void release_before(std::uint64_t position);
  void release_pages(std::uint64_t from, std::uint64_t to);
  void checkpoint();

  Medium& medium_;
  const Clock& clock_;
  char* const view_;
  const unsigned page_shift_;  // of the kernel's pages

  // Only move_ring() changes these.
  LogRing ring_;
  Relaxed<std::uint64_t> ring_bytes_;  // for those who hold no lock
  std::size_t most_payload_ = 0;
  Relaxed<std::uint64_t> most_pages_;
  Stamps stamps_;

  alignas(kCacheLine) SpinLock lock_;  // taken last; guards these, and changes to the stamps
  Persister entries_;
  Relaxed<std::uint64_t> tail_;
  Relaxed<std::uint64_t> private_pages_;

  alignas(kCacheLine) SpinLock sync_lock_;  // guards these
  Persister in_place_;
  Relaxed<std::uint64_t> synced_;
  std::atomic<std::uint64_t> applied_;
  std::atomic<std::uint64_t> released_;   // the pages of earlier entries have been looked at
  std::array<std::uint64_t, 8> marks_{};  // where the last few syncs ended
  unsigned last_mark_ = 0;
  Relaxed<Millis> synced_at_;  // every store from before this time is durable

  SpinLock checkpoint_lock_;  // guards the rest
  Persister header_;
  std::atomic<std::uint64_t> start_;
  Millis checkpointed_at_;
};

}  // namespace dewar::storage
