// Every user, at one moment. A copy shares the users themselves, which never change.
#pragma once

#include <memory>

#include "server/acl/user.h"

namespace dewar::server::acl {

inline constexpr std::size_t kMaxUsers = 32768;

// A user keeps its id through every change. No id is used twice, so a connection of a deleted user
// does not become one of a new user with that name.
using UserId = std::uint64_t;
inline constexpr UserId kDefaultUserId = 0;

class UserTable {
 public:
  struct Entry {
    UserId id;
    std::shared_ptr<const User> user;
  };

  // The default user is always there.
  explicit UserTable(User default_user) { put(std::move(default_user)); }

  // These two return null if there is no such user.
  [[nodiscard]] const Entry* find(std::string_view name) const;
  [[nodiscard]] const User* with_id(UserId id) const;
  [[nodiscard]] const User& default_user() const { return *by_id_.front().user; }
  // Sorted by name.
  [[nodiscard]] std::span<const Entry> all() const { return by_name_; }

  // Adds the user, or replaces the one of that name. Throws config::Error if there are too many.
  void put(User user);
  // The name must not be the default user's. Returns whether there was such a user.
  bool remove(std::string_view name);
  // Takes the users of `other` in place of its own. Those that are in both keep their ids.
  void replace_with(UserTable other);

 private:
  [[nodiscard]] std::size_t place_of(std::string_view name) const;
  [[nodiscard]] std::size_t place_of(UserId id) const;

  std::vector<Entry> by_name_;
  std::vector<Entry> by_id_;
  UserId next_id_ = kDefaultUserId;
};

}  // namespace dewar::server::acl
