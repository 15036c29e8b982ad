// The datapool: a medium that is formatted, claimed, judged and marked as in use. It knows the
// header and where chunks are, and nothing of what is in them.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "storage/base/locks.h"
#include "storage/base/options.h"
#include "storage/base/reports.h"
#include "storage/pool/header.h"
#include "storage/pool/page_watch.h"
#include "storage/pool/redo_log.h"
#include "storage/pool/write_behind.h"

namespace dewar::storage {

// Keeps a second server off a device, where file locks do not reach across containers. The owner
// keeps changing a word, and ends its own process if it finds that someone else has.
class DeviceClaim {
 public:
  // Throws OpenError if it has an owner, even a paused one.
  explicit DeviceClaim(Medium& medium);
  ~DeviceClaim();

  static bool is_held(const Medium& medium);
  // Clears the word, so that the next owner need not wait to see whether it still changes.
  void release();

 private:
  struct DeathNotice;
  enum class Phase : std::uint8_t { Claiming, Beating, Releasing, Ended };

  void run(const Medium& medium, Word previous);
  void stop(Phase how);

  std::atomic<bool> never_failed_{false};
  Persister out_;
  std::unique_ptr<DeathNotice, void (*)(DeathNotice*)> notice_;
  std::mutex mutex_;
  std::condition_variable wake_;
  Phase phase_ = Phase::Claiming;  // guarded by mutex_
  std::thread thread_;
};

class Pool {
 public:
  // Throws OpenError. On return the pool is dirty, and its chunks are ready to be recovered.
  Pool(std::unique_ptr<Medium> medium, const Options& options);
  ~Pool();

  // Makes any contents count as blank.
  static void erase(Medium& medium);

  [[nodiscard]] Medium& medium() const { return *medium_; }
  [[nodiscard]] const char* at(Offset offset) const {
    return (behind_ ? behind_->view() : base_) + raw(offset);
  }
  [[nodiscard]] Word word(Offset offset) const { return load_word(at(offset)); }
  [[nodiscard]] Paging& paging() { return paging_; }
  [[nodiscard]] const Paging& paging() const { return paging_; }
  [[nodiscard]] const Superblock& super() const { return super_; }
  [[nodiscard]] const Geometry& geometry() const { return geometry_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] const std::vector<bool>& quarantined() const { return quarantined_; }
  [[nodiscard]] std::uint64_t quarantined_bytes() const { return quarantined_bytes_; }
  [[nodiscard]] Durability durability() const { return durability_; }
  [[nodiscard]] Persister persister() {
    if (behind_) return {*medium_, failed_, *behind_};
    return {*medium_, durability_, failed_, log_.get()};
  }
  // Null if barriers sync the pool itself.
  [[nodiscard]] RedoLog* log() const { return log_.get(); }
  // Null unless the durability is Deferred.
  [[nodiscard]] WriteBehind* write_behind() const { return behind_.get(); }
  [[nodiscard]] bool failed() const { return failed_.load(std::memory_order_relaxed); }

  [[nodiscard]] Start start() const { return start_; }
  [[nodiscard]] const std::string& discard_reason() const { return discard_reason_; }
  [[nodiscard]] bool repaired_superblock() const { return repaired_superblock_; }
  // A killed process may have left stores in the cache that this run must flush before it
  // relies on them.
  [[nodiscard]] bool inherits_unflushed() const {
    return start_ == Start::Recovered && durability_ == Durability::Flush;
  }

  // Durably marks the pool as using these incompatible features, so that a release that lacks them
  // refuses it. Call it before each write of something new: after the first, it costs one load.
  // False if the medium failed to sync, and then that must not be written.
  [[nodiscard]] bool use_features(Word features) {
    return (features & ~features_.load(std::memory_order_acquire)) == 0 ||
           record_features(features);
  }
  [[nodiscard]] bool has_used(Word feature) const {
    return (features_.load(std::memory_order_relaxed) & feature) != 0;
  }

  // Growing while serving takes these two steps. The first is the slow one, and holds up nobody.
  // It throws OpenError, and then the pool goes on as it was, unless it has failed().
  void make_room_to_grow(std::uint64_t size);
  // No other thread may use the chunks meanwhile. If it throws std::bad_alloc, nothing has changed.
  void grow_while_serving(std::uint64_t size);

  // Fails the pool, and returns true, if the kernel has lost a page that no sync will ask about.
  [[nodiscard]] bool check_for_lost_writes();

  // Records that keys may be about to be lost, so that replicas no longer match this pool.
  void count_loss();
  // A number that count_loss() and a quarantine both change.
  [[nodiscard]] Word losses();

  // Records that the server was alive at `now`, for pool-max-downtime.
  void heartbeat(Millis now);
  [[nodiscard]] bool sync();
  [[nodiscard]] bool close(Millis now);
  // Safe in a signal handler. False if the header is in the range, or the list is full.
  [[nodiscard]] bool quarantine(Offset begin, unsigned shift);

 private:
  void format(const Options& options, std::uint64_t size);
  void start_afresh(const Options& options, const DamagedPool& damage);
  void reopen(const Options& options);
  void redo(const LogRing& log, std::uint64_t end);
  void sync_last_run(const Header& header);
  void discard();
  [[nodiscard]] bool record_features(Word features);
  void add_chunks(Persister& out, std::uint64_t size, std::vector<bool> quarantined);
  void write_heartbeat(Persister& out, Millis now) const;
  void rewrite_every_page();
  [[nodiscard]] std::uint64_t log_bytes_for(std::uint64_t size) const;
  [[nodiscard]] std::uint64_t wanted_log_bytes() const {
    return durability_ == Durability::Msync ? log_bytes_for(size_) : 0;
  }
  [[nodiscard]] std::uint64_t make_room_for_log(const Options& options);
  void begin_run(const Options& options, bool resumes_log);
  void clear_tables(Persister& out, ChunkId from) const;
  void adopt_size(std::uint64_t size);
  void adopt_size(std::uint64_t size, std::vector<bool> quarantined);
  // The header's own changes are durable whatever pool-sync says.
  [[nodiscard]] Durability strongest() const;
  [[nodiscard]] Persister durable() { return {*medium_, strongest(), failed_}; }

  std::unique_ptr<Medium> medium_;
  Paging paging_{*medium_};
  const Clock& clock_;
  const std::optional<std::uint64_t> given_log_bytes_;
  const Word known_features_;
  std::atomic<Word> features_{0};  // those that are durably in the header
  SpinLock features_mutex_;
  std::unique_ptr<DeviceClaim> claim_;
  std::unique_ptr<RedoLog> log_;
  std::unique_ptr<WriteBehind> behind_;
  const char* base_ = nullptr;
  Superblock super_{};
  Geometry geometry_;
  Relaxed<std::uint64_t> size_;
  std::vector<bool> quarantined_;
  Relaxed<std::uint64_t> quarantined_bytes_;
  Durability durability_ = Durability::Ordered;
  SpinLock losses_mutex_;
  bool loss_unseen_ = false;  // guarded by losses_mutex_
  bool durable_heartbeat_ = false;
  std::atomic<bool> failed_{false};
  Start start_ = Start::Fresh;
  std::string discard_reason_;
  bool repaired_superblock_ = false;
};

// From now on a SIGBUS in the watched pool quarantines its chunk before the process ends.
void install_sigbus_handler();
// The pool that a SIGBUS is checked against; null for none.
void watch_for_sigbus(Pool* pool, Pool* instead_of);

}  // namespace dewar::storage
