// Random transactions on every type, against a model. The parts are tiny, so that a few elements
// are enough to split, merge, spill and compact them.
#include <deque>
#include <set>
#include <utility>

#include "storage/admin.h"
#include "storage/base/hashing.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

namespace dewar::storage {
namespace {

using test::pattern;
using ScoreOrder = std::set<std::pair<double, std::string>>;

struct CollectionValue {
  Type type = Type::None;
  std::string text{};
  std::deque<std::string> elements{};
  std::map<std::string, std::string> fields{};  // a set's have empty values
  std::map<std::string, double> scores{};

  [[nodiscard]] bool empty() const {
    return text.empty() && elements.empty() && fields.empty() && scores.empty();
  }
  [[nodiscard]] ScoreOrder ranking() const {
    ScoreOrder all;
    for (const auto& [member, score] : scores) all.emplace(score, member);
    return all;
  }
  bool operator==(const CollectionValue&) const = default;
};

constexpr unsigned kNames = 10;
constexpr Db kDbs = 2;

class CollectionModel {
 public:
  CollectionModel(test::StoreFixture& fixture, std::uint64_t seed, unsigned members)
      : fixture_(fixture), random_(seed), members_(members) {
    reopen();
  }

  void run(int steps) {
    for (int step = 1; step <= steps; ++step) {
      growing_ = step / 150 % 3 != 2;
      session().begin_batch();
      for (std::uint64_t i = random_.below(3); i < 3; ++i) transact();
      REQUIRE(session().end_batch() == Status::Ok);
      if (step % 8 == 0) fixture_.maintain(1);
      if (step % 100 != 0) continue;
      compare();
      reopen();
      if (step % 200 == 0) compare();
    }
  }

  void reopen() {
    std::optional<std::uint64_t> used;
    if (fixture_.store) {
      fixture_.client.reset();
      used = fixture_.store->stats().pool_used;
      relocated += fixture_.store->stats().relocated;
      REQUIRE(fixture_.store->stats().corrupt_records == 0);
      fixture_.store.reset();
      REQUIRE(check_pool(fixture_.options.path, {}).findings == std::vector<std::string>());
    }
    fixture_.open();
    // A start drops what an unfinished conversion has built.
    if (used && converting) REQUIRE(fixture_.store->stats().pool_used <= *used);
    if (used && !converting) REQUIRE(fixture_.store->stats().pool_used == *used);
  }

  std::uint64_t relocated = 0;
  std::uint64_t refused = 0;
  bool converting = false;

 private:
  using Values = std::array<std::array<std::shared_ptr<CollectionValue>, kNames>, kDbs>;

  Session& session() { return fixture_.client->session; }
  bool one_in(std::uint64_t n) { return random_.below(n) == 0; }
  bool adds() { return one_in(4) != growing_; }
  [[nodiscard]] static std::string name_of(std::uint64_t number) {
    return "key" + std::to_string(number);
  }

  // A few are longer than a part.
  std::string any_member() {
    const std::uint64_t pick = random_.below(members_);
    return std::to_string(pick) + (pick % 37 == 1  ? pattern(pick % 5 * 200, pick)
                                   : pick % 3 == 0 ? ""
                                                   : "-member");
  }
  std::string any_text() { return pattern(random_.below(one_in(30) ? 900 : 30), random_.next()); }

  void transact() {
    const Values before = values_;
    Txn txn(session(), Intent::Grow);
    txn.declare_all();
    for (std::uint64_t i = one_in(4) ? random_.below(5) : 0; txn.status() == Status::Ok; --i) {
      command(txn);
      txn.end_command();
      if (i == 0) break;
    }
    const bool abandoned = one_in(10);
    const Status status = abandoned ? Status::NoRoom : txn.commit();
    REQUIRE((status == Status::Ok || status == Status::NoRoom || status == Status::TooLarge));
    refused += !abandoned && status != Status::Ok ? 1 : 0;
    if (status != Status::Ok) values_ = before;
  }

  void command(Txn& txn) {
    const auto db = static_cast<Db>(one_in(6) ? 1 : 0);
    const std::uint64_t number = random_.below(kNames);
    const std::string name = name_of(number);
    const Key key = session().key(name);
    std::shared_ptr<CollectionValue>& held = values_[db][number];
    const Item item = txn.find(db, key);
    REQUIRE(item.type == (held ? held->type : Type::None));
    if (one_in(30)) return whole_key_command(txn, db, number);

    CollectionValue value =
        held ? *held : CollectionValue{.type = static_cast<Type>(1 + number % 5)};
    const std::uint64_t count = 1 + random_.below(one_in(5) ? members_ / 4 : 3);
    const auto edit = [&]<class T>(T* /*type*/) {
      T& object = item ? txn.edit<T>(item) : txn.create<T>(db, key);
      for (std::uint64_t i = 0; i < count && txn.status() == Status::Ok; ++i) {
        const bool agreed = change(object, value);
        REQUIRE((agreed || txn.status() != Status::Ok));
      }
    };
    switch (value.type) {
      case Type::List: edit(static_cast<List*>(nullptr)); break;
      case Type::Set: edit(static_cast<Set*>(nullptr)); break;
      case Type::SortedSet: edit(static_cast<SortedSet*>(nullptr)); break;
      case Type::Hash: edit(static_cast<Hash*>(nullptr)); break;
      default: edit_string(txn, db, key, value.text); break;
    }
    held = value.empty() ? nullptr : std::make_shared<CollectionValue>(std::move(value));
  }

