#include "server/acl/user_table.h"

#include <fmt/core.h>

#include <algorithm>

namespace dewar::server::acl {

std::size_t UserTable::place_of(std::string_view name) const {
  const auto is_before = [name](const Entry& entry) { return entry.user->name() < name; };
  return std::partition_point(by_name_.begin(), by_name_.end(), is_before) - by_name_.begin();
}

std::size_t UserTable::place_of(UserId id) const {
  const auto is_before = [id](const Entry& entry) { return entry.id < id; };
  return std::partition_point(by_id_.begin(), by_id_.end(), is_before) - by_id_.begin();
}

const UserTable::Entry* UserTable::find(std::string_view name) const {
  const std::size_t at = place_of(name);
  return at < by_name_.size() && by_name_[at].user->name() == name ? &by_name_[at] : nullptr;
}

const User* UserTable::with_id(UserId id) const {
  const std::size_t at = place_of(id);
  return at < by_id_.size() && by_id_[at].id == id ? by_id_[at].user.get() : nullptr;
}

void UserTable::put(User user) {
  const auto added = std::make_shared<const User>(std::move(user));
  const std::size_t at = place_of(added->name());
  if (const Entry* const known = find(added->name())) {
    by_name_[at].user = by_id_[place_of(known->id)].user = added;
    return;
  }
  if (by_name_.size() == kMaxUsers) {
    throw config::Error(fmt::format("There can be at most {} users", kMaxUsers));
  }
  by_id_.push_back({next_id_++, added});
  by_name_.insert(by_name_.begin() + static_cast<std::ptrdiff_t>(at), by_id_.back());
}

bool UserTable::remove(std::string_view name) {
  const Entry* const known = find(name);
  if (known == nullptr) return false;
  by_id_.erase(by_id_.begin() + static_cast<std::ptrdiff_t>(place_of(known->id)));
  by_name_.erase(by_name_.begin() + (known - by_name_.data()));
  return true;
}

void UserTable::replace_with(UserTable other) {
  for (Entry& entry : other.by_name_) {
    const Entry* const known = find(entry.user->name());
    entry.id = known != nullptr ? known->id : next_id_++;
  }
  by_id_ = by_name_ = std::move(other.by_name_);
  std::sort(by_id_.begin(), by_id_.end(),
            [](const Entry& a, const Entry& b) { return a.id < b.id; });
}

}  // namespace dewar::server::acl
