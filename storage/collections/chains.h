// One collection's entries during a command, whichever form it has, and the changes to its parts.
//
// A small collection acts as an ordered chain of one part. That part lies in the head's slot, or in
// a buffer here once it has had to be rewritten, and becomes a real chain when it outgrows a slot.
//
// Once the transaction has failed, no part opens and no change is made.
#pragma once

#include "storage/collections/part_host.h"

namespace dewar::storage {

// Where an entry is. It lasts until the next change to its chain.
struct Cursor {
  PartPosition part;
  unsigned ordinal = Part::kNone;

  explicit operator bool() const { return ordinal != Part::kNone; }
};

class Chains {
 public:
  explicit Chains(PartHost& host);

  // Each of these starts afresh. `head_bytes` is what a head takes before its part.
  void create(Type type, std::uint32_t head_bytes);
  void open_packed(Type type, const Directory::Owner& owner, std::uint32_t head_bytes);
  void open_parted(Type type, Directory& directory);

  [[nodiscard]] PartHost& host() const { return host_; }
  [[nodiscard]] Type type() const { return type_; }
  // Null while it is small.
  [[nodiscard]] Directory* directory() const { return directory_; }
  [[nodiscard]] Chain& chain(ChainId id) {
    return (directory_ != nullptr ? *directory_ : small_).chain(id);
  }
  [[nodiscard]] std::uint64_t size(ChainId id) { return host_.usable() ? chain(id).entries() : 0; }

  // The result lasts until another part of that chain is opened. Null if the transaction has
  // failed, which it does here if the part is damaged.
  [[nodiscard]] Part* open(PartPosition at);
  // The same, into the caller's own Part.
  [[nodiscard]] bool load(PartPosition at, Part& part);
  void fail_as_damaged();

  // `at` is none for a chain that has no part. The index may be the part's size.
  void insert(ChainId id, PartPosition at, unsigned index, PartEntry entry);
  // Views of the old entry do not outlast this.
  void replace(Cursor at, PartEntry entry);
  void erase(Cursor at);
  void erase(ChainId id, std::uint64_t first, std::uint64_t count);
  // Adds whole parts at the end of a large collection's chain.
  void append(ChainId id, std::span<const PartEntry> entries);
  // Replaces the entries of a small collection.
  void assign_small(std::span<const PartEntry> entries);
  // Gives a small collection a directory.
  void make_large();

  // What the end of the command has to do about the head.
  enum class Pending : std::uint8_t { Nothing, State, PackedHead, PartedHead };
  [[nodiscard]] Pending finish();
  // For Pending::State: whether a new, smaller head would be better, if there is room for it.
  [[nodiscard]] bool prefers_new_head();
  void store_state();
  // For a new packed head: the size of its part, and then the part.
  [[nodiscard]] std::uint32_t packed_bytes() { return small_part().live_bytes(); }
  [[nodiscard]] std::string_view pack();
  // For Pending::PartedHead.
  [[nodiscard]] std::shared_ptr<Directory> take_directory() { return std::move(created_); }

 private:
  void reset(Type type, Directory* directory);
  [[nodiscard]] Part& small_part() { return open_[0]; }
  [[nodiscard]] bool fits_head(std::size_t entries, std::uint32_t bytes) const;
  [[nodiscard]] bool mask_is_pending() const;
  void write_scratch(std::span<const PartEntry> entries);
  void set_small_state();
  void write_tail(PartPosition at, Part& part, unsigned index, PartEntry entry);
  void save(PartPosition at, Part& part, std::optional<std::uint8_t> mask);
  void save_erasure(PartPosition at, Part& part);
  void erase_parts(Chain& from, PartPosition previous, std::size_t count);
  void start_directory();
  void replace_part(PartPosition at, std::uint32_t growth);
  void rewrite(const PartEditor::Range& range, std::span<const PartEntry> entries,
               std::uint32_t growth);
  [[nodiscard]] std::uint32_t growth_for(PartEntry entry) const;

  PartHost& host_;
  PartStore& store_;
  Type type_ = Type::None;
  Directory* directory_ = nullptr;
  std::shared_ptr<Directory> created_;  // the directory, until it has a head
  std::array<Part, kChains> open_;
  std::array<SlotRef, kChains> open_slots_{};
  std::vector<PartEntry> entries_;  // of the part that is being rewritten

  // While it is small.
  Directory small_;
  std::uint32_t head_bytes_ = 0;
  Offset head_{};
  PartState stored_state_;
  bool erased_ = false;      // the mask has changed, and is yet to be written
  char* scratch_ = nullptr;  // one of buffers_, or null while the part is in the head
  std::unique_ptr<char[]> buffers_;
};

}  // namespace dewar::storage
