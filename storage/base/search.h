// Binary search over indexes.
#pragma once

#include <algorithm>
#include <cstddef>

namespace dewar::storage {

// How many leading indexes below `size` satisfy `before`, which holds for a prefix of them.
template <class Before>
std::size_t count_leading(std::size_t size, const Before& before) {
  std::size_t low = 0;
  while (low < size) {
    const std::size_t middle = low + (size - low) / 2;
    if (before(middle)) {
      low = middle + 1;
    } else {
      size = middle;
    }
  }
  return low;
}

// The same, in time that grows with the distance from a guess that is below `size`.
template <class Before>
std::size_t count_leading_near(std::size_t guess, std::size_t size, const Before& before) {
  std::size_t low = 0;
  std::size_t step = 1;
  if (before(guess)) {
    for (low = guess + 1; low + step <= size && before(low + step - 1); step *= 2) low += step;
    size = std::min(size, low + step - 1);
  } else {
    for (size = guess; size >= step && !before(size - step); step *= 2) size -= step;
    if (size >= step) low = size - step + 1;
  }
  return low + count_leading(size - low, [&](std::size_t i) { return before(low + i); });
}

}  // namespace dewar::storage
