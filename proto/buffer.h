// A growable byte buffer with a size limit. Unlike std::string, it never fills new room with zeros.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <string_view>

namespace dewar::proto {

class BufferFull : public std::exception {
 public:
  [[nodiscard]] const char* what() const noexcept override { return "buffer limit reached"; }
};

class Buffer {
 public:
  static constexpr std::size_t kNoLimit = SIZE_MAX;

  Buffer() = default;
  ~Buffer();
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }

  [[nodiscard]] char* data() { return data_; }
  [[nodiscard]] std::string_view view() const { return {data_, size_}; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

  // Growing past the limit throws BufferFull. Room that is already allocated stays usable.
  void set_limit(std::size_t bytes) { limit_ = bytes; }

  // Returns room for `count` more bytes. The caller fills it, and then calls advance() to add them
  // to the contents.
  [[nodiscard]] char* room(std::size_t count) {
    if (count > capacity_ - size_) grow(count);
    return data_ + size_;
  }
  void advance(std::size_t count) { size_ += count; }

  void append(std::string_view bytes) {
    if (bytes.empty()) return;
    std::memcpy(room(bytes.size()), bytes.data(), bytes.size());
    size_ += bytes.size();
  }
  void insert(std::size_t at, std::string_view bytes);
  void drop_front(std::size_t count);
  void truncate(std::size_t size) { size_ = size; }
  void clear() { size_ = 0; }
  // Empties the buffer and frees its memory.
  void release();
  // Empties the buffer, and frees that much of its memory, which must not be all. False if it
  // cannot.
  [[nodiscard]] bool shed(std::size_t count);
  // Exchanges contents; each keeps its limit.
  void swap(Buffer& other) noexcept;

 private:
  void grow(std::size_t count);

  char* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
  std::size_t limit_ = kNoLimit;
};

}  // namespace dewar::proto
