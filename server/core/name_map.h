// Tables that are looked up by a key's or a channel's name.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

namespace dewar::server {

// Seeded when the process starts, so that clients cannot choose names that collide.
struct NameHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view name) const;
};

template <class T>
using NameMap = std::unordered_map<std::string, T, NameHash, std::equal_to<>>;

template <class T>
T& find_or_add(NameMap<T>& map, std::string_view name) {
  const auto found = map.find(name);
  return found != map.end() ? found->second : map[std::string(name)];
}

// How many clients want to hear of changed keys. While it is zero, writers record nothing.
using Observers = std::atomic<std::uint32_t>;

// Lets a writer skip a table's mutex for keys that are not in it. The lock on the key in storage
// orders add() before the may_hold() that has to see it.
class NameFilter {
 public:
  explicit NameFilter(Observers& observers) : observers_(observers) {}

  void add(std::string_view name) {
    ++counts_[slot(name)];
    ++observers_;
  }
  void remove(std::string_view name) {
    --counts_[slot(name)];
    --observers_;
  }
  [[nodiscard]] bool may_hold(std::string_view name) const { return counts_[slot(name)] != 0; }

 private:
  static constexpr std::size_t kSlots = 4096;
  static std::size_t slot(std::string_view name) { return NameHash{}(name) % kSlots; }

  Observers& observers_;
  std::array<std::atomic<std::uint32_t>, kSlots> counts_{};
};

}  // namespace dewar::server
