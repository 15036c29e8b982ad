// An RDB file of the store as it is at one moment, for a replica, a backup or SAVE.
#pragma once

#include <condition_variable>
#include <list>

#include "server/rdb/file_writer.h"
#include "server/replication/timeline.h"
#include "storage/snapshot.h"

namespace dewar::server::replication {

// A store has one snapshot at a time. Those who want one take turns, in order of arrival.
class SnapshotQueue {
 private:
  friend class SnapshotTurn;
  mutable std::mutex mutex_;
  std::list<std::int64_t> arrivals_;  // by steady_millis(); the first has its turn
};

class SnapshotTurn {
 public:
  // Calls `idle`, which must wait a little or throw, until the turn has come.
  SnapshotTurn(SnapshotQueue& queue, storage::Visitor<void()> idle);
  ~SnapshotTurn() { end(); }
  SnapshotTurn(const SnapshotTurn&) = delete;
  SnapshotTurn& operator=(const SnapshotTurn&) = delete;

  void end() noexcept;
  // Whether the next in line has waited for several seconds.
  [[nodiscard]] bool is_overdue() const;

 private:
  SnapshotQueue& queue_;
  std::optional<std::list<std::int64_t>::iterator> place_;
};

class SnapshotWriter {
 public:
  using Output = storage::Visitor<void(std::string_view bytes)>;

  // `at_start` runs at that moment, with the whole store locked. For a replica, it returns the
  // position that the file is to name.
  SnapshotWriter(Server& server, const SnapshotTurn& turn, rdb::Reader reader,
                 storage::OnFlush on_flush, storage::Visitor<std::optional<Position>()> at_start);

  // Writes the file. `output` is called with nothing locked, and may wait. Throws
  // storage::SnapshotError, and whatever `output` throws.
  void write(bool with_keys, Output output);
  // Whether `output` should spool what its receiver cannot take at once, because others are
  // waiting for the snapshot to move on.
  [[nodiscard]] bool must_not_wait() const;
  [[nodiscard]] std::uint64_t keys() const { return walked_.keys() + early_.keys(); }

 private:
  // The keys that writers have read, because they were about to change them.
  class EarlyKeys final : public storage::SnapshotSink {
   public:
    explicit EarlyKeys(rdb::Reader reader);
    void add(const storage::SnapshotKey& key) override;
    // The bytes of the whole records that have not been asked about yet.
    [[nodiscard]] std::uint64_t end_records();
    void take(proto::Buffer& out, std::size_t most);
    [[nodiscard]] std::uint64_t keys() const { return records_.keys(); }

   private:
    std::mutex mutex_;
    Spool spool_;
    rdb::RecordWriter records_;
    bool failed_ = false;
  };

  void write_start(storage::Txn& txn, const std::optional<Position>& at);
  void emit(std::string_view bytes);
  void write_early_keys();

  Server& server_;
  const SnapshotTurn& turn_;
  const Output* output_ = nullptr;
  std::uint64_t checksum_ = 0;
  rdb::RecordWriter walked_;
  EarlyKeys early_;
  storage::Session session_;
  std::optional<storage::Snapshot> snapshot_;
};

}  // namespace dewar::server::replication
