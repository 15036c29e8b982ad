#include "storage/engine/pins.h"

namespace dewar::storage {
namespace {

constexpr std::size_t kUnsortedPins = 16;

}  // namespace

bool Pins::contains(KeyHash hash) {
  if (keys_.size() - sorted_ > kUnsortedPins + sorted_ / 64) static_cast<void>(all());
  const auto unsorted = keys_.begin() + static_cast<std::ptrdiff_t>(sorted_);
  const auto found = std::lower_bound(keys_.begin(), unsorted, std::pair(hash, Db{0}));
  return (found != unsorted && found->first == hash) ||
         std::any_of(unsorted, keys_.end(), [hash](const auto& key) { return key.first == hash; });
}

std::span<const std::pair<KeyHash, Db>> Pins::all() {
  const auto unsorted = keys_.begin() + static_cast<std::ptrdiff_t>(sorted_);
  std::sort(unsorted, keys_.end());
  std::inplace_merge(keys_.begin(), unsorted, keys_.end());
  keys_.erase(std::unique(keys_.begin(), keys_.end()), keys_.end());
  sorted_ = keys_.size();
  return keys_;
}

}  // namespace dewar::storage
