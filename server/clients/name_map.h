// Tables that are looked up by a key's or a channel's name.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace dewar::server {

// Seeded when the process starts, so that clients cannot choose names that collide.
struct NameHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view name) const noexcept;
};

template <class T>
using NameMap = std::unordered_map<std::string, T, NameHash, std::equal_to<>>;

// Adds to the collection that the map has for a name, and says whether the name is new. If `add`
// throws, the map is unchanged, so it never holds an empty collection.
template <class T, class Add>
bool add_under_name(NameMap<T>& map, std::string_view name, Add add) {
  if (const auto found = map.find(name); found != map.end()) {
    add(found->second);
    return false;
  }
  T fresh;
  add(fresh);
  map.emplace(name, std::move(fresh));
  return true;
}

}  // namespace dewar::server
