// Reads and writes the compact sequences that Redis nests in a payload as strings.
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

class ListpackWriter {
 public:
  // See needs_new_reader().
  enum class Sizes : bool { Shortest, AsRedis7 };
  explicit ListpackWriter(Sizes sizes = Sizes::Shortest) : sizes_(sizes) { clear(); }

  void text(std::string_view bytes);
  void integer(std::int64_t value);
  // Adds the other's entries.
  void append(const ListpackWriter& other);
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  // The result lasts until clear(), which must come next.
  [[nodiscard]] std::string_view finish();
  void clear();
  // Whether it has ever written an entry whose size is 14, 21 or 28 ones. Redis 7 expects a
  // needless byte after such an entry, and Redis 8.8 and Valkey 9 expect none.
  [[nodiscard]] bool needs_new_reader() const { return needs_new_reader_; }

 private:
  void end_entry(std::size_t start);

  Sizes sizes_;
  std::string bytes_;
  std::uint64_t entries_ = 0;
  bool needs_new_reader_ = false;
};

}  // namespace dewar::server::rdb
