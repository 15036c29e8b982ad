#include "server/clients/name_map.h"

#include <unistd.h>
#include <xxhash.h>

#include "server/base/clock.h"

namespace dewar::server {

std::size_t NameHash::operator()(std::string_view name) const noexcept {
  static const std::uint64_t seed = [] {
    std::uint64_t random = 0;
    return ::getentropy(&random, sizeof random) == 0 ? random : steady_nanos();
  }();
  return XXH3_64bits_withSeed(name.data(), name.size(), seed);
}

}  // namespace dewar::server
