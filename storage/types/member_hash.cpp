#include "storage/types/member_hash.h"

#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace dewar::storage {
namespace {

template <class T>
T from_entropy() {
  T value;
  if (getentropy(&value, sizeof value) != 0) {
    throw std::system_error(errno, std::generic_category(), "getentropy");
  }
  return value;
}

}  // namespace

std::uint32_t member_hash(std::string_view member) {
  static const auto secret = from_entropy<std::array<char, 192>>();
  return static_cast<std::uint32_t>(
      XXH3_64bits_withSecret(member.data(), member.size(), secret.data(), secret.size()));
}

std::uint32_t member_hash_id() {
  static const auto id = from_entropy<std::uint32_t>() >> 12;
  return id;
}

std::uint64_t random_below(std::uint64_t bound) {
  // SplitMix64, scaled by a multiplication.
  thread_local auto state = from_entropy<std::uint64_t>();
  std::uint64_t bits = state += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return static_cast<std::uint64_t>((__uint128_t{bits ^ (bits >> 31)} * bound) >> 64);
}

}  // namespace dewar::storage
