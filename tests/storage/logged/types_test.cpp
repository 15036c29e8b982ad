#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "storage/logged/logged_hash.h"
#include "storage/logged/logged_list.h"
#include "storage/logged/logged_set.h"
#include "storage/logged/logged_sorted_set.h"
#include "storage/logged/replay.h"
#include "tests/support/catch.h"

namespace dewar::storage {
namespace {

using Texts = std::vector<std::string>;
using Ranking = std::vector<std::pair<double, std::string>>;

class MemberDice {
 public:
  explicit MemberDice(unsigned seed) : engine_(seed) {}
  std::size_t below(std::size_t bound) { return engine_() % bound; }

  // One of `choices` strings. With `odd`, some are empty, binary, or too long to be packed.
  std::string text(std::size_t choices, bool odd) {
    const std::size_t pick = below(choices);
    if (odd && pick == 0) return "";
    if (odd && pick % 17 == 1) return std::string(120 + pick % 150, '\xff') + std::to_string(pick);
    return pick % 2 == 0 ? std::to_string(pick) : std::string("m\0", 2) + std::to_string(pick);
  }

 private:
  std::mt19937_64 engine_;
};

std::map<std::string, std::string> contents(const LoggedHash& hash) {
  std::map<std::string, std::string> all;
  hash.for_each([&](std::string_view field, std::string_view value) { all.emplace(field, value); });
  return all;
}

template <class T>
Texts in_order(const T& collection) {
  Texts all;
  collection.for_each([&](std::string_view text, auto...) { all.emplace_back(text); });
  return all;
}

std::set<std::string> contents(const LoggedSet& set) {
  const Texts all = in_order(set);
  return {all.begin(), all.end()};
}

std::deque<std::string> contents(const LoggedList& list) {
  const Texts all = in_order(list);
  return {all.begin(), all.end()};
}

Ranking contents(const LoggedSortedSet& set) {
  Ranking all;
  set.for_each([&](std::string_view member, double score) { all.emplace_back(score, member); });
  return all;
}

bool replay_bytes(LoggedObject& object, std::string_view bytes) {
  return replay(object.value(), bytes);
}

std::string snapshot_of(const LoggedObject& object) {
  ChangeWriter out;
  object.snapshot(out);
  return std::string(out.bytes());
}

template <class T>
std::unique_ptr<T> reloaded(const T& object) {
  auto copy = std::make_unique<T>();
  REQUIRE(replay_bytes(*copy, snapshot_of(object)));
  return copy;
}

// Each step makes one random change to both the object and its model, and says if they agreed.
struct HashTrial {
  LoggedHash object;
  std::map<std::string, std::string> model;

  bool step(MemberDice& dice, std::size_t choices, bool odd, bool growing) {
    const std::string field = dice.text(choices, odd);
    const auto known = model.find(field);
    if (known == model.end() ? object.get(field).has_value() : object.get(field) != known->second) {
      return false;
    }
    if (dice.below(10) >= (growing ? 9U : 1U))
      return object.erase(field) == (model.erase(field) == 1);
    const std::string value =
        odd && dice.below(50) == 0 ? std::string(30000, 'v') : dice.text(40, true);
    return object.set(field, value) == model.insert_or_assign(field, value).second;
  }
};

struct SetTrial {
  LoggedSet object;
  std::set<std::string> model;

  bool step(MemberDice& dice, std::size_t choices, bool odd, bool growing) {
    const std::string member = dice.text(choices, odd);
    if (object.contains(member) != model.contains(member)) return false;
    if (growing == (dice.below(10) != 0)) return object.add(member) == model.insert(member).second;
    if (model.empty()) return object.empty();
    const std::string_view picked = object.random();
    return model.erase(std::string(picked)) == 1 && object.erase(picked);
  }
};

struct ListTrial {
  LoggedList object;
  std::deque<std::string> model;

