#include "storage/pool/write_behind.h"

#include <cstdlib>

#include "storage/pool/header.h"

namespace dewar::storage {
namespace {

using namespace std::chrono_literals;

constexpr Millis kSyncEvery = 500;
// The promise is two seconds. The rest of that is for the requests that have already begun.
constexpr Millis kMostLag = 1500;
constexpr Millis kMostCheckpointAge = 10'000;
constexpr auto kBusyRest = 2ms;
constexpr auto kIdleRest = 20ms;
// Bounds how long one writer keeps the others waiting.
constexpr std::uint64_t kMostEntryBytes = std::uint64_t{256} << 10;
// From this size, a system call costs less than the faults of storing to clean pages.
constexpr std::size_t kLeastWrittenBytes = 2048;
constexpr std::uint64_t kPagesReleasedAtOnce = 64;
// The view's own pages may take this many times the ring's size.
constexpr std::uint64_t kPrivateBytesPerRingByte = 2;

}  // namespace

WriteBehind::WriteBehind(Medium& medium, std::atomic<bool>& failed, const LogRing& ring,
                         const Clock& clock)
    : medium_(medium),
      clock_(clock),
      view_(medium.open_view(raw(ring.at))),
      page_shift_(std::countr_zero(medium.traits().page_bytes)),
      ring_(ring),
      stamps_(make_stamps(ring.at)),
      entries_(medium, Durability::Ordered, failed),
      tail_(ring.done),
      in_place_(medium, Durability::Ordered, failed),
      synced_(ring.done),
      applied_(ring.done),
      released_(ring.done),
      synced_at_(clock.steady()),
      header_(medium, Durability::Msync, failed),
      start_(ring.start),
      checkpointed_at_(clock.steady()) {
  fit_to_ring();
}

// calloc() leaves the memory untouched until it is used.
WriteBehind::Stamps WriteBehind::make_stamps(Offset end) const {
  Stamps stamps(static_cast<Stamp*>(std::calloc(page_of(end) + 1, sizeof(Stamp))), std::free);
  if (!stamps) throw std::bad_alloc();
  return stamps;
}

void WriteBehind::fit_to_ring() {
  ring_bytes_ = ring_.bytes;
  most_payload_ = std::min(ring_.bytes / 4, kMostEntryBytes) - sizeof(LogEntry);
  most_pages_ = std::max<std::uint64_t>(ring_.bytes * kPrivateBytesPerRingByte >> page_shift_, 16);
}

// Every page of the view is released first, so every stamp is zero and the old ring is not read
// again.
void WriteBehind::move_ring(Offset at, std::uint64_t bytes, Visitor<void()> record) {
  Stamps stamps = make_stamps(at);
  sync();
  release_before(tail_);
  checkpoint();
  const std::lock_guard checkpointing(checkpoint_lock_);
  const std::lock_guard syncing(sync_lock_);
  record();
  stamps_.swap(stamps);
  ring_.at = at;
  ring_.bytes = bytes;
  fit_to_ring();
}

// The view is changed outside the lock, since that may copy a page. If the page is released first,
// the file has the same bytes by then.
void WriteBehind::store(Offset at, Word word) {
  {
    const auto guard = lock_with_room(sizeof word);
    if (!guard) return;
    stamp(at, sizeof word);
    append(LogEntry::Kind::Bytes, at,
           std::array{std::string_view(reinterpret_cast<const char*>(&word), sizeof word)});
  }
  __atomic_store_n(reinterpret_cast<Word*>(view_ + raw(at)), word, __ATOMIC_RELEASE);
}

void WriteBehind::write(Offset at, std::span<const std::string_view> parts) {
  std::size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  if (size == 0) return;
  if (size > most_payload_) {
    for (const std::string_view part : parts) {
      for (std::size_t from = 0; from < part.size(); from += most_payload_)
        write(at + from, std::array{part.substr(from, most_payload_)});
      at = at + part.size();
    }
    return;
  }
  {
    const auto guard = lock_with_room(size);
    if (!guard) return;
    stamp(at, size);
    append(LogEntry::Kind::Bytes, at, parts);
  }
  char* to = view_ + raw(at);
  for (const std::string_view part : parts) to = std::copy(part.begin(), part.end(), to);
}

bool WriteBehind::commit(std::span<const WordChange> changes) {
  if (changes.size_bytes() > most_payload_) return false;
  {
    const auto guard = lock_with_room(changes.size_bytes());
    if (!guard) return true;
    for (const WordChange& change : changes) stamp(change.at, sizeof(Word));
    append(LogEntry::Kind::Words, Offset{0},
           std::array{std::string_view(reinterpret_cast<const char*>(changes.data()),
                                       changes.size_bytes())});
  }
  for (const WordChange& change : changes)
    __atomic_store_n(reinterpret_cast<Word*>(view_ + raw(change.at)), change.word,
                     __ATOMIC_RELEASE);
  return true;
}

std::unique_lock<SpinLock> WriteBehind::lock_with_room(std::size_t payload_bytes) {
  const std::uint64_t room = LogEntry::room_for(payload_bytes);
  while (!entries_.failed()) {
    std::unique_lock guard(lock_);
    const std::uint64_t left = ring_.left_in_lap(tail_);
    const std::uint64_t skipped = room > left ? left : 0;
    const bool has_room =
        tail_ + skipped + room <= std::min(start_.load(), released_.load()) + ring_.bytes;
    if (has_room && private_pages_ < 2 * most_pages_) [[likely]] {
      if (skipped != 0) {
        ring_.write_entry(entries_, tail_, LogEntry::Kind::NextLap, tail_ - synced_, {});
        tail_ += skipped;
      }
      return guard;
    }
    guard.unlock();
    sync();
    release_before(tail_);
    if (!has_room) checkpoint();
  }
  return {};
}

void WriteBehind::stamp(Offset at, std::size_t size) {
  for (std::uint64_t page = page_of(at); page <= page_of(at + (size - 1)); ++page) {
    const std::atomic_ref<Stamp> stamp(stamps_[page]);
    if (stamp.load(std::memory_order_relaxed) == 0) private_pages_ += 1;
    stamp.store(stamp_for(tail_), std::memory_order_relaxed);
  }
}

void WriteBehind::append(LogEntry::Kind kind, Offset target,
                         std::span<const std::string_view> payload) {
  const std::uint64_t place = kind == LogEntry::Kind::Bytes ? raw(target) : tail_ - synced_;
  tail_ += ring_.write_entry(entries_, tail_, kind, place, payload);
}

bool WriteBehind::is_behind() const {
  return tail_ - start_ > ring_bytes_ - ring_bytes_ / 8 || private_pages_ > most_pages_ ||
         (tail_ != synced_ && std::abs(clock_.steady() - synced_at_) > kMostLag);
}

std::chrono::milliseconds WriteBehind::sync_if_due() {
  const Millis now = clock_.steady();
  const std::uint64_t waiting = tail_ - synced_;
  if (waiting == 0 || waiting >= ring_bytes_ / 8 || private_pages_ >= most_pages_ / 4 * 3 ||
      std::abs(now - synced_at_) >= kSyncEvery) {
    sync();
  }
  // A page that keeps being stored to, as one of commit words is, would only be copied again.
  const bool keeps =
      waiting != 0 && private_pages_ < most_pages_ / 2 && tail_ - released_ < ring_bytes_ / 2;
  release_before(tail_ - (keeps ? std::min<std::uint64_t>(tail_, ring_bytes_ / 4) : 0));
  return waiting == 0 ? kIdleRest : kBusyRest;
}

void WriteBehind::sync_range(Barrier why, Offset begin, Offset end) {
  if (!medium_.barrier(header_, why, begin, end)) header_.fail();
}

void WriteBehind::sync() {
  const std::lock_guard syncing(sync_lock_);
  const Millis began = clock_.steady();
  const std::uint64_t from = synced_;
  const std::uint64_t to = [this] {
    const std::lock_guard guard(lock_);
    return std::uint64_t{tail_};
  }();
  if (from != to) {
    // Otherwise a writer might wait for a page of the ring that has left the page cache.
    medium_.read_ahead(ring_.offset(to), std::min(ring_.bytes / 4, ring_.left_in_lap(to)));
    if (ring_.left_in_lap(to) < ring_.bytes / 4) medium_.read_ahead(ring_.at, ring_.bytes / 4);
    sync_range(Barrier::LogSync, ring_.at, ring_.at + ring_.bytes);
  }
  if (in_place_.failed()) return;
  synced_at_ = began;
  if (from == to) return;
  synced_ = to;
  ring_.for_each_store(medium_, from, to,
                       [this](Offset at, std::string_view bytes, std::uint64_t /*position*/) {
                         if (bytes.size() < kLeastWrittenBytes || !medium_.write_file(at, bytes))
                           in_place_.write(at, bytes);
                       });
  write_state(in_place_, State::LogDone, to / kLogUnit);
  applied_ = to;
  marks_[++last_mark_ % marks_.size()] = to;
}

// It goes as far as the last sync that ended by then, since only there is an entry known to begin.
void WriteBehind::release_before(std::uint64_t position) {
  const std::lock_guard syncing(sync_lock_);
  std::uint64_t to = released_;
  for (const std::uint64_t mark : marks_) to = mark <= position ? std::max(to, mark) : to;
  if (to == released_) return;
  release_pages(released_, to);
  released_ = to;
}

// Lets the view show the file again, in the pages whose last store is among these entries.
void WriteBehind::release_pages(std::uint64_t from, std::uint64_t to) {
  std::array<std::pair<std::uint64_t, Stamp>, 1024> pages;
  std::size_t count = 0;
  const auto is_last = [this](std::uint64_t page, Stamp stamp) {
    return std::atomic_ref<Stamp>(stamps_[page]).load(std::memory_order_relaxed) == stamp;
  };
  const auto release = [&] {
    std::sort(pages.begin(), pages.begin() + count);
    for (std::size_t next = 0; next < count;) {
      const std::lock_guard guard(lock_);
      const std::uint64_t first = pages[next].first;
      std::uint64_t end = first;
      for (; next < count && pages[next].first <= end && end - first < kPagesReleasedAtOnce;
           ++next) {
        if (!is_last(pages[next].first, pages[next].second)) continue;
        std::atomic_ref<Stamp>(stamps_[end++]).store(0, std::memory_order_relaxed);
      }
      if (end != first)
        medium_.refresh_view(Offset{first << page_shift_}, (end - first) << page_shift_);
      private_pages_ -= end - first;
    }
    count = 0;
  };
  ring_.for_each_store(
      medium_, from, to, [&](Offset at, std::string_view bytes, std::uint64_t position) {
        for (std::uint64_t page = page_of(at); page <= page_of(at + (bytes.size() - 1)); ++page) {
          if (is_last(page, stamp_for(position))) pages[count++] = {page, stamp_for(position)};
          if (count == pages.size()) release();
        }
      });
  release();
}

std::chrono::milliseconds WriteBehind::checkpoint_if_due() {
  const std::uint64_t waiting = applied_ - start_;
  const bool due = [&] {
    const std::lock_guard guard(checkpoint_lock_);
    return waiting >= ring_bytes_ / 3 ||
           std::abs(clock_.steady() - checkpointed_at_) >= kMostCheckpointAge;
  }();
  if (due) checkpoint();
  return tail_ == applied_ && !due ? kIdleRest : kBusyRest;
}

// The ring is reused only once a recovery can no longer replay what was there.
void WriteBehind::checkpoint() {
  const std::lock_guard guard(checkpoint_lock_);
  checkpointed_at_ = clock_.steady();
  const std::uint64_t goal = applied_;
  if (goal == start_) return;
  sync_range(Barrier::Checkpoint, Offset{0}, ring_.at);
  // A failed write is reported to only one of two syncs, and sync() must not miss it.
  const std::lock_guard syncing(sync_lock_);
  move_log_start(header_, goal);
  if (!header_.failed()) start_ = goal;
}

}  // namespace dewar::storage
