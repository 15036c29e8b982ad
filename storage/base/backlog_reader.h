// One replica's place in the backlog. An offset is the number of bytes that came before.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>

namespace dewar::storage {

// Writers call it with the backlog locked, so it must be quick, and must not call into storage.
class BacklogReader {
 public:
  virtual ~BacklogReader() = default;

  // The bytes at `next` are about to be overwritten, and the reader must keep them if it wants
  // them. The caller holds `mutex`, and then moves `next` past them.
  virtual void keep(std::string_view bytes) noexcept = 0;
  // There is more to read, after Backlog::sleep().
  virtual void wake() noexcept = 0;

  // The reader holds it from Backlog::peek() until it has moved `next`.
  std::mutex mutex;
  std::atomic<std::uint64_t> next{0};

 private:
  friend class BacklogRing;
  bool asleep_ = false;  // guarded by the backlog's lock
};

}  // namespace dewar::storage
