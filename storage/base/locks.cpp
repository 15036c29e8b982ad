#include "storage/base/locks.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace dewar::storage {
namespace {

constexpr unsigned kSpins = 200;
constexpr unsigned kYields = 20;

thread_local void (*wait_hook)() = nullptr;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

}  // namespace

void Backoff::wait() {
  if (wait_hook != nullptr) {
    wait_hook();
  } else if (++rounds_ < kSpins) {
    relax();
  } else if (rounds_ < kSpins + kYields) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(
        std::chrono::microseconds(std::min(10 * (rounds_ - kSpins - kYields), 500U)));
  }
}

bool Backoff::spun_out() const { return rounds_ >= kSpins; }

void Backoff::set_hook(void (*hook)()) { wait_hook = hook; }

void SpinLock::lock_contended(std::uint32_t holder) {
  Backoff backoff;
  while (!held_by(0) || !try_lock(holder)) backoff.wait();
}

void StoreLock::add_session(unsigned session_id) {
  unsigned count = session_count_.load();
  while (count <= session_id && !session_count_.compare_exchange_weak(count, session_id + 1)) {
  }
}

void StoreLock::await_turn() {
  const std::uint32_t ticket = next_ticket_.fetch_add(1);
  Backoff backoff;
  for (std::uint32_t turn = turn_.load(); turn != ticket; turn = turn_.load()) {
    backoff.spun_out() ? turn_.wait(turn) : backoff.wait();
  }
}

void StoreLock::pass_turn() {
  turn_.fetch_add(1);
  turn_.notify_all();
}

void StoreLock::wait_in_line(unsigned session_id) {
  unlock_shared(session_id);
  await_turn();
  readers_[session_id].active.store(true);
  pass_turn();
}

void StoreLock::lock_exclusive() {
  await_turn();
  exclusive_.store(true);
  for (unsigned session_id = 0; session_id < session_count_.load(); ++session_id) {
    for (Backoff backoff; readers_[session_id].active.load();) backoff.wait();
  }
}

void StoreLock::unlock_exclusive() {
  exclusive_.store(false, std::memory_order_release);
  pass_turn();
}

}  // namespace dewar::storage
