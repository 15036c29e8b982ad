// Reads pages of a pool on a disk into memory, without making its own thread wait.
//
// It uses io_uring. Where that is denied, as it is by Docker's default profile, it has threads.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "storage/base/basics.h"
#include "storage/base/visitor.h"

namespace dewar::storage {

class Engine;
class Store;

// Used by one thread at a time.
class DiskReader {
 public:
  struct Read {
    PageRange range;
    std::int64_t ticket = 0;
  };
  class Backend;

  // Throws std::system_error.
  explicit DiskReader(Store& store);
  ~DiskReader();
  DiskReader(const DiskReader&) = delete;
  DiskReader& operator=(const DiskReader&) = delete;

  // "io_uring" or "threads".
  [[nodiscard]] std::string_view method() const;
  // It is readable while collect() has something to do.
  [[nodiscard]] int descriptor() const;

  // The read begins at the next submit(). Throws std::bad_alloc.
  void read(const Read& read) { queued_.push_back(read); }
  void submit() noexcept;
  // Gives the ticket of each read that has ended, also if it has failed.
  void collect(Visitor<void(std::int64_t ticket)> ended) noexcept;

 private:
  Engine& engine_;
  std::unique_ptr<Backend> backend_;
  std::deque<Read> queued_;
  std::vector<Read> in_flight_;  // by the number that the backend knows it by
  std::vector<unsigned> unused_;
  std::uint64_t bytes_in_flight_ = 0;
};

}  // namespace dewar::storage
