// What collections leave to chance: the hash of a member, and random picks.
#pragma once

#include <cstdint>
#include <string_view>

namespace dewar::storage {

// Keyed by a secret that is drawn once per process, so clients cannot choose members that collide.
// Nothing in the pool depends on it.
std::uint32_t member_hash(std::string_view member);

// For standard containers of clients' strings.
struct MemberHasher {
  std::size_t operator()(std::string_view member) const { return member_hash(member); }
};

// Tells one process's member_hash() from another's, and reveals nothing about it. 20 bits.
std::uint32_t member_hash_id();

// Uniform in [0, bound). Not for secrets.
std::uint64_t random_below(std::uint64_t bound);

}  // namespace dewar::storage
