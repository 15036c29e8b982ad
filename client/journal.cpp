// A record is acknowledged once it is in Dewar or synced in the file, and leaves Dewar only after
// it is synced in the file. A background thread, the drainer, writes records to the file from a
// copy in memory, so it works even while the server is down. journal_recovery.h describes how
// records are stored in Dewar.
#include "dewar/journal.h"

#include <fcntl.h>
#include <sys/file.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "client/file.h"
#include "client/info.h"
#include "client/journal_recovery.h"

namespace dewar::client {
namespace {

constexpr std::size_t kMaxBatchBytes = std::size_t{64} << 20;
constexpr std::size_t kBacklogBatches = 4;  // with this many waiting, append() waits for the file
constexpr std::size_t kFieldsPerDelete = 1024;
constexpr std::chrono::seconds kServerRetryInterval{1};

const JournalOptions& checked(const JournalOptions& options) {
  if (options.batch_bytes == 0 || options.batch_bytes > kMaxBatchBytes) {
    throw std::invalid_argument("batch_bytes must be from 1 byte to 64 MiB");
  }
  if (options.batch_interval.count() <= 0 || options.batch_interval > std::chrono::hours(24)) {
    throw std::invalid_argument("batch_interval must be from 1 ms to 24 hours");
  }
  return options;
}

Options with_spin(Options server, std::chrono::microseconds spin) {
  server.spin = spin;
  return server;
}

// Returns what the server's pool survives. Throws if the server may evict keys that have no
// deadline, as the journal's hash has none.
Survives check_server(Connection& server) {
  const Info info(server.call({"INFO"}).string());
  const std::string policy = info.text("maxmemory_policy");
  if (policy != "noeviction" && !policy.starts_with("volatile-")) {
    throw Error("the server may evict journal records: its maxmemory-policy is " +
                (policy.empty() ? "unknown" : policy) + ", and must be noeviction or volatile-*");
  }
  if (info.number("pool_survives_power_loss") != 0) return Survives::PowerLoss;
  return info.number("pool_survives_kill") != 0 ? Survives::Kill : Survives::Nothing;
}

// This retries for a second, because the kernel may release the lock of a killed writer a moment
// after the kill.
void lock_journal(const File& file) {
  for (int tries = 0; !file.lock(LOCK_EX | LOCK_NB); ++tries) {
    if (tries == 100) throw Error(file.path() + " is in use by another journal");
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

class Journal::State {
 public:
  State(const Options& server, const std::string& path, const JournalOptions& options)
      : options_(checked(options)),
        append_server_(with_spin(server, options.spin)),
        survives_(check_server(append_server_)),
        drain_server_(server),
        file_(path, O_RDWR | O_CREAT) {
    lock_journal(file_);
    const std::string absolute = canonical_path(path);
    sync_parent(absolute);
    key_ = "dewar:journal:" + (options_.name.empty() ? absolute : options_.name);
    stats_.recovered = recover_journal(append_server_, key_, file_);
    next_offset_ = file_size_ = file_.size();
    register_run();
    drainer_ = std::thread([this] { drain_until_closed(); });
  }

  ~State() {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    wake_drainer_.notify_one();
    drainer_.join();
  }

  void append(std::string_view record) {
    if (record.size() > kMaxRecordBytes) {
      throw std::invalid_argument("a record is limited to " + std::to_string(kMaxRecordBytes) +
                                  " bytes");
    }
    if (record.find('\n') != std::string_view::npos) {
      throw std::invalid_argument("a record cannot hold a newline");
    }
    const std::lock_guard appending(append_mutex_);
    throw_if_failed();
    const bool attempted = std::chrono::steady_clock::now() >= retry_server_at_;
    const bool stored = attempted && store(record);

    // The record is queued for the file even if store() failed. The HSET may have run all the same,
    // so its offset must not be given to another record.
    std::unique_lock lock(mutex_);
    waiting_.append(record).push_back('\n');
    if (attempted) waiting_offsets_.push_back(next_offset_);
    next_offset_ += record.size() + 1;
    ++stats_.appended;
    stats_.direct += stored ? 0 : 1;
    const std::size_t backlog = waiting_.size();
    lock.unlock();

    if (!stored || backlog >= kBacklogBatches * options_.batch_bytes) flush();
    if (backlog >= options_.batch_bytes) wake_drainer_.notify_one();
  }

  void flush() {
    write_waiting();
    throw_if_failed();
  }

  [[nodiscard]] Survives survives() const { return survives_; }

  [[nodiscard]] Stats stats() {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

 private:
  [[nodiscard]] std::string field_of(std::uint64_t offset) const {
    return run_ + ":" + std::to_string(offset);
  }

  void throw_if_failed() {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
  }

  void register_run() { append_server_.call({"HSET", key_, run_, ""}); }

  // Returns true if the record is in Dewar and a recovery would find it, with no gap before it.
  bool store(std::string_view record) {
    try {
      append_server_.call({"HSET", key_, field_of(next_offset_), record});
      const std::uint64_t reconnects = append_server_.reconnects();
      if (!recheck_server_.exchange(false) && reconnects == reconnects_at_last_check_) return true;
      survives_ = check_server(append_server_);
      if (append_server_.call({"HEXISTS", key_, run_}).integer() == 0) {
        // The run's field is gone, so the server has lost the earlier records too.
        flush();
        register_run();
        return false;
      }
      reconnects_at_last_check_ = reconnects;
      return append_server_.reconnects() == reconnects;
    } catch (const Error&) {
      recheck_server_ = true;
      retry_server_at_ = std::chrono::steady_clock::now() + kServerRetryInterval;
      return false;
    }
  }

  // A failure is final: after a failed sync, the kernel may have dropped the pages and the next
  // sync may succeed. The records stay in Dewar for the next Journal.
  void write_waiting() {
    const std::lock_guard writing(file_mutex_);
    std::unique_lock lock(mutex_);
    if (failure_ || waiting_.empty()) return;
    const std::string batch = std::exchange(waiting_, {});
    const std::vector<std::uint64_t> offsets = std::exchange(waiting_offsets_, {});
    lock.unlock();
    try {
      if (file_.size() != file_size_) {
        throw Error(file_.path() + " was changed by another program while its journal was open");
      }
      file_.write(file_size_, batch);
      file_.sync();
    } catch (const std::exception&) {
      lock.lock();
      failure_ = std::current_exception();
      return;
    }
    file_size_ += batch.size();
    lock.lock();
    ++stats_.batches;
    synced_offsets_.insert(synced_offsets_.end(), offsets.begin(), offsets.end());
  }

  // Removes synced records from Dewar. What it cannot remove now, it tries again next time.
  void delete_synced(bool end_run) {
    std::unique_lock lock(mutex_);
    const std::vector<std::uint64_t> offsets = std::exchange(synced_offsets_, {});
    std::vector<Command> commands;
    if (end_run && !failure_) commands.emplace_back("HDEL", key_, run_);
    lock.unlock();
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      if (i % kFieldsPerDelete == 0) commands.emplace_back("HDEL", key_);
      commands.back().add(field_of(offsets[i]));
    }
    if (commands.empty()) return;
    try {
      for (const Reply& reply : drain_server_.pipeline(commands)) {
        if (reply.is_error()) throw ServerError(reply.error());
      }
    } catch (const Error&) {
      lock.lock();
      synced_offsets_.insert(synced_offsets_.end(), offsets.begin(), offsets.end());
    }
    // The server is checked again after each batch, to notice a FLUSHALL or a new eviction policy.
    recheck_server_ = true;
  }

  void drain_until_closed() {
    for (bool closing = false; !closing;) {
      {
        std::unique_lock lock(mutex_);
        wake_drainer_.wait_for(lock, options_.batch_interval, [this] {
          return closing_ || (!failure_ && (waiting_.size() >= options_.batch_bytes ||
                                            synced_offsets_.size() >= delete_threshold_));
        });
        closing = closing_;
      }
      write_waiting();
      delete_synced(closing);
      const std::lock_guard lock(mutex_);
      delete_threshold_ = synced_offsets_.size() + kFieldsPerDelete;
    }
  }

  const JournalOptions options_;
  const std::string run_ = random_id();
  std::string key_;

  // The mutexes are locked in the order in which they are declared.
  std::mutex append_mutex_;  // guards the next four
  Connection append_server_;
  std::uint64_t next_offset_ = 0;
  std::uint64_t reconnects_at_last_check_ = 0;
  std::chrono::steady_clock::time_point retry_server_at_;

  std::atomic<Survives> survives_;
  std::atomic<bool> recheck_server_ = false;

  // Only the drainer uses these two.
  Connection drain_server_;
  std::size_t delete_threshold_ = kFieldsPerDelete;  // this many synced offsets end its wait early

  std::mutex file_mutex_;  // guards the next two
  File file_;
  std::uint64_t file_size_ = 0;

  std::mutex mutex_;  // guards the rest
  std::string waiting_;
  std::vector<std::uint64_t> waiting_offsets_;  // of the waiting records that Dewar may have
  std::vector<std::uint64_t> synced_offsets_;   // of those in the file that Dewar may still have
  std::exception_ptr failure_;
  Stats stats_;
  bool closing_ = false;
  std::condition_variable wake_drainer_;
  std::thread drainer_;
};

Journal::Journal(const Options& server, const std::string& path, const JournalOptions& options)
    : state_(std::make_unique<State>(server, path, options)) {}
Journal::~Journal() = default;

void Journal::append(std::string_view record) { state_->append(record); }
void Journal::flush() { state_->flush(); }
Survives Journal::survives() const { return state_->survives(); }
Journal::Stats Journal::stats() const { return state_->stats(); }

}  // namespace dewar::client
