#pragma once

#include <string_view>

#include "proto/buffer.h"

namespace dewar::server {

// Bytes that are added at the back and taken from the front. An empty queue holds no memory.
class ByteQueue {
 public:
  ByteQueue() = default;
  ByteQueue(ByteQueue&&) = default;
  ByteQueue& operator=(ByteQueue&&) = default;
  ~ByteQueue();

  [[nodiscard]] std::string_view view() const { return bytes_.view().substr(head_); }
  [[nodiscard]] std::size_t size() const { return bytes_.size() - head_; }
  [[nodiscard]] std::size_t capacity() const { return bytes_.capacity(); }
  [[nodiscard]] bool empty() const { return bytes_.empty(); }

  void append(std::string_view bytes) { bytes_.append(bytes); }
  // Room for `count` more bytes, which advance() then adds to the queue.
  [[nodiscard]] char* room(std::size_t count) { return bytes_.room(count); }
  void advance(std::size_t count) { bytes_.advance(count); }
  // Adds all but the first `skip` bytes of `from`, and empties `from`. A large, mostly full buffer
  // is swapped in, and not copied.
  void take(proto::Buffer& from, std::size_t skip = 0);

  // Empties the queue, and exchanges its memory for that of an empty buffer.
  void exchange_memory(proto::Buffer& other) noexcept {
    bytes_.clear();
    head_ = 0;
    bytes_.swap(other);
  }

  void consume(std::size_t count) noexcept;
  void clear() noexcept { consume(size()); }

 private:
  proto::Buffer bytes_;
  std::size_t head_ = 0;
};

}  // namespace dewar::server
