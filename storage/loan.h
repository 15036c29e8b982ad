// Part of a large string, to be read where it lies in the pool, with nothing locked. Its bytes stay
// as they are whatever becomes of the key, and their room is not reused until they are dropped.
//
// Any one thread may use it, and it must end before the store does.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace dewar::storage {

class Allocator;

class Loan {
 public:
  Loan(Loan&& other) noexcept = default;
  Loan& operator=(Loan&& other) = delete;
  ~Loan();

  [[nodiscard]] bool empty() const { return runs_.empty(); }
  [[nodiscard]] std::size_t size() const { return size_; }
  // Its bytes lie in this many pieces.
  [[nodiscard]] std::size_t pieces() const { return runs_.size(); }
  [[nodiscard]] std::string_view piece(std::size_t i) const { return runs_.rbegin()[i].bytes; }
  // There must be that many.
  void drop_front(std::size_t count) noexcept;

 private:
  friend class Session;
  struct Run {
    std::uint64_t slot;
    std::string_view bytes;
  };

  explicit Loan(Allocator& allocator) : allocator_(allocator) {}

  Allocator& allocator_;
  std::vector<Run> runs_;  // the last one first
  std::size_t size_ = 0;
};

}  // namespace dewar::storage
