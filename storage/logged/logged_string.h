// A logged string in DRAM.
#pragma once

#include <algorithm>
#include <cstring>

#include "storage/logged/logged_object.h"
#include "storage/logged/opcodes.h"
#include "storage/types/long_string.h"

namespace dewar::storage {

class LoggedString final : public LongString, public LoggedObject {
 public:
  [[nodiscard]] std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }
  [[nodiscard]] std::size_t size() const override { return bytes_.size(); }
  void read(std::size_t offset, std::span<char> out) const override {
    if (offset < size()) bytes().copy(out.data(), out.size(), offset);
  }

  void write_at(std::size_t offset, std::string_view text) override {
    if (log() != nullptr) encode(*log(), offset, text);
    const std::size_t end = offset + text.size();
    if (end > bytes_.capacity()) bytes_.reserve(std::min(end + end / 4, kMaxStringBytes));
    if (end > bytes_.size()) bytes_.resize(end);
    if (!text.empty()) std::memcpy(bytes_.data() + offset, text.data(), text.size());
  }

  [[nodiscard]] Object& value() override { return *this; }
  void snapshot(ChangeWriter& out) const override { encode(out, 0, bytes()); }
  [[nodiscard]] std::size_t snapshot_bytes() const override { return bytes_.size(); }

 private:
  static void encode(ChangeWriter& out, std::size_t offset, std::string_view text) {
    out.opcode(opcodes::string::kWrite);
    out.number(offset);
    out.text(text);
  }

  dram::Vector<char> bytes_;
};

}  // namespace dewar::storage
