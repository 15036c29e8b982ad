#include "storage/pool/page_watch.h"

#include <ctime>
#include <mutex>

#include "storage/base/no_fail.h"

namespace dewar::storage {
namespace {

constexpr unsigned kRecentBits = 13;
constexpr std::int64_t kTickMillis = 64;
// Longer ranges would only push the short ones out of the table of recent pages.
constexpr std::uint64_t kMostRememberedPages = 4;
constexpr std::size_t kPagesPerQuestion = 512;
constexpr std::size_t kMostWantedRanges = std::size_t{1} << 16;

// Calls visit(page, whether it is in memory).
template <class Visit>
void for_each_page(const Medium& medium, std::uint64_t first, std::uint64_t end, Visit visit) {
  std::array<std::uint8_t, kPagesPerQuestion> answers;
  while (first < end) {
    const auto some =
        std::span(answers).first(std::min<std::uint64_t>(end - first, answers.size()));
    medium.find_resident(Offset{first * kPageBytes}, some);
    for (const std::uint8_t answer : some) visit(first++, (answer & 1) != 0);
  }
}

}  // namespace

void Paging::note_read_error(const Medium& medium, PageRange range) noexcept {
  const std::lock_guard guard(lock_);
  any_unreadable_ = true;
  for_each_page(medium, range.at / kPageBytes, (range.at + range.bytes) / kPageBytes,
                [this](std::uint64_t page, bool resident) {
                  if (!resident) best_effort([&] { unreadable_.insert(page); });
                });
}

bool Paging::is_unreadable(std::uint64_t page) const {
  if (!any_unreadable_) return false;
  const std::lock_guard guard(lock_);
  return unreadable_.contains(page);
}

void PageWatch::begin() noexcept {
  missed_ = false;
  if (recent_.empty())
    active_ = best_effort([this] { recent_.resize(std::size_t{1} << kRecentBits); });
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  const std::int64_t millis = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  tick_ = static_cast<std::uint32_t>(millis / kTickMillis & low_bits(30)) + 1;
}

PageWatch::Recent& PageWatch::recent(std::uint64_t page) {
  return recent_[page * 0x9E3779B97F4A7C15 >> (64 - kRecentBits)];
}

bool PageWatch::look(Offset at, std::uint64_t size, Need need) noexcept {
  std::uint64_t first = raw(at) / kPageBytes;
  const std::uint64_t end = round_up(raw(at) + size, kPageBytes) / kPageBytes;
  const bool remembers = end - first <= kMostRememberedPages;
  while (remembers && first < end && recent(first).page == first && recent(first).seen == tick_)
    ++first;
  bool all_there = true;
  bool unreadable = false;
  for_each_page(medium_, first, end, [&](std::uint64_t page, bool resident) {
    if (remembers || page == first) {
      Recent& known = recent(page);
      known = {static_cast<std::uint32_t>(page), resident ? tick_ : 0,
               (!resident && need == Need::Now) || (known.page == page && known.missed)};
    }
    if (resident) return;
    all_there = false;
    if (paging_.is_unreadable(page)) {
      unreadable = true;
    } else if (need != Need::No) {
      add_wanted(page);
    }
  });
  if (!all_there && need == Need::Now) {
    unreadable_ = unreadable;
    missed_ |= !unreadable;
  }
  return all_there;
}

// A page that does not fit in the list is asked for again at the next try.
void PageWatch::add_wanted(std::uint64_t page) noexcept {
  const std::uint64_t at = page * kPageBytes;
  if (!wanted_.empty()) {
    PageRange& last = wanted_.back();
    if (at >= last.at && at < last.at + last.bytes) return;
    if (at == last.at + last.bytes && last.bytes < PageRange::kMostBytes) {
      last.bytes += kPageBytes;
      return;
    }
  }
  if (wanted_.size() < kMostWantedRanges) best_effort([&] { wanted_.push_back({at, kPageBytes}); });
}

bool PageWatch::forget_miss(Offset at) {
  Recent& known = recent(raw(at) / kPageBytes);
  if (known.page != raw(at) / kPageBytes || !known.missed) return false;
  known.missed = false;
  return true;
}

}  // namespace dewar::storage
