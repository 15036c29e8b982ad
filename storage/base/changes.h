// The encoding of changes to a collection: an opcode byte, then its operands. Each type numbers
// its own opcodes from 1. All of this is part of the pool format.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace dewar::storage {

class ChangeWriter {
 public:
  void opcode(std::uint8_t code) { bytes_.push_back(static_cast<char>(code)); }

  // LEB128.
  void number(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<char>(value | 0x80));
    bytes_.push_back(static_cast<char>(value));
  }

  void real(double value) { bytes_.append(reinterpret_cast<const char*>(&value), sizeof value); }

  void text(std::string_view value) {
    number(value.size());
    bytes_.append(value);
  }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

  void clear() {
    if (bytes_.capacity() > kKeptBytes) std::string().swap(bytes_);
    bytes_.clear();
  }

 private:
  static constexpr std::size_t kKeptBytes = std::size_t{64} << 10;
  std::string bytes_;
};

// Reading past the end yields zeros and empty text, and clears ok().
class ChangeReader {
 public:
  explicit ChangeReader(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] bool done() const { return rest_.empty(); }
  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::uint8_t opcode() {
    const std::string_view byte = take(1);
    return byte.empty() ? 0 : static_cast<std::uint8_t>(byte[0]);
  }

  std::uint64_t number() {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const std::uint8_t byte = opcode();
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    fail();
    return 0;
  }

  double real() {
    double value = 0;
    const std::string_view bytes = take(sizeof value);
    if (!bytes.empty()) std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

  std::string_view text() { return take(number()); }

 private:
  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) {
      fail();
      return {};
    }
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  void fail() {
    ok_ = false;
    rest_ = {};
  }

  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace dewar::storage
