// RESTORE's decoder on any bytes. The checksum is made right first, or nothing would get past it.
// What decodes must keep to its budget, and must come back the same from DUMP's encoder.
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <tuple>
#include <vector>

#include "server/rdb/format.h"
#include "server/rdb/payload.h"

namespace {

namespace payload = dewar::server::rdb;
using rdb::Kind;

constexpr std::uint64_t kBudget = 1 << 16;

void require(bool holds) {
  if (!holds) std::abort();
}

struct Recorder final : rdb::Sink {
  void begin(Kind announced) override { kind = announced; }
  bool add(const Entry& entry) override {
    spent += entry.text.size() + entry.value.size() + rdb::kEntryCost;
    require(spent <= kBudget && !std::isnan(entry.score));
    entries.emplace_back(entry.text, entry.value, entry.score);
    return true;
  }

  Kind kind{};
  std::vector<std::tuple<std::string, std::string, double>> entries;
  std::uint64_t spent = 0;
};

std::string encode(const Recorder& value) {
  rdb::Encoder out(value.kind, value.entries.size());
  for (const auto& [text, field_value, score] : value.entries) {
    out.text(text);
    if (value.kind == Kind::Hash) out.text(field_value);
    if (value.kind == Kind::SortedSet) out.score(score);
  }
  return std::move(out).finish();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string input(reinterpret_cast<const char*>(data), size);
  if (constexpr std::size_t kTrailer = rdb::kVersionBytes + rdb::kChecksumBytes; size >= kTrailer) {
    const auto version = static_cast<std::uint16_t>(data[size - kTrailer]);
    input.resize(size - kTrailer);
    rdb::seal(input, version);
  }

  Recorder first;
  if (rdb::decode(input, kBudget, first) != rdb::Outcome::Ok) return 0;
  Recorder second;
  require(rdb::decode(encode(first), kBudget, second) == rdb::Outcome::Ok);
  require(!first.entries.empty() && first.kind == second.kind && first.entries == second.entries);
  return 0;
}
