// Reads the compact sequences that Redis nests in a payload as strings.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "server/rdb/format.h"

namespace dewar::server::rdb {

enum class Packing : std::uint8_t { Ziplist, Listpack, Intset };

// Room for any 64-bit integer in decimal.
using Digits = std::array<char, 20>;

class PackedReader {
 public:
  PackedReader(Packing packing, std::string_view bytes);

  // Returns the next entry, or nothing at the end or at damage. An integer's text is written into
  // `digits`.
  std::optional<std::string_view> next(Digits& digits);

  // After next() has returned nothing, this says whether the entries matched the header.
  [[nodiscard]] bool intact() const;

 private:
  std::string_view ziplist_entry(Digits& digits);
  std::string_view listpack_entry(Digits& digits);

  Packing packing_;
  ByteReader in_;  // the entries, without header or terminator
  std::optional<std::uint64_t> promised_;
  std::uint64_t seen_ = 0;
  std::size_t integer_width_ = 0;  // of an intset
};

}  // namespace dewar::server::rdb
