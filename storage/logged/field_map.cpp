#include "storage/logged/field_map.h"

#include "storage/logged/table.h"
#include "storage/types/member_hash.h"

namespace dewar::storage {

FieldMap::FieldMap() = default;
FieldMap::~FieldMap() = default;

std::size_t FieldMap::size() const { return table_ ? table_->size() : packed_.size(); }

std::optional<std::string_view> FieldMap::get(std::string_view key) const {
  const std::uint32_t hash = member_hash(key);
  if (table_) {
    if (const TableEntry* entry = table_->find(key, hash)) return entry->value();
  } else if (const auto index = packed_.find(key, hash)) {
    return packed_[*index].value;
  }
  return std::nullopt;
}

Pair FieldMap::random() const {
  if (!table_) return packed_[random_below(packed_.size())];
  const TableEntry& entry = table_->random();
  return {entry.key(), entry.value()};
}

void FieldMap::for_each(PairVisitor visit) const {
  if (table_) return table_->for_each(visit);
  for (std::size_t index = 0; index < packed_.size(); ++index) {
    const Pair pair = packed_[index];
    visit(pair.key, pair.value);
  }
}

std::uint64_t FieldMap::scan(std::uint64_t cursor, std::size_t count, PairVisitor visit) const {
  if (table_) return table_->scan(cursor, count, visit);
  for_each(visit);
  return 0;
}

FieldMap::Outcome FieldMap::put(Pair pair, Placement place) {
  const std::uint32_t hash = member_hash(pair.key);
  if (!table_) {
    if (const auto outcome = put_packed(pair, hash, place)) {
      bytes_ = packed_.bytes();
      return *outcome;
    }
    unpack();
  }
  TableEntry* entry = table_->find(pair.key, hash);
  if (entry == nullptr) {
    table_->insert(pair, hash);
    bytes_ += pair.key.size() + pair.value.size();
    return Outcome::Added;
  }
  if (entry->value() == pair.value) return Outcome::Unchanged;
  bytes_ += pair.value.size() - entry->value().size();
  table_->replace(entry, hash, pair.value);
  return Outcome::Replaced;
}

bool FieldMap::erase(std::string_view key, Visitor<void()> leaving) {
  const std::uint32_t hash = member_hash(key);
  if (table_) {
    TableEntry* entry = table_->find(key, hash);
    if (entry == nullptr) return false;
    leaving();
    bytes_ -= key.size() + entry->value().size();
    table_->erase(entry, hash);
  } else {
    const auto index = packed_.find(key, hash);
    if (!index) return false;
    leaving();
    packed_.erase(*index, 1);
    bytes_ = packed_.bytes();
  }
  return true;
}

// Does nothing if the pair does not fit.
std::optional<FieldMap::Outcome> FieldMap::put_packed(Pair pair, std::uint32_t hash,
                                                      Placement place) {
  const std::size_t room = Packed::kMaxBytes - packed_.bytes();
  if (const auto index = packed_.find(pair.key, hash)) {
    const std::string_view old = packed_[*index].value;
    if (old == pair.value) return Outcome::Unchanged;
    if (pair.value.size() > room + old.size()) return std::nullopt;
    packed_.set_value(*index, pair.value);
    return Outcome::Replaced;
  }
  if (packed_.size() == kMaxPacked || pair.key.size() > Packed::kMaxKey ||
      pair.key.size() + pair.value.size() > room) {
    return std::nullopt;
  }
  packed_.insert(place != nullptr ? place(packed_, pair.key) : packed_.size(), pair, hash);
  return Outcome::Added;
}

void FieldMap::unpack() {
  auto table = std::make_unique<Table>();
  for_each([&](std::string_view key, std::string_view value) {
    table->insert({key, value}, member_hash(key));
  });
  table_ = std::move(table);
  packed_.clear();
}

}  // namespace dewar::storage
