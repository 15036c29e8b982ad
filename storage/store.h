// An open pool and the databases in it. Threads work on it through a Session each.
#pragma once

#include <chrono>
#include <memory>

#include "storage/base/options.h"
#include "storage/base/reports.h"

namespace dewar::storage {

class Converter;
class Engine;
class Medium;

class Store {
 public:
  // Opens, creates, grows or recovers the pool. Throws OpenError.
  explicit Store(const Options& options);
  // The same on a medium of the caller's.
  Store(const Options& options, std::unique_ptr<Medium> medium);
  // Without close(), the pool is left as kill -9 would leave it. Every Session must be gone.
  ~Store();
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  // Syncs the pool and marks it clean. No Session may be used afterwards. False if the sync failed.
  [[nodiscard]] bool close();

  // Writes the whole pool to its medium. It may take seconds, and holds up no other thread.
  [[nodiscard]] bool sync();

  // Makes the pool this large, if it is smaller. The room is used from the next set_limits(). It
  // may take seconds, but holds up other threads only at the end, so call it outside a batch. A
  // crash leaves the old size or the new. It throws OpenError or std::bad_alloc, and then the store
  // goes on as it was, unless it has failed().
  void grow(std::uint64_t size);

  // From now on a SIGBUS in the pool quarantines its chunk before the process ends. Call it
  // before opening, so that it covers recovery.
  static void quarantine_on_sigbus();

  // These are safe from any thread, inside a transaction or not.
  void set_limits(const Limits& limits);
  // Until that time, only a write expires or evicts a key. Expired keys are hidden all the same.
  void pause_removals(Millis until);
  [[nodiscard]] const StartReport& report() const;
  [[nodiscard]] Stats stats() const;
  // False while the file is deleted, replaced or renamed, so that the next start would not find it.
  [[nodiscard]] bool is_at_its_path() const;
  // More than maxmemory is in use and eviction cannot help: a write that adds data will fail.
  [[nodiscard]] bool over_limit() const;
  // Replies must wait for Session::end_batch(), and batches should be as large as possible.
  [[nodiscard]] bool commits_in_groups() const;
  // A sync has failed, and nothing more may be acknowledged.
  [[nodiscard]] bool failed() const;

  // With `pool-sync everysec` on a disk, each of the next two needs a thread of its own, which
  // rests for as long as it says between calls.
  [[nodiscard]] bool syncs_in_background() const;
  std::chrono::milliseconds sync_log();
  std::chrono::milliseconds checkpoint();
  // Writes should wait, so that a power cut loses no more than two seconds of them.
  [[nodiscard]] bool disk_is_behind() const;

 private:
  friend class Backlog;
  friend class DiskReader;
  friend class Session;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<Converter> converter_;
  StartReport report_;
};

}  // namespace dewar::storage
