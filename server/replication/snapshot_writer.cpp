#include "server/replication/snapshot_writer.h"

#include "server/base/clock.h"
#include "server/config/settings.h"
#include "server/lua/status.h"
#include "storage/base/no_fail.h"
#include "storage/store.h"

namespace dewar::server::replication {

SnapshotTurn::SnapshotTurn(SnapshotQueue& queue, storage::Visitor<void()> idle) : queue_(queue) {
  ScopeExit on_failure([this] { end(); });
  std::unique_lock lock(queue_.mutex_);
  place_ = queue_.arrivals_.insert(queue_.arrivals_.end(), steady_millis());
  while (place_ != queue_.arrivals_.begin()) {
    lock.unlock();
    idle();
    lock.lock();
  }
  on_failure.cancel();
}

void SnapshotTurn::end() noexcept {
  const std::lock_guard lock(queue_.mutex_);
  if (place_) queue_.arrivals_.erase(*place_);
  place_.reset();
}

bool SnapshotTurn::is_overdue() const {
  constexpr std::int64_t kPatienceMillis = 3000;
  const std::lock_guard lock(queue_.mutex_);
  return queue_.arrivals_.size() > 1 &&
         steady_millis() - *std::next(queue_.arrivals_.begin()) > kPatienceMillis;
}

SnapshotWriter::EarlyKeys::EarlyKeys(rdb::Reader reader)
    : records_(reader, [this](std::string_view bytes) { spool_.append(bytes); }) {}

void SnapshotWriter::EarlyKeys::add(const storage::SnapshotKey& key) {
  const std::lock_guard lock(mutex_);
  ScopeExit on_failure([this] { failed_ = true; });
  records_.add(key);
  on_failure.cancel();
}

std::uint64_t SnapshotWriter::EarlyKeys::end_records() {
  const std::lock_guard lock(mutex_);
  if (failed_) throw storage::SnapshotError("dir has no room for keys that were about to change");
  records_.flush();
  records_.forget_database();
  return spool_.size();
}

void SnapshotWriter::EarlyKeys::take(proto::Buffer& out, std::size_t most) {
  const std::lock_guard lock(mutex_);
  spool_.take(out, most);
}

SnapshotWriter::SnapshotWriter(Server& server, const SnapshotTurn& turn, rdb::Reader reader,
                               storage::OnFlush on_flush,
                               storage::Visitor<std::optional<Position>()> at_start)
    : server_(server),
      turn_(turn),
      walked_(reader, [this](std::string_view bytes) { emit(bytes); }),
      early_(reader),
      session_(server.store()) {
  walked_.hold(true);
  snapshot_.emplace(session_, early_, on_flush,
                    [&](storage::Txn& txn) { write_start(txn, at_start()); });
}

void SnapshotWriter::write_start(storage::Txn& txn, const std::optional<Position>& at) {
  const storage::Stats stats = server_.store().stats();
  walked_.header();
  walked_.aux("redis-ver", server_.settings().get()->compat_version);
  walked_.aux("dewar-ver", DEWAR_VERSION);
  walked_.aux("ctime", std::to_string(unix_micros() / 1'000'000));
  if (at) {
    walked_.aux("repl-stream-db", std::to_string(at->db));
    walked_.aux("repl-id", at->id);
    walked_.aux("repl-offset", std::to_string(at->offset));
  }
  for (const std::string& source : library_sources(session_, txn)) walked_.library(source);
  for (storage::Db db = 0; db < storage::kDatabases; ++db) {
    const storage::Stats::Database& counts = stats.databases[db];
    if (counts.keys != 0) walked_.announce_keys(db, counts.keys, counts.expiring);
  }
}

bool SnapshotWriter::must_not_wait() const {
  return snapshot_ && (snapshot_->withholds_room() || turn_.is_overdue());
}

void SnapshotWriter::emit(std::string_view bytes) {
  checksum_ = rdb::crc64(bytes, checksum_);
  (*output_)(bytes);
}

void SnapshotWriter::write_early_keys() {
  constexpr std::uint64_t kPieceBytes = 128 * kKiB;
  std::uint64_t left = early_.end_records();
  if (left == 0) return;
  walked_.flush();
  walked_.forget_database();
  for (proto::Buffer piece; left != 0; left -= piece.size()) {
    piece.clear();
    early_.take(piece, std::min(left, kPieceBytes));
    emit(piece.view());
  }
}

void SnapshotWriter::write(bool with_keys, Output output) {
  constexpr unsigned kStepsBetweenEarlyKeys = 64;
  output_ = &output;
  unsigned steps = 0;
  for (bool more = with_keys; more;) {
    walked_.hold(true);
    more = snapshot_->step(walked_);
    walked_.hold(false);
    walked_.flush_if_large();
    while (snapshot_->read_large(walked_)) {
    }
    if (!more || ++steps % kStepsBetweenEarlyKeys == 0) write_early_keys();
  }
  snapshot_.reset();
  walked_.end();
  walked_.flush();
  std::string checksum;
  rdb::append_little_endian(checksum, checksum_, rdb::kChecksumBytes);
  output(checksum);
}

}  // namespace dewar::server::replication