  void whole_key_command(Txn& txn, Db db, std::uint64_t number) {
    const std::uint64_t other = (number + 1 + random_.below(kNames - 1)) % kNames;
    const auto other_db = static_cast<Db>(random_.below(kDbs));
    const std::array names{name_of(number), name_of(other)};
    const Key from = session().key(names[0]);
    const Key to = session().key(names[1]);
    switch (random_.below(16)) {
      case 0:
        txn.flush(1);
        values_[1] = {};
        break;
      case 1:
        txn.swap(0, 1);
        std::swap(values_[0], values_[1]);
        break;
      case 2:
      case 3:
        txn.erase(db, from);
        values_[db][number] = nullptr;
        break;
      case 4:
      case 5:
      case 6:
        if (txn.copy(db, from, other_db, to)) values_[other_db][other] = values_[db][number];
        break;
      default:
        if (txn.move(db, from, other_db, to))
          values_[other_db][other] = std::exchange(values_[db][number], nullptr);
    }
  }

  void edit_string(Txn& txn, Db db, const Key& key, std::string& text) {
    const std::string bytes = any_text() + 'x';
    const std::size_t offset =
        random_.below(std::min<std::size_t>(text.size() + 300, 20 * members_));
    txn.write_at(db, key, offset, bytes);
    text.resize(std::max(text.size(), offset + bytes.size()));
    text.replace(offset, bytes.size(), bytes);
  }

  // Each of these makes one change to both, and says whether they agreed about it.

  bool change(List& list, CollectionValue& value) {
    std::deque<std::string>& elements = value.elements;
    const std::size_t size = elements.size();
    std::size_t index = std::array{std::size_t{0}, size, random_.below(size + 1)}[random_.below(3)];
    const std::string text = any_text();
    if (size == 0 || (adds() && size < members_)) {
      list.insert(index, text);
      elements.insert(elements.begin() + index, text);
      return list.at(index) == text;
    }
    index = std::min(index, size - 1);
    const bool same = list.at(index) == elements[index];
    if (one_in(3)) {
      list.set(index, text);
      elements[index] = text;
    } else {
      const std::size_t count = one_in(40) ? random_.below(size - index + 1) : 1;
      list.erase(index, count);
      elements.erase(elements.begin() + index, elements.begin() + index + count);
    }
    return same && list.size() == elements.size();
  }

  bool change(Set& set, CollectionValue& value) {
    const std::string member = any_member();
    if (set.contains(member) != value.fields.contains(member)) return false;
    if (adds()) return set.add(member) == value.fields.emplace(member, "").second;
    if (value.fields.empty()) return set.empty();
    const std::string_view picked = set.random();
    return value.fields.erase(std::string(picked)) == 1 && set.erase(picked);
  }

  bool change(Hash& hash, CollectionValue& value) {
    const std::string field = any_member();
    const auto known = value.fields.find(field);
    if (hash.get(field) != (known != value.fields.end()
                                ? std::optional<std::string_view>(known->second)
                                : std::nullopt))
      return false;
    if (!adds()) return hash.erase(field) == (value.fields.erase(field) == 1);
    const std::string text = any_text();
    return hash.set(field, text) == value.fields.insert_or_assign(field, text).second;
  }

  bool change(SortedSet& set, CollectionValue& value) {
    const std::string member = any_member();
    const auto known = value.scores.find(member);
    const auto old = known != value.scores.end() ? std::optional(known->second) : std::nullopt;
    if (adds()) {
      const auto score = static_cast<double>(one_in(2) ? 7 : random_.below(1000));
      value.scores[member] = score;
      return set.set(member, score) == old;
    }
    if (!one_in(20)) return set.erase(member) == (value.scores.erase(member) == 1);
    const ScoreOrder ranking = value.ranking();
    const std::size_t first = random_.below(ranking.size() + 1);
    const std::size_t count = random_.below(ranking.size() - first + 1) / (one_in(4) ? 1 : 8);
    set.erase_ranks(first, count);
    auto going = std::next(ranking.begin(), first);
    for (std::size_t i = 0; i < count; ++i) value.scores.erase(going++->second);
    return set.size() == value.scores.size();
  }

