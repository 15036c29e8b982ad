// A long string is a list of blocks, so an edit rewrites only the blocks that it touches.
#pragma once

#include "storage/collections/parted_list.h"
#include "storage/types/long_string.h"

namespace dewar::storage {

class PartedString final : public LongString {
 public:
  explicit PartedString(Collection& entries) : blocks_(entries) {}

  [[nodiscard]] std::size_t size() const override;
  void read(std::size_t offset, std::span<char> out) const override;
  void write_at(std::size_t offset, std::string_view text) override;

 private:
  PartedList blocks_;
};

}  // namespace dewar::storage
