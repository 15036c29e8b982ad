#include "server/clients/mailbox.h"

#include <utility>

#include "server/clients/client.h"

namespace dewar::server {

Mailbox::Batch::~Batch() {
  while (rest_) mailbox_.add(pop(rest_));
}

// Freeing the first client alone would free the others by recursion, one stack frame each.
Mailbox::~Mailbox() {
  while (first_) pop(first_);
}

std::shared_ptr<Client> Mailbox::pop(std::shared_ptr<Client>& list) noexcept {
  std::shared_ptr<Client> client = std::move(list);
  list = client ? std::move(client->next_with_mail) : nullptr;
  return client;
}

void Mailbox::add(std::shared_ptr<Client> client) noexcept {
  bool was_empty = false;
  {
    const std::lock_guard lock(mutex_);
    Client* const previous = std::exchange(last_, client.get());
    was_empty = previous == nullptr;
    (was_empty ? first_ : previous->next_with_mail) = std::move(client);
    pending_.store(true, std::memory_order_release);
  }
  if (was_empty && reader_.get() != std::this_thread::get_id()) wakeup.signal();
}

Mailbox::Batch Mailbox::take() noexcept {
  const std::lock_guard lock(mutex_);
  pending_.store(false, std::memory_order_relaxed);
  last_ = nullptr;
  return {*this, std::exchange(first_, nullptr)};
}

}  // namespace dewar::server
