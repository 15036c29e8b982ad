// RESTORE's decoder on any bytes. The checksum is made right first, or nothing would get past it.
// What decodes must keep to its budget, and must come back the same from DUMP's encoder.
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "server/rdb/format.h"
#include "server/rdb/payload.h"

namespace {

namespace rdb = dewar::server::rdb;
using rdb::Kind;

constexpr std::uint64_t kBudget = 1 << 16;

void require(bool holds) {
  if (!holds) std::abort();
}

struct Recorder final : rdb::Sink {
  void begin(Kind announced) override { kind = announced; }
  bool add(const Entry& entry) override {
    spent += entry.text.size() + entry.value.size() + rdb::kEntryCost;
    require(spent <= kBudget && !std::isnan(entry.score) && entry.deadline >= 0);
    entries.emplace_back(entry.text, entry.value, entry.score, entry.deadline);
    if (entry.deadline != 0) earliest = std::min(earliest.value_or(INT64_MAX), entry.deadline);
    return true;
  }

  Kind kind{};
  std::vector<std::tuple<std::string, std::string, double, std::int64_t>> entries;
  std::optional<std::int64_t> earliest;
  std::uint64_t spent = 0;
};

std::string encode(const Recorder& value, rdb::Dialect dialect) {
  if (value.earliest) {
    auto out = rdb::Encoder::hash_with_deadlines(dialect, value.entries.size(), *value.earliest);
    for (const auto& [field, text, score, deadline] : value.entries)
      out.field(field, text, deadline);
    return std::move(out).finish();
  }
  rdb::Encoder out(value.kind, value.entries.size());
  for (const auto& [text, field_value, score, deadline] : value.entries) {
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
  if (first.kind == Kind::Stream) return 0;  // only a store can hold one to encode
  for (const rdb::Dialect dialect : {rdb::Dialect::Redis, rdb::Dialect::Valkey}) {
    Recorder second;
    require(rdb::decode(encode(first, dialect), kBudget, second) == rdb::Outcome::Ok);
    require(!first.entries.empty() && first.kind == second.kind && first.entries == second.entries);
  }
  return 0;
}
