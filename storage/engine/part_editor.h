// Changes the chains of large collections for one commit, and can undo that.
//
// Directories change at once. New parts are written to free slots, and the words that link them
// wait for flush(). Any call but roll_back() and clear() may throw, and roll_back() must then
// follow, unless reserve() has been called for it.
#pragma once

#include "storage/engine/commit.h"
#include "storage/engine/engine.h"
#include "storage/parts/part.h"

namespace dewar::storage {

class PartEditor {
 public:
  // Gives a slot of at least this class from the heap of parts, or None.
  using Allocate = Visitor<SlotRef(ClassId)>;

  // Parts of a chain that are to be replaced: `count` of them, after `previous` or from the first.
  struct Range {
    Chain& chain;
    PartPosition previous;
    std::size_t count;
  };

  // Upkeep runs in the middle of a transaction, and may put a part in a slot that the transaction
  // has used and freed. So their hints must differ, or that part would pass for the freed one.
  enum class Role : std::uint32_t { Transaction = 0, Upkeep = 1U << 31 };

  PartEditor(Engine& engine, Persister& out, SlotCache& cache, Commit& commit, Role role)
      : engine_(engine),
        store_(engine.parts()),
        out_(out),
        cache_(cache),
        commit_(commit),
        first_hint_(static_cast<std::uint32_t>(role)) {}

  // Opens a part, and verifies it if this is its first use since the start. False if it is damaged.
  [[nodiscard]] bool open(PartPosition at, bool tagged, Part& part);

  // Keeps a new directory alive to the end of the commit.
  void adopt(std::shared_ptr<Directory> directory);
  // Writes the chain words of a head that nothing leads to yet, and gives it the directory.
  void set_head(Directory& directory, const Directory::Owner& owner);

  // Which of a part's masks may be written. Nothing if an earlier transaction of the group has used
  // the spare one and is not yet durable.
  [[nodiscard]] std::optional<std::uint8_t> spare_mask(PartPosition at) const;
  // After a change to the part's tail or mask.
  void set_state(PartPosition at, PartState state);
  // Replaces parts with as many new ones as the entries need. The last gets `growth` bytes to
  // spare. False if there is no room, and then nothing has changed.
  [[nodiscard]] bool rewrite(const Range& range, std::span<const PartEntry> entries, bool tagged,
                             std::uint32_t growth, Allocate allocate);
  // Replaces a part with a copy in `slot`, which is of the same size.
  void move(PartPosition at, SlotRef slot);
  void erase(const Range& range) { splice(range, {}); }

  // Lets one move(), or one rewrite() of up to two parts as one, and its flush() run without
  // throwing.
  void reserve();
  [[nodiscard]] bool in_use() const { return !directories_.empty(); }
  [[nodiscard]] std::size_t changed_parts() const { return changes_.size(); }
  // Hands the changed words to the commit. They must land together unless the entries are the same.
  enum class Effect : bool { ChangesEntries, KeepsEntries };
  void flush(Effect effect);
  // One of these ends the work.
  void clear() noexcept;
  void roll_back() noexcept;

 private:
  // What a part's word is to become.
  struct Change {
    SlotRef slot;
    Link link;
    bool fresh = false;  // written for this commit, so nothing durable leads to it
    bool dropped = false;
    bool owns_mask = false;
  };
  struct Touched {
    Directory* directory;
    std::shared_ptr<Directory> adopted;
    std::uint64_t bytes_before;
    Directory::Owner owner_before;
    unsigned new_firsts = 0;  // a bit for each chain
  };
  struct Undo {
    enum class Kind : std::uint8_t { Assign, Insert, Erase, AddBlock, RemoveBlock };
    Kind kind;
    PartPosition at{};
    PartRef before{};
    std::unique_ptr<Block> removed{};
  };

  [[nodiscard]] std::uint32_t next_hint() const {
    return first_hint_ + static_cast<std::uint32_t>(changes_.size());
  }
  [[nodiscard]] std::uint32_t index_of(const PartRef& part) const {
    return part.change - first_hint_;
  }
  [[nodiscard]] bool is_changed(const PartRef& part) const {
    return index_of(part) < changes_.size() && changes_[index_of(part)].slot == part.slot;
  }
  [[nodiscard]] bool open_frozen(PartPosition at, bool tagged, Part& part);
  Touched& touch(Directory& directory);
  Change& touch(PartPosition at);
  PartRef add_fresh(SlotRef slot, PartState state);
  void drop(Directory& directory, const PartRef& part);
  void splice(const Range& range, std::span<const PartRef> added);
  PartPosition insert_after(Chain& chain, PartPosition previous, const PartRef& part);
  void remove(PartPosition at);
  void relink(Block& block, std::size_t from, std::size_t to) const;
  void undo(Undo& step) noexcept;
  [[nodiscard]] std::size_t first_group(std::span<const PartEntry> entries, bool tagged) const;
  void forget() noexcept;

  Engine& engine_;
  PartStore& store_;
  Persister& out_;
  SlotCache& cache_;
  Commit& commit_;
  std::uint32_t first_hint_;
  std::vector<Change> changes_;  // a part's is at index_of(), if is_changed() agrees
  std::vector<Touched> directories_;
  std::vector<Undo> undo_;
  std::vector<PartRef> written_;
};

}  // namespace dewar::storage
