// Hashes and sets. A small one is an ordered chain, so that clients see its members in the order
// that they would in Redis. A larger one is a hashed chain instead.
#pragma once

#include "storage/collections/collection.h"
#include "storage/types/hash.h"
#include "storage/types/set.h"

namespace dewar::storage {

class PartedHash final : public Hash {
 public:
  explicit PartedHash(Collection& entries) : entries_(entries) {}

  [[nodiscard]] std::size_t size() const override { return entries_.size(entries_.member_chain()); }
  [[nodiscard]] std::optional<std::string_view> get(std::string_view field) const override;
  [[nodiscard]] Pair random() const override;
  void for_each(PairVisitor visit) const override;
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   PairVisitor visit) const override;
  bool set(std::string_view field, std::string_view value) override;
  bool erase(std::string_view field) override;

 private:
  Collection& entries_;
};

class PartedSet final : public Set {
 public:
  explicit PartedSet(Collection& entries) : entries_(entries) {}

  [[nodiscard]] std::size_t size() const override { return entries_.size(entries_.member_chain()); }
  [[nodiscard]] bool contains(std::string_view member) const override;
  [[nodiscard]] std::string_view random() const override;
  void for_each(TextVisitor visit) const override;
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   TextVisitor visit) const override;
  bool add(std::string_view member) override;
  bool erase(std::string_view member) override;

 private:
  // Its lowest bit says whether the member is an integer.
  [[nodiscard]] std::uint32_t tag_of(std::string_view member) const {
    return (entries_.tag_of(member) & ~1U) | (integer_member(member) ? 1 : 0);
  }
  [[nodiscard]] std::uint64_t rank_for(std::string_view member) const;

  Collection& entries_;
};

}  // namespace dewar::storage