  bool step(MemberDice& dice, std::size_t choices, bool odd, bool growing) {
    const std::string element = dice.text(choices, odd);
    const std::size_t size = model.size();
    const std::size_t places[] = {0, size, size, dice.below(size + 1)};
    std::size_t index = places[dice.below(4)];
    if (size == 0 || growing == (dice.below(10) != 0)) {
      object.insert(index, element);
      model.insert(model.begin() + index, element);
      return object.at(index) == element;
    }
    index = std::min(index, size - 1);
    const std::size_t count = std::min(size - index, dice.below(90) == 0 ? dice.below(200) : 1);
    Texts backward;
    object.walk(index, count, Order::Backward, [&](std::string_view text) {
      backward.emplace_back(text);
      return true;
    });
    const auto first = model.begin() + index;
    if (!std::equal(backward.rbegin(), backward.rend(), first, first + count)) return false;
    if (dice.below(5) == 0) {
      object.set(index, model[index] = element);
    } else {
      object.erase(index, count);
      model.erase(first, first + count);
    }
    return true;
  }
};

struct SortedSetTrial {
  LoggedSortedSet object;
  Ranking model;
  std::map<std::string, double> scores;

  std::size_t rank_of(double score, const std::string& member) {
    return std::lower_bound(model.begin(), model.end(), std::pair(score, member)) - model.begin();
  }

