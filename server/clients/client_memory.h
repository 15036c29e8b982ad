// The memory that all clients hold together, and maxmemory-clients. Safe from any thread.
//
// A client that is between requests holds nothing, so the usual request changes nothing here.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "server/clients/client.h"

namespace dewar::server {

class Waiters;

class ClientMemory {
 public:
  // 0 is no limit.
  void set_limit(std::size_t bytes) noexcept;

  // For the client's own worker. Records that it now holds `buffers`, besides what it has asked the
  // server to remember.
  void count(Client& client, std::size_t buffers) noexcept {
    const std::size_t bytes = buffers + client.multi.bytes() + client.watched_bytes +
                              client.topic_bytes + client.prefix_bytes +
                              (client.blocked ? client.blocked_request_bytes : 0);
    if (bytes != client.memory.load(std::memory_order_relaxed)) change(client, bytes);
  }
  // For a client that is closing. Later counts of it are ignored.
  void forget(Client& client) noexcept;
  // What was last counted for it.
  [[nodiscard]] static std::size_t of(const Client& client) noexcept;

  // Messages that workers have yet to collect have a limit of the same size, since one PUBLISH can
  // make a copy for each subscriber. Returns the bytes to give back with uncount_mail(), or nothing
  // if the receiver must be evicted.
  [[nodiscard]] std::optional<std::size_t> count_mail(const Client& to, std::size_t bytes) noexcept;
  void uncount_mail(std::size_t bytes) noexcept { mail_ -= bytes; }

  [[nodiscard]] bool needs_eviction() const {
    return needs_eviction_.load(std::memory_order_relaxed);
  }
  // Evicts the largest clients until the rest are within the limit. Their workers close them.
  void evict_largest(const ClientRegistry& clients, Waiters& waiters) noexcept;

  [[nodiscard]] std::size_t total() const { return total_; }
  // The most that total() has been since the last call.
  [[nodiscard]] std::size_t take_peak() noexcept { return peak_.exchange(total_); }

 private:
  static constexpr std::size_t kForgotten = SIZE_MAX;

  void change(Client& client, std::size_t bytes) noexcept;
  [[nodiscard]] bool exceeds_limit(std::size_t bytes) const {
    const std::size_t limit = limit_;
    return limit != 0 && bytes > limit;
  }

  // Every turn reads these two, which are seldom written.
  alignas(64) std::atomic<bool> needs_eviction_{false};
  std::atomic<std::size_t> limit_{0};

  alignas(64) std::atomic<std::size_t> total_{0};
  std::atomic<std::size_t> peak_{0};
  std::atomic<std::size_t> mail_{0};
  std::mutex eviction_mutex_;
};

}  // namespace dewar::server
