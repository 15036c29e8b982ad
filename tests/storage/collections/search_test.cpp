#include "storage/base/search.h"
#include "tests/support/catch.h"

namespace dewar::storage {

TEST_CASE("A search from any guess finds the end of the prefix, and stays in range") {
  for (std::size_t size = 1; size < 40; ++size) {
    for (std::size_t prefix = 0; prefix <= size; ++prefix) {
      for (std::size_t guess = 0; guess < size; ++guess) {
        const auto before = [&](std::size_t index) {
          if (index >= size) FAIL(index << " of " << size);
          return index < prefix;
        };
        if (count_leading_near(guess, size, before) != prefix)
          FAIL(size << " " << prefix << " " << guess);
      }
    }
  }
  CHECK(count_leading_near(500, 1000, [](std::size_t index) { return index < 7; }) == 7);
}

}  // namespace dewar::storage
