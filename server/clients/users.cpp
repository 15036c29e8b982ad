#include "server/clients/users.h"

#include <algorithm>

namespace dewar::server {

Users::Users(acl::UserTable initial, ClientRegistry& clients, PubSub& pubsub, Waiters& waiters)
    : clients_(clients), pubsub_(pubsub), waiters_(waiters) {
  publish(std::make_shared<const acl::UserTable>(std::move(initial)));
}

std::shared_ptr<const acl::UserTable> Users::table() const noexcept {
  const std::lock_guard lock(table_mutex_);
  return table_;
}

void Users::publish(std::shared_ptr<const acl::UserTable> next) noexcept {
  const acl::User& default_user = next->default_user();
  login_required_ = !default_user.enabled() || !default_user.takes_any_password();
  const std::lock_guard lock(table_mutex_);
  table_ = std::move(next);
  version_.fetch_add(1, std::memory_order_release);
}

void Users::become_default_user(Client& client) noexcept {
  client.user = acl::kDefaultUserId;
  client.set_modes(kRestricted, !table_->default_user().unrestricted());
  client.set_modes(kUnauthenticated, login_required_);
}

void Users::enroll(const std::shared_ptr<Client>& client) {
  const std::lock_guard lock(change_mutex_);
  become_default_user(*client);
  clients_.add(client);
}

bool Users::log_in(Client& client, std::string_view name, std::string_view password) {
  const std::string hash = acl::hash_password(password);
  const std::lock_guard lock(change_mutex_);
  const acl::UserTable::Entry* const entry = table_->find(name);
  if (entry == nullptr) return false;
  const acl::User& user = *entry->user;
  if (!user.enabled() || !(user.takes_any_password() || user.has_password(hash))) return false;
  client.user = entry->id;
  client.replace_modes(kUnauthenticated | kRestricted, user.unrestricted() ? Modes{} : kRestricted);
  return true;
}

void Users::log_out(Client& client) noexcept {
  const std::lock_guard lock(change_mutex_);
  become_default_user(client);
}

bool Users::resume(Client& client, std::string_view name, bool logged_in) {
  const std::lock_guard lock(change_mutex_);
  const acl::UserTable::Entry* const entry = table_->find(name);
  if (entry == nullptr) return false;
  client.user = entry->id;
  client.set_modes(kRestricted, !entry->user->unrestricted());
  client.set_modes(kUnauthenticated, !logged_in);
  return true;
}

void Users::change(Client& caller, storage::Visitor<void(acl::UserTable&)> edit) {
  const std::lock_guard lock(change_mutex_);
  const std::shared_ptr<const acl::UserTable> before = table_;
  auto next = std::make_shared<acl::UserTable>(*before);
  edit(*next);
  const std::vector<std::shared_ptr<Client>> clients = clients_.all();

  publish(std::move(next));  // nothing can fail from here on
  bool restricts_any = false;
  for (const std::shared_ptr<Client>& client : clients) {
    const acl::User* const user = table_->with_id(client->user);
    if (user == before->with_id(client->user)) continue;
    // The requests that a deleted user's client has already sent are refused.
    const bool restricted = user == nullptr || !user->unrestricted();
    client->set_modes(kRestricted, restricted);
    restricts_any = restricts_any || restricted;
    if (user == nullptr) close_client(*client, caller, clients_, waiters_);
  }
  if (restricts_any) close_forbidden_subscribers(*before, caller);
}

void Users::close_forbidden_subscribers(const acl::UserTable& before, Client& caller) noexcept {
  pubsub_.for_each_subscription([&](Client& client, Subscription kind, std::string_view topic) {
    const acl::User* const user = table_->with_id(client.user);
    if (user == nullptr || user == before.with_id(client.user)) return;
    const auto allows = [&](const acl::Selector& selector) {
      return selector.allows_channel(topic, kind == Subscription::Pattern);
    };
    if (std::none_of(user->selectors().begin(), user->selectors().end(), allows)) {
      close_client(client, caller, clients_, waiters_);
    }
  });
}

std::string_view user_name(const acl::UserTable& users, const Client& client) {
  const acl::User* const user = users.with_id(client.user);
  return user != nullptr ? user->name() : std::string_view();
}

bool close_client(Client& client, const Client& caller, ClientRegistry& clients,
                  Waiters& waiters) noexcept {
  if (&client == &caller) {
    client.closing = true;
    return true;
  }
  // The client's own worker closes it soon. Until then it must not be listed, or be served a popped
  // element.
  if (!clients.remove(client.id)) return false;
  client.kill();
  waiters.release(client.id, "");
  return true;
}

}  // namespace dewar::server
