#include "storage/logged/logged_sorted_set.h"

#include <cmath>
#include <cstring>

#include "storage/logged/opcodes.h"
#include "storage/logged/rank_tree.h"
#include "storage/logged/record_change.h"
#include "storage/logged/table.h"
#include "storage/types/member_hash.h"

namespace dewar::storage {
namespace {

std::string_view score_bytes(const double& score) {
  return {reinterpret_cast<const char*>(&score), sizeof score};
}

double score_from(std::string_view bytes) {
  double score = 0;
  std::memcpy(&score, bytes.data(), sizeof score);
  return score;
}

// The two forms of an element. Searches ask for member() only when they must, because in the tree
// it costs a cache miss.
struct PackedScore {
  explicit PackedScore(Pair pair) : score(score_from(pair.value)), name(pair.key) {}
  [[nodiscard]] std::string_view member() const { return name; }
  double score;
  std::string_view name;
};

struct TreeScore {
  [[nodiscard]] std::string_view member() const { return entry->key(); }
  double score;
  TableEntry* entry;
};

auto sorts_before(Scored bound) {
  return [bound](const auto& element) {
    return element.score != bound.score ? element.score < bound.score
                                        : element.member() < bound.member;
  };
}

struct ScoreLeaf : dram::Allocated {
  static constexpr std::size_t kCapacity = 63;  // fills a kilobyte
  using Key = TreeScore;

  [[nodiscard]] std::size_t size() const { return used; }
  [[nodiscard]] Key front() const { return items[0]; }

  void insert(std::size_t index, TreeScore item) {
    std::copy_backward(items.data() + index, items.data() + used, items.data() + used + 1);
    items[index] = item;
    ++used;
  }

  void erase(std::size_t first, std::size_t count) {
    std::copy(items.data() + first + count, items.data() + used, items.data() + first);
    used -= count;
  }

  void move_tail(std::size_t first, ScoreLeaf& to) {
    std::copy(items.data() + first, items.data() + used, to.items.data() + to.used);
    to.used += used - first;
    used = first;
  }

  std::size_t used = 0;
  std::array<TreeScore, kCapacity> items;
};

}  // namespace

// The table owns the members and maps them to scores. The tree orders pointers to its entries.
class LoggedSortedSet::Large : public dram::Allocated {
 public:
  using Cursor = RankTree<ScoreLeaf>::Cursor;

  // After the elements that satisfy `before`.
  template <class Before>
  [[nodiscard]] Cursor after(const Before& before) const {
    Cursor cursor = tree.search(before);
    const ScoreLeaf& leaf = *cursor.leaf;
    cursor.offset =
        count_leading(leaf.size(), [&](std::size_t at) { return before(leaf.items[at]); });
    return cursor;
  }

  [[nodiscard]] Cursor locate(const TableEntry* entry) const {
    const auto before = sorts_before({entry->key(), score_from(entry->value())});
    Cursor cursor =
        tree.search([&](TreeScore item) { return item.entry == entry || before(item); });
    while (cursor.leaf->items[cursor.offset].entry != entry) ++cursor.offset;
    return cursor;
  }

  std::optional<double> set(Scored scored) {
    // Starts fetching the likely leaf, so that its cache misses overlap with the table's.
    (void)tree.search([&](TreeScore item) { return item.score < scored.score; });

    const std::uint32_t hash = member_hash(scored.member);
    TableEntry* entry = table.find(scored.member, hash);
    std::optional<double> old;
    if (entry == nullptr) {
      entry = table.insert({scored.member, score_bytes(scored.score)}, hash);
    } else {
      old = score_from(entry->value());
      if (old == scored.score) return old;
      unlink(entry);
      entry->overwrite(score_bytes(scored.score));
    }
    const Cursor cursor = after(sorts_before(scored));
    cursor.leaf->insert(cursor.offset, {scored.score, entry});
    tree.repair(cursor);
    return old;
  }

  bool erase(std::string_view member) {
    const std::uint32_t hash = member_hash(member);
    TableEntry* entry = table.find(member, hash);
    if (entry == nullptr) return false;
    unlink(entry);
    table.erase(entry, hash);
    return true;
  }

  // Returns the bytes that the members held.
  std::size_t erase_ranks(std::size_t first, std::size_t count) {
    std::size_t bytes = 0;
    tree.erase(first, count, [&](ScoreLeaf& leaf, std::size_t offset, std::size_t run) {
      for (std::size_t at = offset; at < offset + run; ++at) {
        TableEntry* entry = leaf.items[at].entry;
        bytes += entry->key().size();
        table.erase(entry, member_hash(entry->key()));
      }
      leaf.erase(offset, run);
    });
    return bytes;
  }

  Table table;
  RankTree<ScoreLeaf> tree;

