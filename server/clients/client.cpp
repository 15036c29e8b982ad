#include "server/clients/client.h"

#include <utility>

#include "server/base/clock.h"
#include "server/clients/client_memory.h"
#include "storage/base/no_fail.h"

namespace dewar::server {

Client::Client(ClientId number, Mailbox& mailbox, Origin from)
    : id(number), origin(std::move(from)), created(steady_millis()), mailbox_(mailbox) {
  last_active = created;
}

void Client::append_mail(std::string_view bytes) noexcept {
  if (mail_.lost()) return;
  if (!best_effort([&] { mail_.bytes.append(bytes); })) lose_mail(&Mail::out_of_memory);
}

void Client::lose_mail(bool Mail::*reason) noexcept {
  mail_.*reason = true;
  mail_.bytes.release();
  uncount_mail();
}

void Client::uncount_mail() noexcept {
  if (counted_mail_ != 0) mailbox_.memory->uncount_mail(std::exchange(counted_mail_, 0));
}

void Client::announce_mail() noexcept {
  if (!std::exchange(announced_, true)) mailbox_.add(shared_from_this());
}

void Client::send(std::string_view encoded) noexcept {
  const std::uint64_t limit = listens() ? mailbox_.pubsub_limit : mailbox_.normal_limit;
  const std::lock_guard lock(mutex_);
  if (killed_) return;
  const bool over_limit = limit != 0 && mail_.bytes.size() + encoded.size() > limit;
  if (over_limit) {
    lose_mail(&Mail::overflowed);
  } else if (mailbox_.memory == nullptr || mail_.lost()) {
    append_mail(encoded);
  } else if (const auto counted = mailbox_.memory->count_mail(*this, encoded.size())) {
    counted_mail_ += *counted;
    append_mail(encoded);
  } else {
    lose_mail(&Mail::evicted);
  }
  announce_mail();
}

void Client::unblock(std::string_view reply) noexcept {
  const std::lock_guard lock(mutex_);
  append_mail(reply);
  mail_.unblocked = true;
  announce_mail();
}

void Client::unblock(proto::Buffer& reply) noexcept {
  const std::lock_guard lock(mutex_);
  mail_.bytes.empty() && !mail_.lost() ? mail_.bytes.swap(reply) : append_mail(reply.view());
  mail_.unblocked = true;
  announce_mail();
}

void Client::evict() noexcept {
  const std::lock_guard lock(mutex_);
  lose_mail(&Mail::evicted);
  announce_mail();
}

void Client::close_for_lost_output() noexcept {
  const std::lock_guard lock(mutex_);
  lose_mail(&Mail::out_of_memory);
  announce_mail();
}

void Client::kill() noexcept {
  const std::lock_guard lock(mutex_);
  mail_.killed = killed_ = true;
  announce_mail();
}

Mail Client::take_mail() noexcept {
  const std::lock_guard lock(mutex_);
  announced_ = false;
  uncount_mail();
  return std::exchange(mail_, {});
}

void Client::flush_messages(proto::Writer& out) {
  const std::lock_guard lock(mutex_);
  out.raw(mail_.bytes.view());
  mail_.bytes.clear();
}

Client::Labels Client::labels() const {
  const std::lock_guard lock(mutex_);
  return labels_;
}

void Client::set_label(std::string Labels::*label, std::string value) noexcept {
  const std::lock_guard lock(mutex_);
  labels_.*label = std::move(value);
}

void ClientRegistry::add(std::shared_ptr<Client> client) {
  const ClientId id = client->id;
  const std::lock_guard lock(mutex_);
  clients_.emplace(id, std::move(client));
}

bool ClientRegistry::remove(ClientId id) noexcept {
  const std::lock_guard lock(mutex_);
  return clients_.erase(id) != 0;
}

std::shared_ptr<Client> ClientRegistry::find(ClientId id) const noexcept {
  const std::shared_lock lock(mutex_);
  const auto found = clients_.find(id);
  return found == clients_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<Client>> ClientRegistry::all() const {
  const std::shared_lock lock(mutex_);
  std::vector<std::shared_ptr<Client>> clients;
  clients.reserve(clients_.size());
  for (const auto& entry : clients_) clients.push_back(entry.second);
  return clients;
}

std::size_t ClientRegistry::size() const {
  const std::shared_lock lock(mutex_);
  return clients_.size();
}

}  // namespace dewar::server
