// What lets a writer pass by the tables of watched, awaited and tracked keys without a mutex.
//
// A key is added to a filter while it is locked in storage, and a writer asks while it holds that
// lock too. So a writer never misses a key that was added before its write.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "server/clients/name_map.h"

namespace dewar::server {

// Counts the watched keys, the awaited keys and the tracking clients. While it is zero, a writer
// does nothing more than load it.
using Observers = std::atomic<std::uint32_t>;

// A key's hash, computed once for all the filters that are asked about it.
class FilterKey {
 public:
  explicit FilterKey(std::string_view name) noexcept : hash_(NameHash{}(name)) {}
  [[nodiscard]] std::size_t hash() const { return hash_; }

 private:
  std::size_t hash_;
};

// A counting Bloom filter with one hash function. It may report a key that it does not hold, with a
// chance of about the number of its keys over the number of its counters. Safe from any thread.
class KeyFilter {
 public:
  // It has 2^bits counters, whose pages take no memory until they are used.
  explicit KeyFilter(unsigned bits);
  ~KeyFilter();
  KeyFilter(const KeyFilter&) = delete;
  KeyFilter& operator=(const KeyFilter&) = delete;

  void add(FilterKey key) noexcept { ++counter(key); }
  void remove(FilterKey key) noexcept { --counter(key); }
  [[nodiscard]] bool may_contain(FilterKey key) const noexcept { return counter(key) != 0; }

 private:
  [[nodiscard]] std::atomic_ref<std::uint32_t> counter(FilterKey key) const noexcept {
    return std::atomic_ref(counters_[key.hash() & mask_]);
  }

  [[nodiscard]] std::size_t bytes() const { return (mask_ + 1) * sizeof *counters_; }

  const std::size_t mask_;
  std::uint32_t* counters_ = nullptr;
};

// The same for prefixes. A key costs one hash for each different length that the prefixes have.
// Calls of add() and remove() must not overlap.
class PrefixFilter {
 public:
  void add(std::string_view prefix) noexcept;
  void remove(std::string_view prefix) noexcept;
  [[nodiscard]] bool may_match(std::string_view key) const noexcept;

 private:
  static constexpr std::size_t kComparedBytes = 63;

  KeyFilter prefixes_{14};
  std::atomic<std::uint64_t> lengths_{0};  // bit N is set while a prefix has N compared bytes
  std::array<std::uint32_t, kComparedBytes + 1> count_by_length_{};
};

}  // namespace dewar::server
