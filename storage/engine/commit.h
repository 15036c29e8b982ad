// Word changes that wait to be made durable together, and the slots that they will free.
//
// Records are written to free slots at once, since nothing leads to them. Only words wait. Until
// they are stored, load() is the one way to read a word that may be among them.
//
// Only reserve() and reserve_lane() can throw. They set aside the memory that the rest needs.
#pragma once

#include <unordered_map>

#include "storage/base/backlog_text.h"
#include "storage/base/no_fail.h"
#include "storage/base/visitor.h"
#include "storage/index/keyspace.h"
#include "storage/space/lanes.h"

namespace dewar::storage {

class Engine;

class Commit {
 public:
  // A point in the pending work.
  struct Mark {
    std::size_t changes = 0;
    std::size_t zeros = 0;
    std::size_t steps = 0;
    std::size_t retired = 0;
    std::size_t deadlines = 0;
    std::size_t keyspaces = 0;
    std::size_t parts = 0;
  };

  Commit(Engine& engine, Persister& out, SlotCache& cache, unsigned session_id);

  [[nodiscard]] bool empty() const { return changes_.empty(); }
  [[nodiscard]] Mark mark() const {
    return {changes_.size(),   zeros_,       steps_, retired_.size(), deadlines_.size(),
            keyspaces_.size(), parts_.size()};
  }

  // Makes room for that many word changes. One of them may retire a slot, and two note deadlines.
  void reserve(std::size_t changes) {
    reserve_more(changes_, changes);
    reserve_more(retired_);
    reserve_more(deadlines_, 2);
  }
  void reserve_parts(std::size_t count) { reserve_more(parts_, count); }
  void reserve_keyspace() { reserve_more(keyspaces_); }

  // Counts a change that must be atomic with the others. One step is a new word, perhaps with the
  // zeroing of the same key's old word, and a crash may keep either. Two or more steps must become
  // durable together, so they go through a lane. A change that is safe on its own, such as removing
  // an expired key or relocating a record, is not counted.
  void count_step() { ++steps_; }
  void set(Offset at, Word word) {
    changes_.push_back({at, word});
    zeros_ += word == 0 ? 1 : 0;
  }
  // Like set(), for a word inside a live record (an expiry or a length), which load() must see.
  void set_in_place(Offset at, Word word) {
    set(at, word);
    in_place_ = true;
  }
  // Zeroes the slot's commit word. If `shard` is given, the record's extents or parts are looked
  // up there and freed too.
  void retire(SlotRef slot, Shard* shard);
  // Frees a part that these changes take out of its chain. Its word stays as it is.
  void retire_part(SlotRef slot) { parts_.push_back(slot); }
  void retire(std::unique_ptr<Keyspace> keyspace) { keyspaces_.push_back(std::move(keyspace)); }
  [[nodiscard]] std::unique_ptr<Keyspace> unretire_keyspace();
  void note_deadline(SlotRef head, Millis deadline) {
    if (deadline != kNoExpiry) deadlines_.push_back({head, deadline});
  }
  // `hashes` is what this adds to the number of hashes that have field deadlines.
  void note_field_deadline(SlotRef head, Millis earliest, int hashes) {
    deadlines_.push_back({head, earliest, true, static_cast<std::int8_t>(hashes)});
  }

  [[nodiscard]] Word load(Offset at) {
    return in_place_ ? load_pending(at) : load_word(base_ + raw(at));
  }
  [[nodiscard]] Word load_pending(Offset at) noexcept;

  // The commands that tell replicas of these changes.
  [[nodiscard]] BacklogText& text() { return text_; }
  // Adds the backlog's end word to the changes, which must then land together. It can throw.
  void include_text();

  // Sets aside what a lane for all that is pending would need. False if there is no room.
  [[nodiscard]] bool reserve_lane() { return steps_ < 2 || borrow_overflow(); }
  // Asks for the pages that persisting the work after `from` will store to.
  void want_words(PageWatch& pages, const Mark& from);
  // The same for that many changes, if they need no overflow.
  void reserve_lane_words(std::size_t changes) {
    if (lane_words_.capacity() < 2 * changes) lane_words_.reserve(4 * changes);
  }
  // Makes the work up to `end` durable. Its slots can still be read until recycle().
  void persist(const Mark& end) noexcept;
  void recycle(const Mark& end) noexcept;
  // Commits a record of one slot, when nothing else is pending. `old` is the slot that it replaces,
  // if any, and must have no extents.
  void persist_one(const Heap& heap, SlotRef head, Offset at, Word word, Millis deadline,
                   SlotRef old);
  // Drops the work after `from`. `heads` and `extents` were written for it.
  void abandon(const Mark& from, std::span<const SlotRef> heads,
               std::span<const SlotRef> extents) noexcept;

  [[nodiscard]] std::uint64_t retired_bytes() const;

 private:
  struct Retired {
    SlotRef slot;
    Shard* shard;
  };
  struct Deadline {
    SlotRef head;
    Millis time;
    bool of_field = false;
    std::int8_t hashes = 0;
  };

  [[gnu::always_inline]] inline void persist_directly(std::span<const WordChange> changes);
  void persist_through_lane(std::span<const WordChange> changes);
  void persist_with_text(const Mark& end);
  // Frees extents. `for_each` must visit each of them, and is called twice.
  void release(Visitor<void(Visitor<void(SlotRef)>)> for_each);
  bool borrow_overflow();
  void count_hashes_with_deadlines(SlotRef head, int change);
  void forget(const Mark& end);
  void reset_lookups();

  Engine& engine_;
  const char* base_;
  Persister& out_;
  SlotCache& cache_;
  unsigned session_id_;

  std::vector<WordChange> changes_;
  std::size_t zeros_ = 0;
  std::size_t steps_ = 0;
  bool in_place_ = false;
  std::vector<Retired> retired_;
  std::vector<Deadline> deadlines_;
  std::vector<std::unique_ptr<Keyspace>> keyspaces_;
  std::vector<SlotRef> parts_;
  BacklogText text_;

  std::unordered_map<Offset, Word> latest_;  // of the first `indexed_` changes
  std::size_t indexed_ = 0;
  std::vector<ChunkId> overflow_;
  std::vector<Word> lane_words_;
  std::atomic<unsigned> fence_{0};
};

}  // namespace dewar::storage