  static void read_sorted_set(const SortedSet& set, CollectionValue& value) {
    std::vector<std::pair<double, std::string>> in_order;
    set.for_each(
        [&](std::string_view member, double score) { in_order.emplace_back(score, member); });
    std::size_t wrong = std::is_sorted(in_order.begin(), in_order.end()) ? 0 : 1;
    for (std::size_t rank = 0, first_equal = 0; rank < in_order.size(); ++rank) {
      const auto& [score, member] = in_order[rank];
      if (score != in_order[first_equal].first) first_equal = rank;
      wrong += set.rank(member) != rank || set.count_below(score, false) != first_equal ||
                       set.count_below(score, true) <= rank
                   ? 1
                   : 0;
    }
    std::uint64_t cursor = 0;
    do {
      cursor = set.scan(cursor, 7, [&](std::string_view member, double score) {
        wrong += value.scores.emplace(member, score).second ? 0 : 1;
      });
    } while (cursor != 0);
    REQUIRE(wrong == 0);
    REQUIRE((value.ranking() == ScoreOrder(in_order.begin(), in_order.end())));
  }

  static CollectionValue read(Txn& txn, const Item& item) {
    CollectionValue value{.type = item.type};
    if (item.type == Type::String) {
      value.text = txn.string(item);
    } else if (item.type == Type::List) {
      const List& list = txn.view<List>(item);
      list.walk(0, list.size(), Order::Backward, [&](std::string_view element) {
        value.elements.emplace_front(element);
        return true;
      });
    } else if (item.type == Type::Set) {
      txn.view<Set>(item).for_each(
          [&](std::string_view member) { value.fields.emplace(member, ""); });
    } else if (item.type == Type::Hash) {
      txn.view<Hash>(item).for_each([&](std::string_view field, std::string_view text) {
        value.fields.emplace(field, text);
      });
    } else if (item.type == Type::SortedSet) {
      read_sorted_set(txn.view<SortedSet>(item), value);
    }
    return value;
  }

  void compare() {
    for (Db db = 0; db < kDbs; ++db) {
      for (unsigned number = 0; number < kNames; ++number) {
        const std::string name = name_of(number);
        Txn txn(session(), Intent::Read);
        txn.declare(db, session().key(name));
        const CollectionValue found = read(txn, txn.find(db, session().key(name)));
        REQUIRE(txn.commit() == Status::Ok);
        INFO("database " << db << ", " << name << ", type " << static_cast<int>(found.type));
        REQUIRE((found == (values_[db][number] ? *values_[db][number] : CollectionValue())));
      }
    }
  }

  test::StoreFixture& fixture_;
  Random random_;
  std::uint64_t members_;
  bool growing_ = true;
  Values values_;
};

void use_tiny_parts(test::StoreFixture& fixture) {
  fixture.options.shape = {
      .chunk_bytes = 1024, .lane_bytes = 128, .lanes = 2, .shard_bits = 2, .seed = 3};
  fixture.options.limits.policy = Policy::NoEviction;
}

}  // namespace

TEST_CASE("collections in tiny parts match a model") {
  test::StoreFixture fixture(std::uint64_t{2} << 20);
  use_tiny_parts(fixture);
  CollectionModel model(fixture, 1, 600);
  model.run(900);
  CHECK(model.refused == 0);
}

TEST_CASE("collections in parts of the usual size match a model") {
  test::StoreFixture fixture(std::uint64_t{32} << 20);
  CollectionModel model(fixture, 2, 2000);
  model.run(300);
  CHECK(model.refused == 0);
}

TEST_CASE("collections match a model in a pool that is too small for them") {
  test::StoreFixture fixture(std::uint64_t{90} << 10);
  use_tiny_parts(fixture);
  CollectionModel model(fixture, 3, 300);
  model.run(1200);
  CHECK(model.refused > 0);
  CHECK(model.relocated > 0);
}

TEST_CASE("collections match a model when a batch shares one commit") {
  test::StoreFixture fixture(GENERATE(std::uint64_t{70} << 10, std::uint64_t{1} << 20));
  use_tiny_parts(fixture);
  fixture.options.sync_always = true;
  CollectionModel(fixture, 4, 100).run(300);
}

TEST_CASE("logged collections match the model before, during and after their conversion") {
  test::StoreFixture fixture(GENERATE(std::uint64_t{120} << 10, std::uint64_t{1} << 20));
  use_tiny_parts(fixture);
  fixture.options.logged_collections = true;
  CollectionModel model(fixture, 5, 200);
  model.run(200);
  fixture.options.logged_collections = false;
  model.reopen();
  model.converting = true;
  model.run(200);
}

}  // namespace dewar::storage
