// What the types have in common above their parts: texts of any length, and the searches by rank,
// by hash and by score.
#pragma once

#include "storage/collections/chains.h"

namespace dewar::storage {

class Collection {
 public:
  using EntryVisitor = Visitor<bool(PartEntry)>;

  explicit Collection(PartHost& host) : chains_(host), host_(host) {}

  [[nodiscard]] Chains& chains() { return chains_; }
  [[nodiscard]] std::uint64_t size(ChainId id) { return chains_.size(id); }
  // A member's tag. It depends only on the pool's seed, so a scan's cursor outlasts the process.
  [[nodiscard]] std::uint32_t tag_of(std::string_view member) const {
    return member_tag(member, host_.engine().pool().super().hash_seed);
  }

  // Texts. One that is too long for an entry is spilled: cut into pieces in a chain of their own.

  // Call this before looking for where the pair is to go, since it may move every entry.
  // `extra` is how many bytes the caller will add to the entry.
  void make_way_for(Pair pair, std::size_t extra = 0) {
    if (!fits_inline(pair.key.size() + pair.value.size() + extra)) chains_.make_large();
  }
  [[nodiscard]] bool fits_inline(std::size_t bytes) const { return bytes <= inline_bytes(); }
  // The result lasts until the next call of either.
  [[nodiscard]] PartEntry encode(Pair pair, std::uint32_t tag, std::size_t extra = 0);
  [[nodiscard]] PartEntry with_score(PartEntry entry, double score);
  // A spilled text is gathered into a buffer that lasts to the end of the command.
  [[nodiscard]] std::string_view key_of(PartEntry entry) {
    const PartEntry::Fields fields = entry.fields();
    return (fields.spilled & kKeySpilled) != 0 ? gather(fields.key) : fields.key;
  }
  [[nodiscard]] std::string_view value_of(PartEntry entry) {
    const PartEntry::Fields fields = entry.fields();
    return (fields.spilled & kValueSpilled) != 0 ? gather(fields.value) : fields.value;
  }
  // Frees the spilled texts of an entry, or of a range, that is about to be erased or replaced.
  void release(PartEntry entry);
  void release(std::uint64_t first, std::uint64_t count);

  // By rank.

  // Empty if there is no such entry, which happens only once the transaction has failed.
  [[nodiscard]] PartEntry at(Cursor cursor) {
    const Part* const part = cursor ? chains_.open(cursor.part) : nullptr;
    return part != nullptr ? part->entry(cursor.ordinal) : PartEntry();
  }
  [[nodiscard]] Cursor seek(ChainId id, std::uint64_t rank);
  [[nodiscard]] std::uint64_t rank_of(Cursor cursor);
  // Visits `count` entries from `first`, or the same ones last to first, until told false.
  void walk(ChainId id, std::uint64_t first, std::uint64_t count, Order order, EntryVisitor visit);
  void insert(ChainId id, std::uint64_t rank, PartEntry entry);

  // By member. A small collection is searched from end to end, and a larger one has a hashed chain.

  [[nodiscard]] ChainId member_chain() {
    return chains_.chain(ChainId::Hashed).entries() != 0 ? ChainId::Hashed : ChainId::Ordered;
  }
  // After a miss in the hashed chain, the cursor's part is where the member would go.
  [[nodiscard]] Cursor find(std::string_view member, std::uint32_t tag);
  [[nodiscard]] Cursor find_in(PartPosition part, std::string_view member, std::uint32_t tag);
  // An entry of the hashed chain that has the tag and satisfies `matches`.
  [[nodiscard]] Cursor find_if(std::uint32_t tag, EntryVisitor matches);
  [[nodiscard]] Cursor find_in_if(PartPosition part, std::uint32_t tag, EntryVisitor matches);
  void insert_hashed(Cursor miss, PartEntry entry);
  // Copies the ordered chain's entries to the hashed chain if they have become more than `most`, or
  // too large to search. True if it did.
  bool hash_if_over(std::uint64_t most);
  // As Hash::scan().
  [[nodiscard]] std::uint64_t scan(std::uint64_t cursor, std::size_t count,
                                   Visitor<void(PartEntry)> visit);

  // By score.

  // The last part that starts below the score, or at it with an entry that satisfies `tie`.
  [[nodiscard]] PartPosition part_for(ChainId id, double score, EntryVisitor tie);
  // How many of the part's entries are below the score, or at it and satisfy `tie`.
  [[nodiscard]] unsigned count_in(PartPosition at, double score, EntryVisitor tie);
  // The same for the whole chain.
  [[nodiscard]] std::uint64_t count_below(ChainId id, double score, EntryVisitor tie);
  // How many entries of the ordered chain satisfy `before`, which holds for a prefix of them.
  [[nodiscard]] std::uint64_t count_while(EntryVisitor before);

 private:
  [[nodiscard]] std::size_t inline_bytes() const {
    return host_.engine().parts().part_bytes() - Part::overhead(1, true) - PartEntry::kPrefixBytes;
  }
  [[nodiscard]] SpillRef spill(std::string_view text);
  [[nodiscard]] std::optional<SpillRef> read_ref(std::string_view field);
  [[nodiscard]] std::string_view gather(std::string_view field);
  void erase_spilled(std::string_view field);
  [[nodiscard]] bool has_key(PartEntry entry, std::string_view key);
  [[nodiscard]] double fence(PartPosition at) { return at->has_fence ? at->fence : read_fence(at); }
  // The first part of the hashed chain that may hold the tag.
  [[nodiscard]] PartPosition part_with(std::uint32_t tag);
  [[nodiscard]] double read_fence(PartPosition at);
  [[nodiscard]] bool first_satisfies(PartPosition at, EntryVisitor before);

  Chains chains_;
  PartHost& host_;
  std::string encoded_;
};

}  // namespace dewar::storage
