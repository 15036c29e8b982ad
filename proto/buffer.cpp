#include "proto/buffer.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

namespace dewar::proto {

Buffer::~Buffer() { std::free(data_); }

void Buffer::insert(std::size_t at, std::string_view bytes) {
  if (bytes.empty()) return;
  char* const gap = room(bytes.size()) - (size_ - at);
  std::memmove(gap + bytes.size(), gap, size_ - at);
  std::memcpy(gap, bytes.data(), bytes.size());
  size_ += bytes.size();
}

void Buffer::drop_front(std::size_t count) {
  if (count == 0) return;
  size_ -= count;
  std::memmove(data_, data_ + count, size_);
}

void Buffer::release() {
  std::free(std::exchange(data_, nullptr));
  size_ = capacity_ = 0;
}

bool Buffer::shed(std::size_t count) {
  size_ = 0;
  void* const shrunk = std::realloc(data_, capacity_ - count);
  if (shrunk == nullptr) return false;
  data_ = static_cast<char*>(shrunk);
  capacity_ -= count;
  return true;
}

void Buffer::swap(Buffer& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(capacity_, other.capacity_);
}

void Buffer::grow(std::size_t count) {
  constexpr std::size_t kSmallest = 64;
  if (count > limit_ || size_ > limit_ - count) throw BufferFull();
  const std::size_t capacity =
      std::min(limit_, std::max({size_ + count, capacity_ + capacity_ / 2, kSmallest}));
  void* const grown = std::realloc(data_, capacity);
  if (grown == nullptr) throw std::bad_alloc();
  data_ = static_cast<char*>(grown);
  capacity_ = capacity;
}

}  // namespace dewar::proto
