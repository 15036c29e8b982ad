#include "storage/collections/parted_string.h"

namespace dewar::storage {

std::size_t PartedString::size() const {
  const std::size_t blocks = blocks_.size();
  if (blocks == 0) return 0;
  return (blocks - 1) * kStringBlockBytes +
         std::min(blocks_.at(blocks - 1).size(), kStringBlockBytes);
}

void PartedString::read(std::size_t offset, std::span<char> out) const {
  const std::size_t first = offset / kStringBlockBytes;
  if (first >= blocks_.size()) return;
  std::size_t skipped = offset % kStringBlockBytes;
  blocks_.walk(first, blocks_.size() - first, Order::Forward, [&](std::string_view block) {
    out = out.subspan(
        block.copy(out.data(), out.size(), std::min(std::exchange(skipped, 0), block.size())));
    return !out.empty();
  });
}

void PartedString::write_at(std::size_t offset, std::string_view text) {
  const std::size_t end = offset + text.size();
  // The zeros start in the last block, or in a new one.
  std::size_t number = std::min(offset, size()) / kStringBlockBytes;
  for (; number * kStringBlockBytes < end && number <= blocks_.size(); ++number) {
    const std::size_t start = number * kStringBlockBytes;
    const bool exists = number < blocks_.size();
    std::array<char, kStringBlockBytes> block{};
    const std::size_t kept = exists ? blocks_.at(number).copy(block.data(), block.size()) : 0;
    if (offset < start + block.size()) {
      const std::size_t from = std::max(offset, start);
      text.copy(&block[from - start], start + block.size() - from, from - offset);
    }
    const std::string_view bytes(block.data(), std::max(kept, std::min(end - start, block.size())));
    exists ? blocks_.set(number, bytes) : blocks_.push_back(bytes);
  }
}

}  // namespace dewar::storage
