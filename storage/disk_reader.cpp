// What matters is that a read leaves its pages in the page cache. The bytes that it returns are
// thrown away.
#include "storage/disk_reader.h"

#include <liburing.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <numeric>
#include <system_error>
#include <thread>

#include "storage/base/descriptor.h"
#include "storage/engine/engine.h"
#include "storage/store.h"

namespace dewar::storage {

class DiskReader::Backend {
 public:
  // `result` is the bytes read, or minus an error number.
  using Ended = Visitor<void(unsigned number, std::int64_t result)>;

  virtual ~Backend() = default;
  [[nodiscard]] virtual std::string_view method() const = 0;
  [[nodiscard]] virtual int descriptor() const = 0;
  virtual void start(unsigned number, PageRange bytes) noexcept = 0;
  virtual void submit() noexcept = 0;
  virtual void collect(Ended ended) noexcept = 0;
};

namespace {

constexpr unsigned kMostReads = 256;
// Bounds how long one client's small read waits behind another's large ones.
constexpr std::uint64_t kMostBytesInFlight = std::uint64_t{4} << 20;
constexpr unsigned kThreads = 16;

using Scratch = std::array<char, PageRange::kMostBytes>;

// The fewest bytes that touch every page of the range.
PageRange touching(PageRange range) {
  if (range.bytes == kPageBytes) return {range.at, 1};
  return {range.at + kPageBytes - 1, range.bytes - 2 * (kPageBytes - 1)};
}

class Ring final : public DiskReader::Backend {
 public:
  explicit Ring(int file) : file_(file), opened_(io_uring_queue_init(kMostReads, &ring_, 0) == 0) {}
  Ring(const Ring&) = delete;
  // The kernel may write to the scratch buffer until the last read has ended.
  ~Ring() override {
    if (!opened_) return;
    while (running_ != 0 && (io_uring_submit_and_wait(&ring_, 1) >= 0 || errno == EINTR))
      collect([](unsigned /*number*/, std::int64_t /*result*/) {});
    io_uring_queue_exit(&ring_);
  }

  // Before Linux 5.7, plain reads are either missing or left to the kernel's own threads.
  [[nodiscard]] bool works() const {
    return opened_ && (ring_.features & IORING_FEAT_FAST_POLL) != 0;
  }
  [[nodiscard]] std::string_view method() const override { return "io_uring"; }
  [[nodiscard]] int descriptor() const override { return ring_.ring_fd; }

  void start(unsigned number, PageRange bytes) noexcept override {
    io_uring_sqe* const entry = io_uring_get_sqe(&ring_);
    io_uring_prep_read(entry, file_, scratch_.data(), bytes.bytes, bytes.at);
    io_uring_sqe_set_data64(entry, number);
    ++running_;
  }
  void submit() noexcept override {
    if (io_uring_sq_ready(&ring_) != 0) io_uring_submit(&ring_);
  }
  void collect(Ended ended) noexcept override {
    for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(&ring_, &entry) == 0; --running_) {
      ended(static_cast<unsigned>(entry->user_data), entry->res);
      io_uring_cqe_seen(&ring_, entry);
    }
  }

 private:
  const int file_;
  io_uring ring_{};
  const bool opened_;
  unsigned running_ = 0;
  Scratch scratch_{};
};

class Threads final : public DiskReader::Backend {
 public:
  explicit Threads(const Medium& medium)
      : medium_(medium), wakeup_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!wakeup_) throw std::system_error(errno, std::generic_category(), "eventfd");
    waiting_.reserve(kMostReads);
    ended_.reserve(kMostReads);
    for (unsigned i = 0; i < kThreads; ++i) {
      threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
      pthread_setname_np(threads_.back().native_handle(), "disk-reader");
    }
  }

  [[nodiscard]] std::string_view method() const override { return "threads"; }
  [[nodiscard]] int descriptor() const override { return wakeup_.get(); }

  void start(unsigned number, PageRange bytes) noexcept override {
    const std::lock_guard guard(mutex_);
    waiting_.emplace_back(number, bytes);
    has_work_.notify_one();
  }
  void submit() noexcept override {}
  void collect(Ended ended) noexcept override {
    const std::lock_guard guard(mutex_);
    if (ended_.empty()) return;
    eventfd_t count = 0;
    eventfd_read(wakeup_.get(), &count);
    for (const auto& [number, result] : ended_) ended(number, result);
    ended_.clear();
  }

 private:
  void work(const std::stop_token& stop) {
    Scratch scratch;
    std::unique_lock lock(mutex_);
    while (has_work_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
      const auto [number, bytes] = waiting_.front();
      waiting_.erase(waiting_.begin());
      lock.unlock();
      const ssize_t got =
          pread(medium_.descriptor(), scratch.data(), bytes.bytes, static_cast<off_t>(bytes.at));
      const std::int64_t result = got < 0 ? -errno : got;
      lock.lock();
      if (ended_.empty()) eventfd_write(wakeup_.get(), 1);
      ended_.emplace_back(number, result);
    }
  }

  const Medium& medium_;
  const Descriptor wakeup_;
  std::mutex mutex_;  // guards the two lists
  std::condition_variable_any has_work_;
  std::vector<std::pair<unsigned, PageRange>> waiting_;
  std::vector<std::pair<unsigned, std::int64_t>> ended_;
  std::vector<std::jthread> threads_;
};

std::unique_ptr<DiskReader::Backend> make_backend(const Medium& medium) {
  if (auto ring = std::make_unique<Ring>(medium.descriptor()); ring->works()) return ring;
  return std::make_unique<Threads>(medium);
}

}  // namespace

DiskReader::DiskReader(Store& store)
    : engine_(*store.engine_),
      backend_(make_backend(engine_.pool().medium())),
      in_flight_(kMostReads),
      unused_(kMostReads) {
  std::iota(unused_.begin(), unused_.end(), 0);
}

DiskReader::~DiskReader() = default;

std::string_view DiskReader::method() const { return backend_->method(); }
int DiskReader::descriptor() const { return backend_->descriptor(); }

void DiskReader::submit() noexcept {
  while (!queued_.empty() && !unused_.empty() && bytes_in_flight_ < kMostBytesInFlight) {
    const unsigned number = unused_.back();
    unused_.pop_back();
    const Read& read = in_flight_[number] = queued_.front();
    queued_.pop_front();
    bytes_in_flight_ += read.range.bytes;
    backend_->start(number, touching(read.range));
  }
  backend_->submit();
}

void DiskReader::collect(Visitor<void(std::int64_t ticket)> ended) noexcept {
  std::uint64_t reads = 0;
  const std::uint64_t bytes_before = bytes_in_flight_;
  backend_->collect([&](unsigned number, std::int64_t result) {
    const Read& read = in_flight_[number];
    // After a short read, the caller finds the rest missing and asks for it again.
    if (result == -EIO || result == -EBADMSG || result == -ENODATA)
      engine_.report_read_error(read.range);
    ++reads;
    bytes_in_flight_ -= read.range.bytes;
    unused_.push_back(number);
    ended(read.ticket);
  });
  if (reads != 0) engine_.count_disk_reads(reads, bytes_before - bytes_in_flight_);
}

}  // namespace dewar::storage
