// Bytes that wait for a slow receiver. Beyond a megabyte they wait in a file that has no name.
#pragma once

#include <cstdint>
#include <string>

#include "proto/buffer.h"
#include "storage/base/descriptor.h"

namespace dewar::server::replication {

// For one thread at a time. Its calls throw std::system_error if the file fails.
class Spool {
 public:
  [[nodiscard]] std::uint64_t size() const {
    return file_end_ - file_start_ + latest_.size() - latest_start_;
  }
  [[nodiscard]] bool empty() const { return size() == 0; }

  void append(std::string_view bytes);
  // Moves at most that many of the oldest bytes to the end of `out`.
  void take(proto::Buffer& out, std::size_t most);

 private:
  void write_to_file(std::string_view bytes);

  Descriptor file_;
  std::uint64_t file_start_ = 0;
  std::uint64_t file_end_ = 0;
  std::uint64_t file_freed_ = 0;
  std::string latest_;  // what follows the file's bytes
  std::size_t latest_start_ = 0;
};

}  // namespace dewar::server::replication
