// Binary search over indexes.
#pragma once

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

}  // namespace dewar::storage
