// Reads one part where it lies, and changes it without touching a byte that its old state leads to.
//
// An entry's *ordinal* is its number in the order of writing: the base, and then the tail. Its
// *index* is its place among the entries that are not erased, in the part's own order.
#pragma once

#include <span>
#include <vector>

#include "storage/base/locks.h"
#include "storage/base/visitor.h"
#include "storage/parts/entry.h"

namespace dewar::storage {

class Part {
 public:
  // Writes bytes at an offset from the start of the part.
  using Writer = Visitor<void(std::uint32_t offset, std::string_view bytes)>;
  static constexpr unsigned kNone = ~0U;

  // Bytes that build() takes for this many entries, beyond their own.
  static constexpr std::uint32_t overhead(std::size_t entries, bool tagged) {
    return sizeof(PartHeader) + 2 * (mask_bytes_for(entries) + kMaskCheckBytes) +
           entries * (tagged ? 6 : 2);
  }
  static std::uint32_t built_bytes(std::span<const PartEntry> entries, bool tagged);
  // Writes a part with no tail, whose state is {count, 0, 0}.
  static void build(std::span<const PartEntry> entries, bool tagged, char* out) {
    lay_out(entries, tagged, out);
    seal(out);
  }
  // The two halves of that. Until it has its checksums, the part's entries may be overwritten.
  static void lay_out(std::span<const PartEntry> entries, bool tagged, char* out);
  static void seal(char* out);
  // Whether the bytes are a part in this state, by their checksums. Any bytes are safe.
  [[nodiscard]] static bool is_sound(const char* bytes, std::uint32_t room, PartState state);

  Part() = default;
  // The part must be sound.
  void open(const char* bytes, std::uint32_t room, PartState state) {
    open(bytes, room, state, bytes);
  }
  // The same, with the masks taken from `front`, which is a copy of its first bytes.
  void open(const char* bytes, std::uint32_t room, PartState state, const char* front);

  [[nodiscard]] PartState state() const { return state_; }
  [[nodiscard]] unsigned size() const { return state_.count; }
  [[nodiscard]] bool tagged() const { return header_.tagged != 0; }
  [[nodiscard]] std::uint32_t room() const { return room_; }
  [[nodiscard]] bool is_as_built() const { return state_.tail == 0 && written() == size(); }
  // What build() would take for the entries that are not erased.
  [[nodiscard]] std::uint32_t live_bytes() const;
  [[nodiscard]] std::uint32_t live_bytes_with(PartEntry added) const {
    return live_bytes() - overhead(size(), tagged()) + overhead(size() + 1, tagged()) +
           added.bytes.size();
  }

  [[nodiscard]] PartEntry entry(unsigned ordinal) const {
    const std::uint32_t begin = ordinal == 0 ? data_ : end_of(ordinal - 1);
    return {{bytes_ + begin, end_of(ordinal) - begin}, tag_of(ordinal)};
  }
  [[nodiscard]] unsigned ordinal_at(unsigned index) {
    return sorted_ ? order_[live_[index]] : find_ordinal(index);
  }
  [[nodiscard]] PartEntry at(unsigned index) { return entry(ordinal_at(index)); }
  // Adds the entries that are not erased, in order.
  void append_to(std::vector<PartEntry>& entries);
  [[nodiscard]] unsigned index_of(unsigned ordinal);
  // Before a binary search, whose reads would otherwise each wait for the last.
  void prefetch_entries() const {
    for (std::uint32_t line = data_; line < data_end(); line += kCacheLine)
      prefetch_line(bytes_ + line);
  }
  // Where the entry would go, or all of the part if it would have to be rewritten.
  [[nodiscard]] std::string_view bytes_to_insert(std::size_t entry_bytes) const {
    if (can_insert(entry_bytes)) return {bytes_ + data_end(), entry_bytes};
    return {bytes_, room_};
  }
  // The first entry from this ordinal on that has the tag and is not erased, or kNone.
  [[nodiscard]] unsigned find(std::uint32_t tag, unsigned from) const;
  // These are of the entries that are not erased.
  [[nodiscard]] std::uint32_t least_tag() const;
  [[nodiscard]] std::uint32_t common_tag_bits() const;

  [[nodiscard]] bool can_insert(std::size_t entry_bytes) const;
  // The index may be size().
  void insert(unsigned index, PartEntry added, Writer write);
  // These change only this view, until write_mask().
  void erase(unsigned ordinal);
  void erase_indexes(unsigned first, unsigned count);
  // `copy` must not be the mask of any state that a crash or a rollback could return to.
  void write_mask(std::uint8_t copy, Writer write);

 private:
  using Mask = std::array<std::uint64_t, (kMostEntries + 63) / 64>;

  static constexpr std::uint32_t mask_bytes_for(std::size_t entries) {
    return (entries + std::min<std::size_t>(entries / 2 + 6, kMostTailEntries) + 7) / 8;
  }
  template <class T>
  [[nodiscard]] T load(std::uint32_t offset) const {
    T value;
    std::memcpy(&value, bytes_ + offset, sizeof value);
    return value;
  }

  void read_header(const char* bytes, std::uint32_t room, PartState state);
  [[nodiscard]] unsigned written() const { return header_.base_entries + state_.tail; }
  [[nodiscard]] bool erased(unsigned ordinal) const {
    return (mask_[ordinal / 64] >> ordinal % 64 & 1) != 0;
  }
  [[nodiscard]] std::uint32_t mask_offset(unsigned copy) const {
    return sizeof(PartHeader) + copy * (header_.mask_bytes + kMaskCheckBytes);
  }
  [[nodiscard]] std::uint32_t cell_offset(unsigned ordinal) const {
    return room_ - (ordinal - header_.base_entries + 1) * sizeof(TailCell);
  }
  [[nodiscard]] std::uint32_t end_of(unsigned ordinal) const {
    return load<std::uint16_t>(ordinal < header_.base_entries
                                   ? ends_ + 2 * ordinal
                                   : cell_offset(ordinal) + offsetof(TailCell, end));
  }
  [[nodiscard]] std::uint32_t tag_of(unsigned ordinal) const {
    if (!tagged()) return 0;
    return load<std::uint32_t>(ordinal < header_.base_entries
                                   ? tags_ + 4 * ordinal
                                   : cell_offset(ordinal) + offsetof(TailCell, tag));
  }
  [[nodiscard]] std::uint32_t data_end() const {
    return written() == 0 ? data_ : end_of(written() - 1);
  }
  [[nodiscard]] std::uint32_t base_checksum() const;
  [[nodiscard]] std::uint16_t mask_check() const;
  [[nodiscard]] std::uint32_t cell_checksum(const TailCell& cell, unsigned ordinal,
                                            std::string_view entry) const;
  void order_tail();
  void sort();
  [[nodiscard]] unsigned find_ordinal(unsigned index);
  // The first or last base entry that is not erased, or kNone.
  [[nodiscard]] unsigned end_of_base(bool first) const;

  const char* bytes_ = nullptr;
  std::uint32_t room_ = 0;
  PartHeader header_{};
  PartState state_;
  std::uint32_t ends_ = 0;  // these three are offsets
  std::uint32_t tags_ = 0;
  std::uint32_t data_ = 0;
  Mask mask_{};
  // These are worked out when first needed, since a search by tag needs neither.
  bool ordered_ = false;  // order_ alone
  bool sorted_ = false;
  std::array<std::uint8_t, kMostEntries> order_;  // every ordinal, in the part's order
  std::array<std::uint8_t, kMostEntries> live_;   // by index, its place in order_
};

}  // namespace dewar::storage
