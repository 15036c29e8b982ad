// The map under LoggedHash and LoggedSet: a Packed in the caller's order while it is small, then a
// Table.
#pragma once

#include <memory>
#include <optional>

#include "storage/logged/packed.h"

namespace dewar::storage {

class Table;

class FieldMap {
 public:
  // Redis keeps a predictable order up to this size, and clients have come to rely on it.
  static constexpr std::size_t kMaxPacked = 512;

  enum class Outcome : std::uint8_t { Added, Replaced, Unchanged };
  // Chooses where a new key goes while the map is packed.
  using Placement = std::size_t (*)(const Packed& pairs, std::string_view key);

  FieldMap();
  ~FieldMap();

  [[nodiscard]] std::size_t size() const;
  // Of all keys and values.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::optional<std::string_view> get(std::string_view key) const;
  [[nodiscard]] Pair random() const;
  void for_each(PairVisitor visit) const;
  // As Table::scan(). A packed map is visited whole, whatever the cursor.
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   PairVisitor visit) const;

  // Without a placement, a new key goes last.
  Outcome put(Pair pair, Placement place = nullptr);
  // Calls `leaving` first if the key is there, so the key may be a view into the map.
  bool erase(std::string_view key, Visitor<void()> leaving);

 private:
  std::optional<Outcome> put_packed(Pair pair, std::uint32_t hash, Placement place);
  void unpack();

  Packed packed_;  // empty once there is a table
  std::unique_ptr<Table> table_;
  std::size_t bytes_ = 0;
};

}  // namespace dewar::storage
