// A hash whose fields may have deadlines. docs/field-ttls.md is the prose.
//
// A field's deadline is in its entry. A small hash is searched from end to end for those that are
// due. One that outgrows its head becomes hashed at once, and then has a DeadlineIndex.
//
// Any number of an indexed hash's fields expire with one store, which moves
// FieldDeadlines::expired_before. They are then *hidden* until reclaim() erases them.
// Replicas are told of an expired field when it is erased or overwritten.
#pragma once

#include "storage/collections/deadline_index.h"
#include "storage/collections/parted_maps.h"

namespace dewar::storage {

class PartedExpiringHash final : public ExpiringHash {
 public:
  // `head` is what the hash's head says. `db` and `key` must be its key's whenever it is changed.
  PartedExpiringHash(Collection& entries, FieldDeadlines head, const Db& db,
                     const std::string& key);

  [[nodiscard]] std::size_t size() const override;
  [[nodiscard]] std::optional<std::string_view> get(std::string_view field) const override;
  [[nodiscard]] std::optional<Millis> deadline(std::string_view field) const override;
  [[nodiscard]] bool has_deadlines() const override;
  [[nodiscard]] Pair random() const override;
  void for_each(PairVisitor visit) const override;
  void for_each_with_deadline(FieldVisitor visit) const override;
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   PairVisitor visit) const override;

  bool set(std::string_view field, std::string_view value) override {
    return set_with_deadline(field, value, kNoExpiry);
  }
  bool set_keeping_deadline(std::string_view field, std::string_view value) override {
    return set_with_deadline(field, value, deadline(field).value_or(kNoExpiry));
  }
  bool set_with_deadline(std::string_view field, std::string_view value, Millis deadline) override;
  bool set_deadline(std::string_view field, Millis deadline) override;
  bool clear_deadline(std::string_view field) override;
  bool erase(std::string_view field) override;

  // Removes from view the fields whose deadlines are before `now`, and says how many they were.
  std::uint64_t expire(Millis now);
  // The same for a view that is never stored, where nothing may expire. It changes nothing.
  void hide_before(Millis now);
  [[nodiscard]] std::uint64_t hidden() const { return hidden_; }
  void reclaim(std::uint64_t most);
  // What the head must say now.
  [[nodiscard]] FieldDeadlines deadlines() const { return head_; }

 private:
  [[nodiscard]] bool indexed() const { return entries_.member_chain() == ChainId::Hashed; }
  [[nodiscard]] bool is_hidden(Millis deadline) const {
    return deadline != kNoExpiry && deadline < head_.expired_before;
  }
  [[nodiscard]] Cursor find_visible(std::string_view field) const;
  [[nodiscard]] Pair pair_of(PartEntry entry) const;
  // Visits every entry, hidden or not, until told false.
  void walk(Collection::EntryVisitor visit) const;

  [[nodiscard]] std::size_t bytes_for(Millis deadline) const;
  void prepare_to_write(Millis deadline);
  [[nodiscard]] PartEntry with_deadline(PartEntry entry, Millis deadline);
  void after_write(std::uint32_t tag, Millis before, Millis after);
  void erase_entry(Cursor found);
  void replicate_expiry(Cursor found);
  std::uint64_t expire_unindexed(Millis now);
  void note_earliest_indexed();
  void note_if_no_deadline_is_left();

  Collection& entries_;
  const Db& db_;
  const std::string& key_;
  DeadlineIndex index_;
  FieldDeadlines head_;
  std::uint64_t hidden_;
  std::string encoded_;
  mutable std::vector<std::uint64_t> visible_ranks_;  // for random(), if nearly all are hidden
};

}  // namespace dewar::storage
