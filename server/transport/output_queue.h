#pragma once

#include <list>
#include <span>
#include <string>

#include "server/transport/byte_queue.h"
#include "storage/loan.h"

namespace dewar::server {

// What a socket has yet to take: bytes in memory, and among them large values that are still in the
// pool. Those count in its size and its capacity as if they had been copied.
class OutputQueue {
 public:
  [[nodiscard]] bool empty() const { return earlier_size_ == 0 && latest_.empty(); }
  [[nodiscard]] std::size_t size() const { return earlier_size_ + latest_.size(); }
  [[nodiscard]] std::size_t capacity() const { return earlier_size_ + latest_.capacity(); }
  // Its first bytes, up to `most`, in as many of `pieces` as they need.
  [[nodiscard]] std::span<std::string_view> front(std::span<std::string_view> pieces,
                                                  std::size_t most) const;
  [[nodiscard]] std::string copy() const;

  void append(std::string_view bytes) { latest_.append(bytes); }
  void take(proto::Buffer& from, std::size_t skip = 0) { latest_.take(from, skip); }
  // Adds the bytes and then the loan, or throws and adds neither.
  void append(std::string_view bytes, storage::Loan loan);

  void consume(std::size_t count) noexcept;
  void clear() noexcept;

 private:
  struct Stretch {
    ByteQueue bytes;
    storage::Loan loan;
  };

  // Stops when `visit` returns false.
  template <class Visit>
  void for_each_piece(Visit visit) const;

  std::list<Stretch> earlier_;
  std::size_t earlier_size_ = 0;
  ByteQueue latest_;
};

}  // namespace dewar::server