 private:
  void unlink(const TableEntry* entry) {
    const Cursor cursor = locate(entry);
    cursor.leaf->erase(cursor.offset, 1);
    tree.repair(cursor);
  }
};

LoggedSortedSet::LoggedSortedSet() = default;
LoggedSortedSet::~LoggedSortedSet() = default;

template <class Before>
std::size_t LoggedSortedSet::count_while(const Before& before) const {
  if (large_) return large_->tree.rank(large_->after(before));
  return count_leading(packed_.size(),
                       [&](std::size_t at) { return before(PackedScore(packed_[at])); });
}

std::size_t LoggedSortedSet::size() const { return large_ ? large_->table.size() : packed_.size(); }

std::optional<double> LoggedSortedSet::score(std::string_view member) const {
  const std::uint32_t hash = member_hash(member);
  if (large_) {
    if (const TableEntry* entry = large_->table.find(member, hash))
      return score_from(entry->value());
  } else if (const auto index = packed_.find(member, hash)) {
    return score_from(packed_[*index].value);
  }
  return std::nullopt;
}

std::optional<std::size_t> LoggedSortedSet::rank(std::string_view member) const {
  const std::uint32_t hash = member_hash(member);
  if (!large_) return packed_.find(member, hash);
  const TableEntry* entry = large_->table.find(member, hash);
  if (entry == nullptr) return std::nullopt;
  return large_->tree.rank(large_->locate(entry));
}

std::size_t LoggedSortedSet::count_below(double score, bool or_equal) const {
  return count_while([&](const auto& element) {
    return or_equal ? element.score <= score : element.score < score;
  });
}

std::size_t LoggedSortedSet::count_below(std::string_view member, bool or_equal) const {
  return count_while([&](const auto& element) {
    return or_equal ? element.member() <= member : element.member() < member;
  });
}

void LoggedSortedSet::walk(std::size_t first, std::size_t count, Order order,
                           ScoredVisitor visit) const {
  if (large_) {
    return large_->tree.walk(first, count, order, [&](const ScoreLeaf& leaf, std::size_t at) {
      constexpr std::size_t kAhead = 4;
      const std::size_t soon = order == Order::Forward ? at + kAhead : at - kAhead;
      if (soon < leaf.size()) __builtin_prefetch(leaf.items[soon].entry);
      visit(leaf.items[at].member(), leaf.items[at].score);
      return true;
    });
  }
  for (std::size_t step = 0; step < count; ++step) {
    const Pair pair = packed_[first + (order == Order::Forward ? step : count - 1 - step)];
    visit(pair.key, score_from(pair.value));
  }
}

std::uint64_t LoggedSortedSet::scan(std::uint64_t cursor, std::size_t count,
                                    ScoredVisitor visit) const {
  if (large_) {
    return large_->table.scan(cursor, count, [&](std::string_view member, std::string_view score) {
      visit(member, score_from(score));
    });
  }
  for_each(visit);
  return 0;
}

std::optional<double> LoggedSortedSet::set(std::string_view member, double score) {
  static_assert(kMaxPacked * (Packed::kMaxKey + sizeof score) <= Packed::kMaxBytes);
  if (!large_ && (member.size() > Packed::kMaxKey || (size() == kMaxPacked && !rank(member)))) {
    unpack();
  }
  const auto old = large_ ? large_->set({member, score}) : set_packed({member, score});
  if (!old) bytes_ += member.size();
  if (old != score) record_change(log(), opcodes::sorted_set::kSet, member, score);
  return old;
}

std::optional<double> LoggedSortedSet::set_packed(Scored scored) {
  const std::uint32_t hash = member_hash(scored.member);
  std::optional<double> old;
  if (const auto index = packed_.find(scored.member, hash)) {
    old = score_from(packed_[*index].value);
    if (old == scored.score) return old;
    packed_.erase(*index, 1);
  }
  packed_.insert(count_while(sorts_before(scored)), {scored.member, score_bytes(scored.score)},
                 hash);
  return old;
}

void LoggedSortedSet::unpack() {
  auto large = std::make_unique<Large>();
  for_each([&](std::string_view member, double score) { large->set({member, score}); });
  large_ = std::move(large);
  packed_.clear();
}

bool LoggedSortedSet::erase(std::string_view member) {
  if (large_) {
    if (!large_->erase(member)) return false;
  } else {
    const auto index = rank(member);
    if (!index) return false;
    packed_.erase(*index, 1);
  }
  bytes_ -= member.size();
  record_change(log(), opcodes::sorted_set::kErase, member);
  return true;
}

void LoggedSortedSet::erase_ranks(std::size_t first, std::size_t count) {
  if (count == 0) return;
  record_change(log(), opcodes::sorted_set::kEraseRanks, first, count);
  if (large_) {
    bytes_ -= large_->erase_ranks(first, count);
  } else {
    packed_.erase(first, count);
    bytes_ = packed_.bytes() - sizeof(double) * size();
  }
}

void LoggedSortedSet::snapshot(ChangeWriter& out) const {
  for_each([&](std::string_view member, double score) {
    record_change(&out, opcodes::sorted_set::kSet, member, score);
  });
}

std::size_t LoggedSortedSet::snapshot_bytes() const {
  return bytes_ + (2 + sizeof(double)) * size();
}

}  // namespace dewar::storage