  bool step(MemberDice& dice, std::size_t choices, bool odd, bool growing) {
    const std::string member = dice.text(choices, odd);
    const double score = dice.below(50) == 0 ? -HUGE_VAL : double(dice.below(choices / 8)) - 2;
    if (object.count_below(score, false) != rank_of(score, "")) return false;
    if (object.count_below(score, true) != rank_of(std::nextafter(score, HUGE_VAL), ""))
      return false;

    if (!model.empty() && dice.below(growing ? 500 : 30) == 0) {
      const std::size_t first = dice.below(model.size());
      const std::size_t count = std::min(model.size() - first, dice.below(150));
      if (object.at(first).member != model[first].second) return false;
      for (std::size_t at = first; at < first + count; ++at) scores.erase(model[at].second);
      model.erase(model.begin() + first, model.begin() + first + count);
      object.erase_ranks(first, count);
      return true;
    }
    std::optional<double> old;
    if (const auto known = scores.extract(member)) {
      old = known.mapped();
      const std::size_t rank = rank_of(*old, member);
      if (object.rank(member) != rank) return false;
      model.erase(model.begin() + rank);
    }
    if (object.score(member) != old) return false;
    if (growing == (dice.below(10) == 0)) return object.erase(member) == old.has_value();
    scores[member] = score;
    model.emplace(model.begin() + rank_of(score, member), score, member);
    return object.set(member, score) == old;
  }
};

// Grows and shrinks a collection twice, at sizes on both sides of every change of form.
template <class Trial>
void check_against_model() {
  const std::int64_t balance = dram::thread_balance();
  for (const std::size_t choices : {16, 16, 200, 200, 900, 900, 5000}) {
    static unsigned seed = 0;
    MemberDice dice(++seed);
    CAPTURE(choices, seed);
    Trial trial;
    decltype(trial.object) follower;
    ChangeWriter log;
    trial.object.set_log(&log);
    for (const bool growing : {true, false, true, false}) {
      for (std::size_t step = 0; step < choices * 3 / 2; ++step) {
        if (!trial.step(dice, choices, seed % 2 == 1, growing)) FAIL("step " << step);
      }
      REQUIRE(replay_bytes(follower, log.bytes()));
      log.clear();
      REQUIRE(trial.object.size() == trial.model.size());
      REQUIRE((contents(trial.object) == trial.model));
      REQUIRE((contents(follower) == trial.model));
      REQUIRE((contents(*reloaded(trial.object)) == trial.model));
      const std::size_t bytes = snapshot_of(trial.object).size();
      REQUIRE(bytes - trial.object.snapshot_bytes() <= 3 * trial.model.size());
    }
  }
  REQUIRE(dram::thread_balance() == balance);
}

template <class Trial>
void check_damaged_changes() {
  MemberDice dice(99);
  Trial trial;
  ChangeWriter log;
  trial.object.set_log(&log);
  for (int step = 0; step < 60; ++step) trial.step(dice, 24, step > 40, step % 20 < 14);

  int refused = 0;
  for (int round = 0; round < 400; ++round) {
    std::string bytes(log.bytes().substr(0, 1 + dice.below(log.bytes().size())));
    bytes[dice.below(bytes.size())] = static_cast<char>(dice.below(round % 2 == 0 ? 6 : 256));
    decltype(trial.object) object;
    refused += replay_bytes(object, bytes) ? 0 : 1;
    if (contents(*reloaded(object)) != contents(object)) FAIL("round " << round);
  }
  REQUIRE(refused > 0);
}

void add_numbered(LoggedSet& set, const char* prefix, int from, int to) {
  for (int number = from; number < to; ++number) set.add(prefix + std::to_string(number));
}

}  // namespace

TEST_CASE("a hash, its log and its snapshot match a map") { check_against_model<HashTrial>(); }
TEST_CASE("a set, its log and its snapshot match a set") { check_against_model<SetTrial>(); }
TEST_CASE("a list, its log and its snapshot match a deque") { check_against_model<ListTrial>(); }
TEST_CASE("a sorted set, its log and its snapshot match a sorted vector") {
  check_against_model<SortedSetTrial>();
}

TEST_CASE("replaying damaged changes leaves a sound collection") {
  check_damaged_changes<HashTrial>();
  check_damaged_changes<SetTrial>();
  check_damaged_changes<ListTrial>();
  check_damaged_changes<SortedSetTrial>();
}

TEST_CASE("changes that make no sense are refused") {
  using namespace std::string_literals;
  const std::string huge = std::string(9, '\xff') + '\x01';
  const std::pair<Type, std::string> runs[] = {
      {Type::Hash, "\0\1a"s},
      {Type::Hash, "\3\1a"},
      {Type::Hash, "\1\1a\5b"},
      {Type::Hash, "\2\1a"},
      {Type::Set, "\1\1a\1\1a"},
      {Type::Set, "\1" + huge},
      {Type::List, "\2\1\1a"},
      {Type::List, "\3\0\1a"s},
      {Type::List, "\1\1a\4\1" + huge},
      {Type::List, "\5\0\1a"s},
      {Type::SortedSet, "\1\1a" + std::string(8, '\xff')},
      {Type::SortedSet, "\1\1a\0\0"s},
      {Type::SortedSet, "\3\0\1"s},
  };
  for (const auto& run : runs) {
    CAPTURE(&run - runs);
    CHECK_FALSE(replay_bytes(*make_object(run.first), run.second));
  }
  CHECK(make_object(static_cast<Type>(6)) == nullptr);
}

TEST_CASE("changes keep their documented bytes, and no-ops write none") {
  using namespace std::string_view_literals;
  ChangeWriter log;
  const auto logged = [&](std::string_view expected) {
    CHECK(log.bytes() == expected);
    log.clear();
  };
  LoggedHash hash;
  hash.set_log(&log);
  for (int twice = 0; twice < 2; ++twice) hash.set("f", "v");
  for (int twice = 0; twice < 2; ++twice) hash.erase("f");
  logged("\1\1f\1v\2\1f");

  LoggedSet set;
  set.set_log(&log);
  for (int twice = 0; twice < 2; ++twice) set.add("m");
  for (int twice = 0; twice < 2; ++twice) set.erase("m");
  logged("\1\1m\2\1m");

  LoggedList list;
  list.set_log(&log);
  list.push_back("x");
  list.push_front("y");
  for (int twice = 0; twice < 2; ++twice) list.set(1, "z");
  for (const int count : {0, 2}) list.erase(0, count);
  logged("\1\1x\2\0\1y\3\1\1z\4\0\2"sv);

  LoggedSortedSet ranked;
  ranked.set("n", 1);
  ranked.set_log(&log);
  for (int twice = 0; twice < 2; ++twice) ranked.set("m", 2);
  for (int twice = 0; twice < 2; ++twice) ranked.erase("m");
  for (const int count : {0, 1}) ranked.erase_ranks(0, count);
  logged("\1\1m\0\0\0\0\0\0\0\x40\2\1m\3\0\1"sv);
}

TEST_CASE("small hashes and sets keep the order that clients expect, also once reloaded") {
  LoggedHash hash;
  for (const char* field : {"z", "3", "a", "1"}) hash.set(field, "v");
  hash.set("z", std::string(5000, 'v'));
  hash.erase("3");
  hash.set("3", "v");
  CHECK(in_order(*reloaded(hash)) == Texts{"z", "a", "1", "3"});

  LoggedSet set;
  for (const char* member : {"10", "-3", "9", "0", "-20"}) set.add(member);
  CHECK(in_order(set) == Texts{"-20", "-3", "0", "9", "10"});
  for (const char* member : {"07", "1"}) set.add(member);
  CHECK(in_order(*reloaded(set)) == Texts{"-20", "-3", "0", "9", "10", "07", "1"});
}

TEST_CASE("a deep sorted set finds ranks by bytes, and survives losing its middle") {
  constexpr int kMembers = 60000;
  const auto name = [](int number) { return std::to_string(1000000 + number); };
  LoggedSortedSet set;
  for (int number = 0; number < kMembers; ++number) set.set(name(number * 7919 % kMembers), 0);
  for (int number = 0; number < kMembers; number += 997) {
    REQUIRE(set.count_below(name(number), false) == std::size_t(number));
    REQUIRE(set.count_below(name(number), true) == std::size_t(number) + 1);
  }
  set.erase_ranks(1, kMembers - 2);
  CHECK(in_order(set) == Texts{name(0), name(kMembers - 1)});
  CHECK(set.rank(name(kMembers - 1)) == 1U);
}

TEST_CASE("a scan sees each lasting member once, through growth, shrinking and reloads") {
  auto set = std::make_unique<LoggedSet>();
  add_numbered(*set, "kept", 0, 1500);
  std::map<std::string, int> seen;
  std::uint64_t cursor = 0;
  int calls = 0;
  do {
    int batch = 0;
    cursor = set->scan(cursor, 50, [&](std::string_view member) {
      ++batch;
      if (member.starts_with("kept")) ++seen[std::string(member)];
    });
    REQUIRE(batch < 150);
    if (++calls % 10 == 1) add_numbered(*set, "brief", 0, 4000);
    if (calls % 10 == 3) set = reloaded(*set);
    for (int number = 0; calls % 10 == 5 && number < 4000; ++number) {
      set->erase("brief" + std::to_string(number));
    }
  } while (cursor != 0);
  CHECK(seen.size() == 1500);
  CHECK(std::all_of(seen.begin(), seen.end(), [](const auto& pair) { return pair.second == 1; }));
}

TEST_CASE("a cursor from another process starts the scan again") {
  LoggedSet set;
  add_numbered(set, "m", 0, 2000);
  const std::uint64_t midway = set.scan(0, 1000, [](std::string_view) {});
  std::size_t seen = 0;
  const std::uint64_t foreign = midway ^ (std::uint64_t{1} << 32);
  CHECK(set.scan(foreign, std::numeric_limits<std::size_t>::max(),
                 [&](std::string_view) { ++seen; }) == 0);
  CHECK(seen == 2000);
}

TEST_CASE("random picks are fair") {
  for (const int members : {40, 800}) {
    LoggedSet set;
    add_numbered(set, "m", 0, members);
    constexpr int kEach = 100;
    std::map<std::string_view, int> picks;
    for (int pick = 0; pick < members * kEach; ++pick) ++picks[set.random()];
    double chi_squared = 0;
    for (const auto& pair : picks) chi_squared += std::pow(pair.second - kEach, 2) / kEach;
    CHECK(picks.size() == std::size_t(members));
    CHECK(chi_squared < members + 12 * std::sqrt(2.0 * members));
  }
}

TEST_CASE("a collection that shrinks gives its memory back") {
  const std::int64_t balance = dram::thread_balance();
  LoggedSet set;
  LoggedList list;
  LoggedSortedSet ranked;
  for (int number = 0; number < 10000; ++number) {
    const std::string text = std::to_string(number);
    set.add(text);
    list.push_back(text);
    ranked.set(text, number);
  }
  for (int number = 9999; number >= 0; --number) {
    if (number % 1000 == 0) continue;
    set.erase(std::to_string(number));
    list.erase(number, 1);
    ranked.erase(std::to_string(number));
  }
  CHECK(dram::thread_balance() - balance < 20000);
}

}  // namespace dewar::storage
