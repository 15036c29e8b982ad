// The users in force, and which of them each client is. Safe from any thread.
//
// A change publishes a new table, and before it returns it has brought every client into line: it
// has set or cleared kRestricted, and has closed those that have lost their user or a channel.
// Logging in and changing users exclude each other, so no client is missed.
#pragma once

#include "server/acl/user_table.h"
#include "server/clients/pubsub.h"
#include "server/clients/waiters.h"
#include "storage/base/visitor.h"

namespace dewar::server {

class Users {
 public:
  Users(acl::UserTable initial, ClientRegistry& clients, PubSub& pubsub, Waiters& waiters);

  // Takes a lock: on the request path use a UsersView.
  [[nodiscard]] std::shared_ptr<const acl::UserTable> table() const noexcept;
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_acquire); }
  // Whether the client may do nothing until it has logged in.
  [[nodiscard]] bool needs_auth(const Client& client) const {
    return client.has(kUnauthenticated) && login_required_;
  }

  // Adds a new client to the registry, as the default user.
  void enroll(const std::shared_ptr<Client>& client);
  // These two are for the client's own worker. A login that fails changes nothing.
  [[nodiscard]] bool log_in(Client& client, std::string_view name, std::string_view password);
  void log_out(Client& client) noexcept;
  // Makes a client the user that it was before an upgrade in place. False if there is no such user.
  [[nodiscard]] bool resume(Client& client, std::string_view name, bool logged_in);

  // Calls `edit` on a copy of the table, and puts that in force unless it throws. If `caller` is
  // among the clients to be closed, it gets its reply first.
  void change(Client& caller, storage::Visitor<void(acl::UserTable&)> edit);

 private:
  // These need change_mutex_.
  void publish(std::shared_ptr<const acl::UserTable> next) noexcept;
  void become_default_user(Client& client) noexcept;
  void close_forbidden_subscribers(const acl::UserTable& before, Client& caller) noexcept;

  // Requests read these two, which are seldom written.
  alignas(64) std::atomic<std::uint64_t> version_{0};
  Relaxed<bool> login_required_;

  alignas(64) std::mutex change_mutex_;
  mutable std::mutex table_mutex_;  // table_ is written under both mutexes
  std::shared_ptr<const acl::UserTable> table_;
  ClientRegistry& clients_;
  PubSub& pubsub_;
  Waiters& waiters_;
};

// One thread's snapshot of the users.
class UsersView {
 public:
  explicit UsersView(const Users& users)
      : users_(users), version_(users.version()), snapshot_(users.table()) {}

  // It costs one load, unless the users have changed. That ends references into the snapshot.
  void refresh() noexcept {
    if (const std::uint64_t version = users_.version(); version != version_) [[unlikely]] {
      version_ = version;
      snapshot_ = users_.table();
    }
  }
  const acl::UserTable& operator*() const { return *snapshot_; }
  const acl::UserTable* operator->() const { return snapshot_.get(); }

 private:
  const Users& users_;
  std::uint64_t version_;
  std::shared_ptr<const acl::UserTable> snapshot_;
};

// It is empty if the user has been deleted, and the client is about to be closed.
[[nodiscard]] std::string_view user_name(const acl::UserTable& users, const Client& client);

// Closes a client for CLIENT KILL or a change of users. If it is the caller, it gets its reply
// first. Returns false if it was being killed already.
bool close_client(Client& client, const Client& caller, ClientRegistry& clients,
                  Waiters& waiters) noexcept;

}  // namespace dewar::server
