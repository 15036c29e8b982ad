#include "storage/logged/packed.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "storage/base/dram.h"

namespace dewar::storage {

Packed::~Packed() { dram::release(block_); }

std::optional<std::size_t> Packed::find(std::string_view key, std::uint8_t tag) const {
  for (std::size_t index = 0; index < size_; ++index) {
    const Ref& at = ref(index);
    if (at.tag == tag && std::string_view(block_ + at.offset, at.key_size) == key) return index;
  }
  return std::nullopt;
}

void Packed::insert(std::size_t index, Pair pair, std::uint8_t tag) {
  const std::size_t bytes = pair.key.size() + pair.value.size();
  std::size_t start = 0;
  if (index == 0 && size_ != 0) {
    start = open_front(bytes);
  } else {
    make_room(bytes, 1);
    start = offset(index);
    shift(index, static_cast<std::ptrdiff_t>(bytes));
  }
  std::copy(pair.key.begin(), pair.key.end(), block_ + start);
  std::copy(pair.value.begin(), pair.value.end(), block_ + start + pair.key.size());

  Ref* last = refs_end() - size_;
  std::memmove(last - 1, last, (size_ - index) * sizeof(Ref));
  ref(index) = {static_cast<std::uint16_t>(start), static_cast<std::uint8_t>(pair.key.size()), tag};
  ++size_;
}

void Packed::set_value(std::size_t index, std::string_view value) {
  const std::ptrdiff_t growth = std::ssize(value) - std::ssize((*this)[index].value);
  if (growth > 0) make_room(growth, 0);
  if (growth != 0) shift(index + 1, growth);
  std::copy(value.begin(), value.end(), block_ + ref(index).offset + ref(index).key_size);
  if (growth < 0) trim();
}

void Packed::erase(std::size_t first, std::size_t count) {
  if (count == size_) return clear();
  const std::size_t end = first + count;
  if (first != 0) shift(end, -static_cast<std::ptrdiff_t>(offset(end) - offset(first)));
  Ref* last = refs_end() - size_;
  std::memmove(last + count, last, (size_ - end) * sizeof(Ref));
  size_ -= count;
  trim();
}

void Packed::move_tail(std::size_t first, Packed& to) {
  to.make_room(used_ - offset(first), size_ - first);
  for (std::size_t index = first; index < size_; ++index) {
    to.insert(to.size(), (*this)[index], ref(index).tag);
  }
  used_ = offset(first);
  size_ = first;
  // What stays behind in a split seldom grows again.
  size_ == 0 ? clear() : reallocate(occupied());
}

void Packed::clear() {
  dram::release(block_);
  block_ = nullptr;
  capacity_ = size_ = used_ = 0;
}

// Behind the bytes.
void Packed::make_room(std::size_t bytes, std::size_t refs) {
  const std::size_t extra = bytes + refs * sizeof(Ref);
  if (extra <= room() && used_ + bytes <= kMaxBytes) return;
  const std::size_t needed = occupied() + extra;
  if (needed > capacity_) {
    reallocate(std::max<std::size_t>(needed, capacity_ + capacity_ / 2));
  } else {
    shift(0, -static_cast<std::ptrdiff_t>(offset(0)));
  }
}

// Makes room for a new first pair, and says where. If the bytes must move, half of the spare room
// goes in front of them too.
std::size_t Packed::open_front(std::size_t bytes) {
  if (offset(0) < bytes || room() < sizeof(Ref)) {
    make_room(bytes, 1);
    const std::size_t spare = std::min(room() - sizeof(Ref), kMaxBytes - used_) - bytes;
    shift(0, static_cast<std::ptrdiff_t>(bytes + spare / 2));
  }
  return offset(0) - bytes;
}

void Packed::trim() noexcept {
  if (occupied() >= capacity_ / 4) return;
  try {
    reallocate(occupied() * 2);
  } catch (const std::bad_alloc&) {
    // The larger block still serves, and removals must not fail.
  }
}

void Packed::reallocate(std::size_t capacity) {
  capacity = (capacity + 15) & ~std::size_t{15};
  auto* block = static_cast<char*>(dram::allocate(capacity));
  if (block_ != nullptr) {
    const std::size_t ref_bytes = size_ * sizeof(Ref);
    const std::size_t start = offset(0);
    std::memcpy(block, block_ + start, used_ - start);
    renumber(0, -static_cast<std::ptrdiff_t>(start));
    std::memcpy(block + capacity - ref_bytes, block_ + capacity_ - ref_bytes, ref_bytes);
    dram::release(block_);
  }
  block_ = block;
  capacity_ = capacity;
}

// Moves the bytes of the pairs from `index` on.
void Packed::shift(std::size_t index, std::ptrdiff_t distance) {
  const std::size_t start = offset(index);
  std::memmove(block_ + start + distance, block_ + start, used_ - start);
  renumber(index, distance);
}

void Packed::renumber(std::size_t index, std::ptrdiff_t distance) {
  for (Ref *at = refs_end() - size_, *end = refs_end() - index; at < end; ++at) {
    at->offset += distance;
  }
  used_ += distance;
}

}  // namespace dewar::storage
