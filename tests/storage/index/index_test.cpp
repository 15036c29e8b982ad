#include <set>

#include "storage/base/hashing.h"
#include "storage/index/index.h"
#include "tests/support/catch.h"

using namespace dewar::storage;

TEST_CASE("the index holds what a multiset holds, in order, as it grows and shrinks") {
  const std::uint64_t tags = GENERATE(std::uint64_t{3}, std::uint64_t{1} << kTagBits);
  Random random(tags);
  IndexArena arena;
  Index index;
  std::set<std::pair<Tag, std::uint64_t>> model;
  for (std::uint64_t step = 1; step <= 6000; ++step) {
    // The highest tags crowd the end of the table.
    const auto tag = static_cast<Tag>(low_bits(kTagBits) - random.below(tags));
    if (model.empty() || random.below(4) < (step <= 3000 ? 3U : 1U)) {
      index.insert(Entry(tag, SlotRef{step}), arena);
      model.emplace(tag, step);
    } else {
      auto victim = model.lower_bound({tag, 0});
      if (victim == model.end()) victim = model.begin();
      Entry* entry = index.seek(victim->first);
      while (entry->matches(victim->first) && entry->target() != victim->second) ++entry;
      REQUIRE(entry->matches(victim->first));
      index.erase(entry);
      index.shrink_if_sparse(arena);
      model.erase(victim);
    }
    if (step % 200 != 0) continue;
    std::vector<std::pair<Tag, std::uint64_t>> held;
    for (const Entry entry : index.cells()) {
      if (!entry.empty()) held.emplace_back(entry.tag(), entry.target());
    }
    REQUIRE(
        std::is_sorted(held.begin(), held.end(), [](auto a, auto b) { return a.first < b.first; }));
    REQUIRE(std::set(held.begin(), held.end()) == model);
    REQUIRE(index.size() == model.size());
  }
  index.clear(arena);
  CHECK(arena.bytes() == 0);
}

TEST_CASE("any run of inserts and erases can be undone in the table as it then is") {
  const std::uint64_t tags = GENERATE(std::uint64_t{3}, std::uint64_t{1} << kTagBits);
  Random random(tags);
  IndexArena arena;
  Index index;
  const auto find = [&](Entry wanted) {
    Entry* entry = index.seek(wanted.tag());
    while (entry->matches(wanted.tag()) && entry->target() != wanted.target()) ++entry;
    REQUIRE(entry->matches(wanted.tag()));
    return entry;
  };
  std::vector<Entry> held;
  std::vector<std::pair<Entry, bool>> steps;  // true for an insert
  for (std::uint64_t step = 1; step <= 3000; ++step) {
    // The table fills, nearly empties, and then overflows at its end.
    const bool insert = held.empty() || (random.below(8) != 0) == (step / 1000 != 1);
    if (insert) {
      const std::uint64_t spread = step < 2000 ? tags : 3;
      held.emplace_back(static_cast<Tag>(low_bits(kTagBits) - random.below(spread)), SlotRef{step});
      index.insert(held.back(), arena);
    }
    steps.emplace_back(held.back(), insert);
    if (insert) continue;
    index.erase(find(held.back()));
    held.pop_back();
  }
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    step->second ? index.erase(find(step->first)) : index.restore(step->first);
    REQUIRE(index.cells().back().empty());
  }
  CHECK(index.size() == 0);
  index.clear(arena);
}
