// Keeps a thread from waiting for the disk while it holds a lock, or has other clients to serve.
//
// Touching a page that is not in memory stops the thread until the disk answers. So while the pool
// may have such pages, code asks ready() before it touches any. If the answer is no, it gives up.
// Its caller has the wanted() pages read, and then tries again.
#pragma once

#include <set>
#include <vector>

#include "storage/base/locks.h"
#include "storage/pool/medium.h"

namespace dewar::storage {

// What all the threads know of a pool's pages.
class Paging {
 public:
  explicit Paging(const Medium& medium) : may_miss_(medium.traits().on_disk) {}

  // False if the pool is not on a disk, or all that it uses was in memory at the last look.
  [[nodiscard]] bool may_miss() const { return may_miss_; }
  void set_may_miss(bool may_miss) { may_miss_ = may_miss; }

  // For a range whose read has failed. It remembers the pages that are still not in memory.
  void note_read_error(const Medium& medium, PageRange range) noexcept;
  [[nodiscard]] bool is_unreadable(std::uint64_t page) const;

 private:
  Relaxed<bool> may_miss_;
  Relaxed<bool> any_unreadable_;
  mutable SpinLock lock_;  // guards the rest
  std::set<std::uint64_t> unreadable_;
};

// One for each session.
class PageWatch {
 public:
  PageWatch(const Medium& medium, const Paging& paging) : medium_(medium), paging_(paging) {}

  // While it is off, every page counts as ready, and touching one may wait.
  void turn(bool on) noexcept {
    active_ = on && paging_.may_miss();
    if (active_) [[unlikely]] {
      begin();
    }
  }
  [[nodiscard]] bool active() const { return active_; }

  // Whether the range is in memory. If not, it is wanted, and either missed() or unreadable().
  [[nodiscard]] bool ready(Offset at, std::uint64_t size) noexcept {
    return !active_ || look(at, size, Need::Now);
  }
  // The same question, with no effect.
  [[nodiscard]] bool resident(Offset at, std::uint64_t size) noexcept {
    return !active_ || look(at, size, Need::No);
  }
  // For a range that will soon be needed.
  void want(Offset at, std::uint64_t size) noexcept {
    if (active_) look(at, size, Need::Soon);
  }

  // Whether ready() has said no since turn(), for a page that can be read.
  [[nodiscard]] bool missed() const { return active_ && missed_; }
  // Whether the last no was for a page that the disk has failed to read.
  [[nodiscard]] bool unreadable() const { return unreadable_; }
  // True once for a page that was missed here and is now in memory.
  [[nodiscard]] bool take_disk_read(Offset at) { return active_ && forget_miss(at); }

  // The caller empties this.
  [[nodiscard]] std::vector<PageRange>& wanted() { return wanted_; }

 private:
  enum class Need : std::uint8_t { No, Soon, Now };
  // Asking the kernel takes a system call, so a page that was in memory a moment ago is taken to
  // be there still.
  struct Recent {
    std::uint32_t page = ~0U;
    std::uint32_t seen : 31 = 0;  // a value of tick_
    bool missed : 1 = false;
  };

  void begin() noexcept;
  bool look(Offset at, std::uint64_t size, Need need) noexcept;
  void add_wanted(std::uint64_t page) noexcept;
  bool forget_miss(Offset at);
  [[nodiscard]] Recent& recent(std::uint64_t page);

  const Medium& medium_;
  const Paging& paging_;
  bool active_ = false;
  bool missed_ = false;
  bool unreadable_ = false;
  std::uint32_t tick_ = 0;
  std::vector<PageRange> wanted_;
  std::vector<Recent> recent_;
};

}  // namespace dewar::storage
