// A short array of key-value pairs in one allocation: the form of every small collection, and a
// leaf of a list.
//
//   | free | key value key value ... | free | ... ref 1, ref 0 |
//
// The bytes are contiguous and in array order, so a value ends where the next key begins. The
// free space in front of them lets a queue work at that end without moving them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "storage/base/search.h"
#include "storage/base/visitor.h"

namespace dewar::storage {

// Views last until the next change, and must not be passed to one.
class Packed {
 public:
  static constexpr std::size_t kMaxKey = 255;
  static constexpr std::size_t kMaxBytes = 65535;  // of all keys and values together

  Packed() = default;
  ~Packed();
  Packed(const Packed&) = delete;
  Packed& operator=(const Packed&) = delete;

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t bytes() const { return used_ - offset(0); }

  [[nodiscard]] Pair operator[](std::size_t index) const {
    const Ref& at = ref(index);
    const char* key = block_ + at.offset;
    return {{key, at.key_size}, {key + at.key_size, offset(index + 1) - at.offset - at.key_size}};
  }

  // A tag is any byte that the caller derives from the key. It spares find() most comparisons.
  [[nodiscard]] std::optional<std::size_t> find(std::string_view key, std::uint8_t tag) const;

  // The caller keeps within kMaxKey and kMaxBytes.
  void insert(std::size_t index, Pair pair, std::uint8_t tag = 0);
  void set_value(std::size_t index, std::string_view value);
  void erase(std::size_t first, std::size_t count);
  // Moves the pairs from `first` on to the end of `to`.
  void move_tail(std::size_t first, Packed& to);
  void clear();

 private:
  struct Ref {
    std::uint16_t offset;
    std::uint8_t key_size;
    std::uint8_t tag;
  };

  [[nodiscard]] Ref* refs_end() const { return reinterpret_cast<Ref*>(block_ + capacity_); }
  [[nodiscard]] Ref& ref(std::size_t index) const { return *(refs_end() - 1 - index); }
  [[nodiscard]] std::size_t offset(std::size_t index) const {
    return index < size_ ? ref(index).offset : used_;
  }
  [[nodiscard]] std::size_t occupied() const { return bytes() + size_ * sizeof(Ref); }
  // Behind the bytes, where a Ref goes too.
  [[nodiscard]] std::size_t room() const { return capacity_ - used_ - size_ * sizeof(Ref); }

  void make_room(std::size_t bytes, std::size_t refs);
  std::size_t open_front(std::size_t bytes);
  void trim() noexcept;
  void reallocate(std::size_t capacity);
  void shift(std::size_t index, std::ptrdiff_t distance);
  void renumber(std::size_t index, std::ptrdiff_t distance);

  char* block_ = nullptr;
  std::uint32_t capacity_ = 0;
  std::uint16_t size_ = 0;
  std::uint16_t used_ = 0;  // where the bytes end
};

}  // namespace dewar::storage
