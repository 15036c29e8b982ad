// One element of a collection, as a part holds it.
#pragma once

#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "storage/base/hashing.h"
#include "storage/parts/part_layout.h"

namespace dewar::storage {

struct PartEntry {
  // Its two texts as they are stored: a spilled one is a SpillRef.
  struct Fields {
    std::string_view key;
    std::string_view value;
    unsigned spilled = 0;
  };

  std::string_view bytes;
  std::uint32_t tag = 0;

  // The most that encode() adds to the sizes of the fields.
  static constexpr std::size_t kPrefixBytes = 3;

  // The result is a view of `buffer`.
  static PartEntry encode(const Fields& fields, std::uint32_t tag, std::string& buffer) {
    const std::size_t most = 2 * sizeof(std::size_t) + fields.key.size() + fields.value.size();
    if (buffer.size() < most) buffer.resize(most);
    char* end = buffer.data();
    std::size_t prefix = fields.key.size() << 2 | fields.spilled;
    for (; prefix >= 0x80; prefix >>= 7) *end++ = static_cast<char>(prefix | 0x80);
    *end++ = static_cast<char>(prefix);
    end = std::copy(fields.key.begin(), fields.key.end(), end);
    return {{buffer.data(), std::copy(fields.value.begin(), fields.value.end(), end)}, tag};
  }

  // Any bytes are safe. A key that runs past the end is cut short.
  [[nodiscard]] Fields fields() const {
    std::size_t prefix = 0;
    std::size_t used = 0;
    for (bool more = true; more && used < std::min(bytes.size(), kPrefixBytes); ++used) {
      const auto byte = static_cast<std::uint8_t>(bytes[used]);
      prefix |= std::size_t{byte & 0x7FU} << 7 * used;
      more = byte >= 0x80;
    }
    const std::size_t key_bytes = std::min(prefix >> 2, bytes.size() - used);
    return {{bytes.data() + used, key_bytes},
            {bytes.data() + used + key_bytes, bytes.size() - used - key_bytes},
            static_cast<unsigned>(prefix & 3)};
  }

  // Of a sorted set's member, or the id of a spilled text's piece: the entry's last eight bytes.
  [[nodiscard]] double score() const {
    double value = 0;
    if (bytes.size() >= sizeof value) std::memcpy(&value, bytes.end() - sizeof value, sizeof value);
    return value;
  }
};

inline std::uint32_t member_tag(std::string_view member, std::uint64_t pool_seed) {
  return static_cast<std::uint32_t>(xxh3(member, ~pool_seed) >> 32);
}

inline void sort_by_tag(std::span<PartEntry> entries) {
  std::sort(entries.begin(), entries.end(),
            [](const PartEntry& a, const PartEntry& b) { return a.tag < b.tag; });
}

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace dewar::storage
