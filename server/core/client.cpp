#include "server/core/client.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <system_error>

#include "server/core/clock.h"

namespace dewar::server {

Bell::Bell() : fd_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!fd_) throw std::system_error(errno, std::generic_category(), "cannot create an eventfd");
}

void Bell::ring() const noexcept { ::eventfd_write(fd_.get(), 1); }

void Bell::clear() const noexcept {
  eventfd_t rings = 0;
  ::eventfd_read(fd_.get(), &rings);
}

void Mailroom::add(std::shared_ptr<Client> client) {
  bool first = false;
  {
    const std::lock_guard lock(mutex_);
    first = clients_.empty();
    clients_.push_back(std::move(client));
    pending_.store(true, std::memory_order_release);
  }
  if (first && attendant_.get() != std::this_thread::get_id()) bell.ring();
}

std::vector<std::shared_ptr<Client>> Mailroom::take() {
  const std::lock_guard lock(mutex_);
  pending_.store(false, std::memory_order_relaxed);
  return std::exchange(clients_, {});
}

StoredRequest::StoredRequest(const Command& command, Args args) : command_(&command) {
  std::size_t total = 0;
  for (const std::string_view arg : args) total += arg.size();
  const char* const start = bytes_.room(total);
  args_.reserve(args.size());
  for (const std::string_view arg : args) {
    args_.emplace_back(start + bytes_.size(), arg.size());
    bytes_.append(arg);
  }
}

std::size_t StoredRequest::footprint(Args args) {
  std::size_t total = sizeof(StoredRequest);
  for (const std::string_view arg : args) total += sizeof(Args::value_type) + arg.size();
  return total;
}

Client::Client(ClientId number, Mailroom& home, Origin from)
    : id(number), origin(std::move(from)), created(steady_millis()), home_(home) {
  last_active = created;
}

void Client::announce_mail() {
  if (!std::exchange(announced_, true)) home_.add(shared_from_this());
}

void Client::send(std::string_view encoded) {
  const std::uint64_t limit = listens() ? home_.pubsub_limit : home_.normal_limit;
  const std::lock_guard lock(mutex_);
  if (mail_.overflowed || (limit != 0 && mail_.bytes.size() + encoded.size() > limit)) {
    mail_.overflowed = true;
    mail_.bytes.release();
  } else {
    mail_.bytes.append(encoded);
  }
  announce_mail();
}

void Client::unblock(std::string_view reply) {
  const std::lock_guard lock(mutex_);
  mail_.bytes.append(reply);
  mail_.unblocked = true;
  announce_mail();
}

void Client::kill() {
  const std::lock_guard lock(mutex_);
  mail_.killed = true;
  announce_mail();
}

Mail Client::take_mail() {
  const std::lock_guard lock(mutex_);
  announced_ = false;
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

void Client::set_label(std::string Labels::*label, std::string_view value) {
  const std::lock_guard lock(mutex_);
  labels_.*label = value;
}

void ClientRegistry::add(std::shared_ptr<Client> client) {
  const ClientId id = client->id;
  const std::lock_guard lock(mutex_);
  clients_.emplace(id, std::move(client));
}

bool ClientRegistry::remove(ClientId id) {
  const std::lock_guard lock(mutex_);
  return clients_.erase(id) != 0;
}

std::shared_ptr<Client> ClientRegistry::find(ClientId id) const {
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
