// A string that is edited in place (APPEND, SETRANGE, SETBIT), once it is too long to rewrite.
#pragma once

#include <algorithm>
#include <cstring>

#include "storage/types/object.h"

namespace dewar::storage {

class Blob final : public Object {
 public:
  static constexpr Type kType = Type::String;

  [[nodiscard]] std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

  // Pads with zeros up to `offset`. The end must not pass kMaxStringBytes.
  void write_at(std::size_t offset, std::string_view text) {
    if (log() != nullptr) encode(*log(), offset, text);
    const std::size_t end = offset + text.size();
    if (end > bytes_.capacity()) bytes_.reserve(std::min(end + end / 4, kMaxStringBytes));
    if (end > bytes_.size()) bytes_.resize(end);
    if (!text.empty()) std::memcpy(bytes_.data() + offset, text.data(), text.size());
  }

  [[nodiscard]] Type type() const override { return kType; }
  // An empty string is still a value.
  [[nodiscard]] bool empty() const override { return false; }
  void snapshot(ChangeWriter& out) const override { encode(out, 0, bytes()); }
  [[nodiscard]] std::size_t snapshot_bytes() const override { return bytes_.size(); }

  [[nodiscard]] bool replay(ChangeReader& in) override {
    while (!in.done()) {
      const std::uint8_t opcode = in.opcode();
      const std::uint64_t offset = in.number();
      const std::string_view text = in.text();
      if (!in.ok() || opcode != kWrite) return false;
      if (offset > kMaxStringBytes || text.size() > kMaxStringBytes - offset) return false;
      write_at(offset, text);
    }
    return true;
  }

 private:
  static constexpr std::uint8_t kWrite = 1;

  static void encode(ChangeWriter& out, std::size_t offset, std::string_view text) {
    out.opcode(kWrite);
    out.number(offset);
    out.text(text);
  }

  dram::Vector<char> bytes_;
};

}  // namespace dewar::storage
