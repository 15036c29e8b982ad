// Reads every key as it was at one moment, while writes go on.
//
// One thread walks the index. A writer that gets to a bucket first reads it there and then, before
// it changes it. Neither reads a large value under its lock. They *freeze* it: they copy the list
// of its slots, and hold those slots, and the walking thread reads them later with nothing locked.
// That works because a write never changes the bytes that an earlier state leads to, except for a
// part's masks, which are saved.
//
// A key that is evicted or expires before it has been read is left out.
#pragma once

#include <deque>
#include <mutex>

#include "storage/base/snapshot_sink.h"
#include "storage/engine/snapshot_marks.h"
#include "storage/transactions/txn_core.h"

namespace dewar::storage {

class SnapshotWalk final : public SnapshotMarks {
 public:
  // It needs the store lock exclusively. Writers call `early` from any thread, with a key locked.
  SnapshotWalk(Engine& engine, SnapshotSink& early, OnFlush on_flush);

  // For a writer that has locked the key. A failure is the snapshot's, and not the writer's.
  void read_before_write(TxnCore& txn, const Place& at) noexcept;

  // These are for the walking thread, in a transaction that declares nothing. They throw
  // SnapshotError, and whatever the sink throws.
  //
  // Reads a few keys, with their shard locked. False once all have been read or frozen.
  bool step(TxnCore& txn, SnapshotSink& sink);
  // Reads one frozen value. False if there is none.
  bool read_frozen(TxnCore& txn, SnapshotSink& sink);
  // Releases every frozen value. It needs the store lock.
  void abandon(SessionState& session) noexcept;

 private:
  struct Frozen {
    Db db;
    std::string name;
    Millis expiry;
    Type type;
    FieldDeadlines deadlines;
    std::vector<SlotRef> held{};
    std::unique_ptr<Directory> directory{};  // null for a plain string
    Extents extents{};
    std::uint32_t body_offset = 0;
    std::uint32_t size = 0;
  };

  void walk_shard(TxnCore& txn, Marks& marks, Db db, SnapshotSink& sink);
  std::uint64_t read_key(TxnCore& txn, Db then, const Place& at, Entry entry, SnapshotSink& sink);
  void freeze(const SnapshotKey& key, const Record& record, FieldDeadlines deadlines,
              const Shard& shard, SlotRef head);
  void release(SessionState& session, const Frozen& value) noexcept;
  void throw_if_failed() const;

  Engine& engine_;
  SnapshotSink& early_;
  const OnFlush on_flush_;
  std::atomic<const char*> failure_{nullptr};

  // The walk's place.
  std::size_t keyspace_ = 0;
  std::size_t shard_ = 0;
  std::vector<Entry> batch_;

  std::mutex frozen_mutex_;
  std::deque<Frozen> frozen_;  // only the walking thread removes one
};

}  // namespace dewar::storage
