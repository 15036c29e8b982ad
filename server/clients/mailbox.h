// How one thread reaches a client of another: it leaves mail with the client, which puts itself in
// its worker's mailbox. The list runs through the clients, so joining it allocates nothing.
#pragma once

#include <atomic>
#include <cstdint>
#include <iterator>
#include <memory>
#include <mutex>
#include <thread>

#include "server/base/event_fd.h"
#include "storage/base/relaxed.h"

namespace dewar::server {

struct Client;
class ClientMemory;

// The clients of one worker that have mail, oldest first.
class alignas(64) Mailbox {
 public:
  // The clients that were listed at one moment, for one pass of a range-based for loop. Any that
  // the loop does not reach go back into the mailbox.
  class Batch {
   public:
    class Iterator {
     public:
      explicit Iterator(Batch& batch) : batch_(batch) { ++*this; }
      std::shared_ptr<Client>& operator*() { return client_; }
      void operator++() { at_end_ = !(client_ = pop(batch_.rest_)); }
      bool operator==(std::default_sentinel_t /*end*/) const { return at_end_; }

     private:
      Batch& batch_;
      std::shared_ptr<Client> client_;
      bool at_end_ = false;
    };

    Batch(Mailbox& mailbox, std::shared_ptr<Client> first)
        : mailbox_(mailbox), rest_(std::move(first)) {}
    ~Batch();
    Batch(const Batch&) = delete;
    Batch& operator=(const Batch&) = delete;

    [[nodiscard]] Iterator begin() { return Iterator(*this); }
    [[nodiscard]] static std::default_sentinel_t end() { return {}; }

   private:
    Mailbox& mailbox_;
    std::shared_ptr<Client> rest_;
  };

  Mailbox() = default;
  ~Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  // Names the calling thread as the reader. It checks pending() before it sleeps, so the mail that
  // it sends to its own clients need not wake it.
  void bind_to_this_thread() { reader_ = std::this_thread::get_id(); }
  // The client must not be in the list already.
  void add(std::shared_ptr<Client> client) noexcept;
  [[nodiscard]] bool pending() const { return pending_.load(std::memory_order_acquire); }
  [[nodiscard]] Batch take() noexcept;

  EventFd wakeup;
  // The hard output limits, which also bound the mail that a busy worker has yet to collect.
  Relaxed<std::uint64_t> normal_limit;
  Relaxed<std::uint64_t> pubsub_limit;
  ClientMemory* memory = nullptr;  // counts that mail; set before there is any

 private:
  static std::shared_ptr<Client> pop(std::shared_ptr<Client>& list) noexcept;

  std::atomic<bool> pending_{false};
  Relaxed<std::thread::id> reader_;
  std::mutex mutex_;  // guards the list, and so each listed client's next_with_mail
  std::shared_ptr<Client> first_;
  Client* last_ = nullptr;
};

}  // namespace dewar::server
