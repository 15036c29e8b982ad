#include "storage/collections/deadline_index.h"

#include "storage/types/hash.h"

namespace dewar::storage {
namespace {

// The bytes of a row's entry: a zero for the size of its key, and then the score.
class EncodedRow {
 public:
  explicit EncodedRow(DeadlineIndex::Row row) : tag_(row.tag) {
    const auto score = static_cast<double>(row.deadline);
    std::memcpy(&bytes_[1], &score, sizeof score);
  }
  [[nodiscard]] PartEntry entry() const { return {{bytes_.data(), bytes_.size()}, tag_}; }

 private:
  std::array<char, 1 + sizeof(double)> bytes_{};
  std::uint32_t tag_;
};

}  // namespace

Millis score_as_deadline(PartEntry entry) {
  const double score = entry.score();
  return score >= 1 && score <= kLatestFieldDeadline ? static_cast<Millis>(score) : 1;
}

std::uint64_t DeadlineIndex::count_before(Millis time) const {
  return entries_.count_below(ChainId::Ordered, static_cast<double>(time),
                              [](PartEntry /*entry*/) { return false; });
}

Millis DeadlineIndex::earliest() const {
  if (size() == 0) return kNoExpiry;
  return score_as_deadline(entries_.at(entries_.seek(ChainId::Ordered, 0)));
}

void DeadlineIndex::assign(std::vector<Row> rows) {
  std::sort(rows.begin(), rows.end(), [](Row a, Row b) {
    return std::pair(a.deadline, a.tag) < std::pair(b.deadline, b.tag);
  });
  const std::vector<EncodedRow> encoded(rows.begin(), rows.end());
  std::vector<PartEntry> all;
  all.reserve(encoded.size());
  for (const EncodedRow& row : encoded) all.push_back(row.entry());
  entries_.chains().erase(ChainId::Ordered, 0, size());
  entries_.chains().append(ChainId::Ordered, all);
}

void DeadlineIndex::insert(Row row) {
  const EncodedRow encoded(row);
  const double score = encoded.entry().score();
  const auto before = [&](PartEntry other) { return other.tag < row.tag; };
  const PartPosition part = entries_.part_for(ChainId::Ordered, score, before);
  entries_.chains().insert(ChainId::Ordered, part, entries_.count_in(part, score, before),
                           encoded.entry());
}

void DeadlineIndex::erase(Row row) {
  const auto score = static_cast<double>(row.deadline);
  const PartPosition part = entries_.part_for(
      ChainId::Ordered, score, [&](PartEntry other) { return other.tag <= row.tag; });
  const auto same = [&](PartEntry other) { return other.score() == score; };
  const Cursor found = part ? entries_.find_in_if(part, row.tag, same) : Cursor{};
  found ? entries_.chains().erase(found) : entries_.chains().fail_as_damaged();
}

std::vector<DeadlineIndex::Row> DeadlineIndex::take_first(std::uint64_t count) {
  std::vector<Row> rows;
  rows.reserve(count);
  entries_.walk(ChainId::Ordered, 0, count, Order::Forward, [&](PartEntry entry) {
    rows.push_back({score_as_deadline(entry), entry.tag});
    return true;
  });
  entries_.chains().erase(ChainId::Ordered, 0, rows.size());
  return rows;
}

}  // namespace dewar::storage
