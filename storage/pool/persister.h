// Every store to the pool and every persist goes through a Persister. Each thread has its own.
// Under Durability::Ordered it compiles down to the stores themselves.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <concepts>
#include <cstring>
#include <string_view>

#include "storage/pool/medium.h"

namespace dewar::storage {

inline Word load_word(const char* address) {
  return __atomic_load_n(reinterpret_cast<const Word*>(address), __ATOMIC_ACQUIRE);
}

// From this size, reading the lines that a record overwrites costs more than having them cached.
inline constexpr std::size_t kUncachedFillBytes = 4096;

class RedoLog;
class WriteBehind;

class Persister {
 public:
  // `failed` is shared by the pool's persisters. Once it is set, all but the Ordered ones stop
  // storing, because a word must not be stored if the barrier before it failed. With a `log`, it is
  // the log that makes stores durable.
  Persister(Medium& medium, Durability durability, std::atomic<bool>& failed,
            RedoLog* log = nullptr)
      : medium_(medium),
        log_(log),
        base_(medium.bytes().data()),
        failed_(failed),
        durability_(durability),
        reports_(durability != Durability::Ordered || medium.traits().observed) {}
  // Under Durability::Deferred.
  Persister(Medium& medium, std::atomic<bool>& failed, WriteBehind& behind);

  [[nodiscard]] Durability durability() const { return durability_; }
  [[nodiscard]] const char* at(Offset offset) const { return base_ + raw(offset); }
  [[nodiscard]] bool failed() const { return failed_.load(std::memory_order_relaxed); }

  // Atomic, and ordered after this thread's earlier stores.
  void store(Offset at, Word word) {
    if (reports_) return store_and_report(at, word);
    __atomic_store_n(reinterpret_cast<Word*>(base_ + raw(at)), word, __ATOMIC_RELEASE);
  }

  // For a word that another process may change too.
  [[nodiscard]] bool exchange(Offset at, Word expected, Word word) {
    const bool done =
        __atomic_compare_exchange_n(reinterpret_cast<Word*>(base_ + raw(at)), &expected, word,
                                    false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (done) include(at, sizeof word);
    return done;
  }

  // Writes `parts` one after another. The rest of the `room` bytes may be overwritten too.
  template <std::same_as<std::string_view>... Parts>
  [[gnu::always_inline]] void fill(Offset at, std::size_t room, Parts... parts) {
    if (!reports_ && room < kUncachedFillBytes) {
      char* to = base_ + raw(at);
      ((to = std::copy(parts.begin(), parts.end(), to)), ...);
    } else if (room != 0 && !stopped()) {
      fill_and_report(at, std::array{parts...}, room);
    }
  }
  void write(Offset at, std::string_view bytes) { fill(at, bytes.size(), bytes); }
  void write(Offset at, const void* from, std::size_t size) {
    write(at, {static_cast<const char*>(from), size});
  }

  void zero(Offset at, std::size_t size);

  // Has the next barrier cover this range, whoever stored to it.
  void include(Offset at, std::size_t size) {
    if (!reports_ || behind_ != nullptr) return;
    medium_.stored(*this, at, size);
    await_barrier(at, size);
  }

  // What was stored before this is durable before anything that is stored after it.
  void barrier(Barrier why) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (begin_ < end_) make_durable(why);
  }
  // A barrier, and then these stores, durably and all or none. False if only a lane can do that.
  [[nodiscard]] bool commit_through_log(std::span<const WordChange> changes);

  // A sync has failed: stops all the pool's persisters, and tells the next start.
  void fail();

 private:
  [[nodiscard]] bool stopped() const { return durability_ != Durability::Ordered && failed(); }
  void store_and_report(Offset at, Word word);
  void fill_and_report(Offset at, std::span<const std::string_view> parts, std::size_t room);
  void await_barrier(Offset at, std::size_t size);
  void make_durable(Barrier why);
  void widen(Offset at, std::size_t size) {
    begin_ = std::min(begin_, raw(at));
    end_ = std::max(end_, raw(at) + size);
  }
  void forget_range() {
    begin_ = ~std::uint64_t{0};
    end_ = 0;
  }

  Medium& medium_;
  RedoLog* log_;
  WriteBehind* behind_ = nullptr;
  char* base_;
  std::atomic<bool>& failed_;
  Durability durability_;
  bool reports_;
  std::uint64_t begin_ = ~std::uint64_t{0};
  std::uint64_t end_ = 0;
};

}  // namespace dewar::storage
