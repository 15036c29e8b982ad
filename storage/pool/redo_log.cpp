#include "storage/pool/redo_log.h"

#include <cstdlib>
#include <mutex>

#include "storage/pool/header.h"

namespace dewar::storage {
namespace {

// One entry, or the bytes logged for one barrier, may take a quarter of the ring. Anything larger
// is cheaper to sync in place.
constexpr std::uint64_t kLoggedShare = 4;
// Bounds the redo after a host crash, when writes are too few to fill the ring.
constexpr Millis kCheckpointEvery = 10'000;

}  // namespace

RedoLog::RedoLog(Medium& medium, std::atomic<bool>& failed, const LogRing& ring)
    : medium_(medium),
      base_(medium.bytes().data()),
      ring_(ring),
      entries_(medium, Durability::Msync, failed),
      in_place_(medium, Durability::Ordered, failed),
      header_(medium, Durability::Msync, failed),
      tail_(ring.done) {}

void RedoLog::store(Offset at, Word word) {
  const std::lock_guard guard(lock_);
  append(LogEntry::Kind::Bytes, at, {reinterpret_cast<const char*>(&word), sizeof word});
  if (!entries_.failed()) in_place_.store(at, word);
}

void RedoLog::record(Offset at, std::size_t size) {
  const std::lock_guard guard(lock_);
  incomplete_ |= tail_ - ring_.done + size > ring_.bytes / kLoggedShare;
  for (std::size_t from = 0; from < size && !incomplete_; from += LogEntry::kMostBytes) {
    append(LogEntry::Kind::Bytes, at + from,
           {base_ + raw(at) + from, std::min(size - from, LogEntry::kMostBytes)});
  }
}

void RedoLog::barrier(Barrier why) {
  const std::lock_guard guard(lock_);
  if (incomplete_) return checkpoint();
  entries_.barrier(why);
  if (!entries_.failed()) mark_done();
}

bool RedoLog::commit(std::span<const WordChange> changes) {
  keep_pace();
  const std::lock_guard guard(lock_);
  if (changes.size_bytes() > std::min(LogEntry::kMostBytes, ring_.bytes / kLoggedShare))
    return false;
  if (incomplete_) checkpoint();
  append(LogEntry::Kind::Words, Offset{0},
         {reinterpret_cast<const char*>(changes.data()), changes.size_bytes()});
  entries_.barrier(Barrier::LogCommit);
  if (entries_.failed()) return true;
  for (const WordChange& change : changes) in_place_.store(change.at, change.word);
  mark_done();
  return true;
}

void RedoLog::append(LogEntry::Kind kind, Offset target, std::string_view payload) {
  const std::uint64_t room = LogEntry::room_for(payload.size());
  const std::uint64_t left = ring_.left_in_lap(tail_);
  const std::uint64_t skipped = room > left ? left : 0;
  if (tail_ + skipped + room > ring_.start + ring_.bytes) checkpoint();
  if (skipped != 0) {
    write_entry(LogEntry::Kind::NextLap, Offset{0}, {});
    tail_ += skipped;
  }
  write_entry(kind, target, payload);
  tail_ += room;
}

void RedoLog::write_entry(LogEntry::Kind kind, Offset target, std::string_view payload) {
  const std::uint64_t place = kind == LogEntry::Kind::Bytes ? raw(target) : tail_ - ring_.done;
  ring_.write_entry(entries_, tail_, kind, place, {&payload, 1});
}

// It need not be durable: it only helps to tell a damaged log from one that ends.
void RedoLog::mark_done() {
  ring_.done = tail_;
  write_state(in_place_, State::LogDone, tail_ / kLogUnit);
}

void RedoLog::checkpoint() {
  sync_pages(0, raw(ring_.at));
  incomplete_ = false;
  forget_before(tail_);
  ring_.done = tail_;
}

// Durably moves the log's start to `position`. Until then a recovery might replay the earlier
// entries, so they must not be overwritten, and nothing may rely on bytes that record() left out.
void RedoLog::forget_before(std::uint64_t position) {
  if (position <= ring_.start) return;
  move_log_start(header_, position);
  ring_.start = position;
}

void RedoLog::sync_pages(std::uint64_t begin, std::uint64_t end) {
  if (!medium_.barrier(header_, Barrier::Checkpoint, Offset{begin}, Offset{end})) header_.fail();
}

void RedoLog::move_ring(Offset at, std::uint64_t bytes, Visitor<void()> record) {
  const std::lock_guard sweeping(sweep_lock_);
  const std::lock_guard guard(lock_);
  checkpoint();
  swept_slices_ = 0;
  record();
  ring_.at = at;
  ring_.bytes = bytes;
}

std::uint64_t RedoLog::backlog() {
  const std::lock_guard guard(lock_);
  return ring_.done - ring_.start;
}

bool RedoLog::checkpoint_some(Millis now) {
  const std::unique_lock sweeping(sweep_lock_, std::try_to_lock);
  if (!sweeping) return true;
  const std::uint64_t waiting = backlog();
  const bool due = swept_slices_ != 0 || waiting >= ring_.bytes / 2 ||
                   (waiting != 0 && std::abs(now - last_swept_) >= kCheckpointEvery);
  if (due || waiting == 0) last_swept_ = now;
  return due && sweep_a_slice();
}

// Once the ring is five eighths full, writers do slices of the checkpoint, at a pace that completes
// it by seven eighths. Many commits then wait briefly, and none waits for a whole checkpoint.
void RedoLog::keep_pace() {
  const std::uint64_t eighth = ring_.bytes / 8;
  if (backlog() <= 5 * eighth) return;
  const std::lock_guard sweeping(sweep_lock_);
  while (backlog() > 5 * eighth + 2 * eighth * swept_slices_ / slices() && sweep_a_slice()) {
  }
}

bool RedoLog::sweep_a_slice() {
  if (swept_slices_ == 0) {
    const std::lock_guard guard(lock_);
    sweep_goal_ = ring_.done;
  }
  const std::uint64_t all = raw(ring_.at);
  const std::uint64_t slice = round_up(all / slices() + 1, kPageBytes);
  const std::uint64_t begin = swept_slices_++ * slice;
  sync_pages(begin, std::min(begin + slice, all));
  if (begin + slice < all) return true;
  swept_slices_ = 0;
  const std::lock_guard guard(lock_);
  forget_before(sweep_goal_);
  return false;
}

}  // namespace dewar::storage
