#include "server/clients/client_memory.h"

#include <algorithm>

#include "server/clients/waiters.h"
#include "storage/base/no_fail.h"

namespace dewar::server {

void ClientMemory::set_limit(std::size_t bytes) noexcept {
  limit_ = bytes;
  if (exceeds_limit(total_)) needs_eviction_ = true;
}

// Another worker may evict the client at any moment. The total grows first and shrinks last, so
// that it never passes below zero.
void ClientMemory::change(Client& client, std::size_t bytes) noexcept {
  std::size_t before = client.memory;
  if (before == kForgotten) return;
  if (bytes < before) {
    if (client.memory.compare_exchange_strong(before, bytes)) total_ -= before - bytes;
    return;
  }
  const std::size_t growth = bytes - before;
  const std::size_t total = total_ += growth;
  if (!client.memory.compare_exchange_strong(before, bytes)) total_ -= growth;
  if (total > peak_.load(std::memory_order_relaxed)) peak_.store(total, std::memory_order_relaxed);
  if (exceeds_limit(total)) needs_eviction_ = true;
}

void ClientMemory::forget(Client& client) noexcept {
  const std::size_t before = client.memory.exchange(kForgotten);
  if (before != kForgotten) total_ -= before;
}

std::size_t ClientMemory::of(const Client& client) noexcept {
  const std::size_t bytes = client.memory;
  return bytes == kForgotten ? 0 : bytes;
}

std::optional<std::size_t> ClientMemory::count_mail(const Client& to, std::size_t bytes) noexcept {
  if (limit_ == 0 || to.no_evict) return 0;
  if (!exceeds_limit(mail_ += bytes) || bytes == 0) return bytes;
  mail_ -= bytes;
  return std::nullopt;
}

void ClientMemory::evict_largest(const ClientRegistry& clients, Waiters& waiters) noexcept {
  const std::lock_guard lock(eviction_mutex_);
  needs_eviction_ = false;
  if (!exceeds_limit(total_)) return;
  std::vector<std::pair<std::size_t, std::shared_ptr<Client>>> holders;
  // Without memory for the whole list, the next client that grows has this tried again.
  best_effort([&] {
    for (std::shared_ptr<Client>& client : clients.all()) {
      const std::size_t bytes = of(*client);
      if (bytes != 0 && !client->no_evict) holders.emplace_back(bytes, std::move(client));
    }
  });
  std::sort(holders.begin(), holders.end(), std::greater<>());
  for (const auto& [bytes, client] : holders) {
    if (!exceeds_limit(total_)) break;
    forget(*client);
    client->evict();
    waiters.release(client->id, "");  // It must not be served an element that it will never see.
  }
}

}  // namespace dewar::server
