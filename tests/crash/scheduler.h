// Runs real threads one at a time, and changes between them only at barriers and lock waits. So a
// seed decides the whole interleaving.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "storage/base/locks.h"

namespace dewar::test::sim {

class Scheduler {
 public:
  // Returns when all the jobs have. The first one starts.
  void run(const std::vector<std::function<void()>>& jobs) {
    if (jobs.size() == 1) return jobs[0]();
    done_.assign(jobs.size(), false);
    std::vector<std::thread> threads;
    for (std::size_t id = 0; id < jobs.size(); ++id)
      threads.emplace_back([this, &jobs, id] { work(id, jobs[id]); });
    for (std::thread& thread : threads) thread.join();
    turn_ = 0;
  }

  [[nodiscard]] std::size_t running() const { return turn_; }

  // Lets the next thread run until it yields. Does nothing outside a job.
  static void yield() {
    if (Scheduler* self = mine()) self->await(self->pass());
  }

  // While this object exists, the thread waits for locks in the ordinary way and keeps its turn.
  struct Uninterrupted {
    Uninterrupted() { storage::Backoff::set_hook(nullptr); }
    Uninterrupted(const Uninterrupted&) = delete;
    ~Uninterrupted() { storage::Backoff::set_hook(mine() != nullptr ? yield : nullptr); }
  };

 private:
  // Backoff's hook takes no argument.
  static Scheduler*& mine() {
    thread_local Scheduler* scheduler = nullptr;
    return scheduler;
  }

  void work(std::size_t id, const std::function<void()>& job) {
    await(id);
    mine() = this;
    storage::Backoff::set_hook(yield);
    job();
    done_[id] = true;
    pass();
  }

  void await(std::size_t id) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return turn_ == id; });
  }

  // Returns whose turn it was.
  std::size_t pass() {
    std::unique_lock lock(mutex_);
    const std::size_t from = turn_;
    do {
      turn_ = (turn_ + 1) % done_.size();
    } while (done_[turn_] && turn_ != from);
    lock.unlock();
    changed_.notify_all();
    return from;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t turn_ = 0;
  std::vector<bool> done_;
};

}  // namespace dewar::test::sim
