// Deadlines of hash fields: against a model, and then what expiring them costs.
#include <fmt/core.h>

#include <algorithm>

#include "storage/admin.h"
#include "storage/base/hashing.h"
#include "storage/pool/layout.h"
#include "storage/types/hash.h"
#include "tests/storage/fixture.h"
#include "tests/support/catch.h"

namespace dewar::storage {
namespace field_deadlines_test {
namespace {

using Fields = std::map<std::string, std::pair<std::string, Millis>>;

// Empty for a missing key.
Fields read_fields(Txn& txn, const Item& item) {
  Fields fields;
  if (!item) return fields;
  const Hash& hash = txn.view<Hash>(item);
  hash.for_each_with_deadline([&](std::string_view field, std::string_view value, Millis deadline) {
    fields[std::string(field)] = {std::string(value), deadline};
  });
  REQUIRE(hash.size() == fields.size());
  REQUIRE(!fields.empty());
  return fields;
}

Fields read_fields(test::StoreFixture& fixture, const std::string& name) {
  Session& session = fixture.client->session;
  Txn txn(session, Intent::Read);
  txn.declare(0, session.key(name));
  Fields fields = read_fields(txn, txn.find(0, session.key(name)));
  REQUIRE(txn.commit() == Status::Ok);
  return fields;
}

// Adds the fields "f<first>" and up.
Status add_fields(test::StoreFixture& fixture, const std::string& name, int first, int count,
                  Millis deadline) {
  Session& session = fixture.client->session;
  const Key key = session.key(name);
  Txn txn(session, Intent::Grow);
  txn.declare(0, key);
  const Item item = txn.find(0, key);
  ExpiringHash& hash = item ? txn.edit<ExpiringHash>(item) : txn.create<ExpiringHash>(0, key);
  for (int i = first; i < first + count; ++i)
    hash.set_with_deadline(fmt::format("f{}", i), "a value of a few words", deadline);
  return txn.commit();
}

std::uint64_t bytes_used(const test::StoreFixture& fixture) {
  return fixture.store->stats().pool_used;
}

class FieldModel {
 public:
  FieldModel(test::StoreFixture& fixture, std::uint64_t seed, std::size_t part_bytes)
      : fixture_(fixture), random_(seed), part_bytes_(part_bytes) {
    fixture.options.limits.policy = Policy::NoEviction;
    fixture.open();
  }

  void run(int steps) {
    for (int step = 0; step < steps; ++step) {
      INFO("step " << step);
      fixture_.clock.time += one_in(30) ? -200 : static_cast<Millis>(random_.below(20));
      if (one_in(15)) sweep();
      if (one_in(60)) reopen();
      session().begin_batch();
      for (std::uint64_t count = 1 + random_.below(3); count > 0; --count) transact();
      REQUIRE(session().end_batch() == Status::Ok);
    }
    fixture_.clock.time += 1'000'000;
    sweep();
    reopen();
  }

  unsigned refused = 0;
  unsigned backlogs = 0;  // times that a command found very many fields expired

 private:
  static constexpr unsigned kNames = 5;
  using Hashes = std::array<Fields, kNames>;

  bool one_in(std::uint64_t n) { return random_.below(n) == 0; }
  Session& session() { return fixture_.client->session; }
  Key key(unsigned number) { return session().key(names_[number]); }

  static std::size_t expire(Fields& fields, Millis now) {
    return std::erase_if(fields, [now](const auto& field) {
      return field.second.second != kNoExpiry && field.second.second < now;
    });
  }

  // With the clock set back, a field is missing only if it has been removed for good.
  void compare_all() {
    const Millis time = fixture_.clock.time.exchange(1);
    std::uint64_t with_deadlines = 0;
    for (unsigned number = 0; number < kNames; ++number) {
      INFO(names_[number].substr(0, 10));
      REQUIRE((read_fields(fixture_, names_[number]) == hashes_[number]));
      with_deadlines += std::any_of(hashes_[number].begin(), hashes_[number].end(),
                                    [](const auto& field) { return field.second.second != 0; });
    }
    fixture_.clock.time = time;
    if (swept_)
      REQUIRE(fixture_.store->stats().databases[0].with_expiring_fields == with_deadlines);
  }

  void sweep() {
    fixture_.maintain(30);
    for (Fields& fields : hashes_) expire(fields, fixture_.clock.time);
    swept_ = true;
    compare_all();
  }

  void reopen() {
    fixture_.client.reset();
    fixture_.store.reset();
    REQUIRE(check_pool(fixture_.options.path, {}).findings == std::vector<std::string>());
    fixture_.open();
    if (one_in(2)) compare_all();
  }

  void transact() {
    swept_ = false;
    Hashes after = hashes_;
    Txn txn(session(), Intent::Grow);
    for (unsigned number = 0; number < kNames; ++number) txn.declare(0, key(number));
    for (std::uint64_t count = 1 + random_.below(2); count > 0 && txn.status() == Status::Ok;
         --count) {
      command(txn, after);
      txn.end_command();
    }
    if (one_in(12)) return;
    if (txn.commit() == Status::Ok) {
      hashes_ = std::move(after);
    } else {
      ++refused;
    }
  }

  void command(Txn& txn, Hashes& hashes) {
    const auto number = static_cast<unsigned>(random_.below(kNames));
    Fields& fields = hashes[number];
    const Item item = txn.find(0, key(number));
    backlogs += expire(fields, txn.now()) > 40 && !fields.empty() ? 1 : 0;
    if (txn.status() != Status::Ok) return;
    REQUIRE(static_cast<bool>(item) == !fields.empty());
    if (item && one_in(5)) return check_reads(txn, item, fields);
    if (item && one_in(8)) {
      const auto target = static_cast<unsigned>((number + 1 + random_.below(kNames - 1)) % kNames);
      const bool moves = one_in(2);
      moves ? txn.move(0, key(number), 0, key(target)) : txn.copy(0, key(number), 0, key(target));
      hashes[target] = fields;
      if (moves) fields.clear();
    } else if (item && one_in(10)) {
      txn.set_expiry(0, key(number), one_in(2) ? kNoExpiry : txn.now() + 100'000'000);
    } else if (one_in(25)) {
      txn.erase(0, key(number));
      fields.clear();
    } else if (one_in(3)) {
      edit(txn, item ? txn.edit<Hash>(item) : txn.create<Hash>(0, key(number)), nullptr, fields);
    } else {
      auto& hash = item ? txn.edit<ExpiringHash>(item) : txn.create<ExpiringHash>(0, key(number));
      edit(txn, hash, &hash, fields);
    }
  }

  void check_reads(Txn& txn, const Item& item, const Fields& fields) {
    REQUIRE((read_fields(txn, item) == fields));
    const Hash& hash = txn.view<Hash>(item);
    const Pair picked = hash.random();
    REQUIRE(fields.at(std::string(picked.key)).first == picked.value);
    std::size_t scanned = 0;
    std::uint64_t cursor = 0;
    do {
      cursor = hash.scan(cursor, 20, [&](std::string_view field, std::string_view value) {
        scanned += fields.at(std::string(field)).first == value ? 1 : 0;
      });
    } while (cursor != 0);
    REQUIRE(scanned == fields.size());
    REQUIRE(hash.has_deadlines() ==
            std::any_of(fields.begin(), fields.end(),
                        [](const auto& field) { return field.second.second != kNoExpiry; }));
  }

  // Some texts are just long enough to be spilled, or only once they have a deadline.
  std::string padded(std::string text) {
    text.resize(one_in(4) ? 2 * part_bytes_ : part_bytes_ - random_.below(part_bytes_ / 32 + 40),
                '.');
    return text;
  }

  void edit(Txn& txn, Hash& hash, ExpiringHash* expiring, Fields& fields) {
    const bool bulk = one_in(6);
    const Millis shared = txn.now() + static_cast<Millis>(random_.below(300));
    for (std::uint64_t count = bulk ? 150 : 1 + random_.below(3); count > 0; --count) {
      std::string field = std::to_string(random_.below(bulk ? 700 : 20));
      if (!fields.empty() && one_in(3))
        field = std::next(fields.begin(), random_.below(fields.size()))->first;
      if (!bulk && one_in(20)) field = padded(field);
      std::string value = one_in(4) ? "" : std::to_string(random_.below(1000));
      if (!bulk && one_in(15)) value = padded(value);
      const Millis deadline =
          bulk && !one_in(8) ? shared : txn.now() + static_cast<Millis>(random_.below(2000));
      change(txn, hash, expiring, fields, field, value, deadline);
    }
  }

  void change(Txn& txn, Hash& hash, ExpiringHash* expiring, Fields& fields,
              const std::string& field, const std::string& value, Millis deadline) {
    const auto old = fields.find(field);
    const bool existed = old != fields.end();
    const Millis old_deadline = existed ? old->second.second : kNoExpiry;
    bool agrees = hash.deadline(field) == (existed ? std::optional(old_deadline) : std::nullopt) &&
                  hash.get(field) == (existed ? std::optional(old->second.first) : std::nullopt);
    switch (random_.below(expiring != nullptr ? 12 : 4)) {
      case 0:
        agrees &= hash.erase(field) == existed;
        fields.erase(field);
        break;
      case 1:
        agrees &= hash.set(field, value) != existed;
        fields[field] = {value, kNoExpiry};
        break;
      case 2:
        agrees &= hash.set_keeping_deadline(field, value) != existed;
        fields[field] = {value, old_deadline};
        break;
      case 3:
        agrees &= hash.clear_deadline(field) == (old_deadline != kNoExpiry);
        if (existed) old->second.second = kNoExpiry;
        break;
      case 4:
      case 5:
        agrees &= expiring->set_deadline(field, deadline) == existed;
        if (existed) old->second.second = deadline;
        break;
      default:
        agrees &= expiring->set_with_deadline(field, value, deadline) != existed;
        fields[field] = {value, deadline};
    }
    if (txn.status() == Status::Ok && (!agrees || hash.size() != fields.size())) FAIL(field);
  }

  test::StoreFixture& fixture_;
  Random random_;
  std::size_t part_bytes_;
  std::array<std::string, kNames> names_{"a", "b", "c", "d", std::string(150, 'e')};
  Hashes hashes_;
  bool swept_ = false;  // no field is hidden
};

void use_tiny_parts(test::StoreFixture& fixture) {
  fixture.options.shape = {
      .chunk_bytes = 1024, .lane_bytes = 128, .lanes = 2, .shard_bits = 2, .seed = 3};
}

constexpr std::size_t kTinyPartBytes = 248;
constexpr std::size_t kUsualPartBytes = 4160;

}  // namespace

TEST_CASE("field deadlines in parts of the usual size match a model") {
  test::StoreFixture fixture(std::uint64_t{16} << 20);
  FieldModel model(fixture, 1, kUsualPartBytes);
  model.run(600);
  CHECK(model.refused == 0);
  CHECK(model.backlogs > 10);
}

TEST_CASE("field deadlines in tiny parts match a model, also when a batch shares one commit") {
  test::StoreFixture fixture(std::uint64_t{1} << 20);
  use_tiny_parts(fixture);
  fixture.options.sync_always = GENERATE(false, true);
  FieldModel model(fixture, 2, kTinyPartBytes);
  model.run(fixture.options.sync_always ? 150 : 600);
  CHECK(model.refused == 0);
}

TEST_CASE("field deadlines match a model in a pool that is too small for them") {
  test::StoreFixture fixture(std::uint64_t{56} << 10);
  use_tiny_parts(fixture);
  FieldModel model(fixture, 3, kTinyPartBytes);
  model.run(600);
  CHECK(model.refused > 0);
}

TEST_CASE("a logged hash takes field deadlines") {
  test::StoreFixture fixture(std::uint64_t{1} << 20);
  use_tiny_parts(fixture);
  fixture.options.logged_collections = true;
  FieldModel(fixture, 4, kTinyPartBytes).run(300);
}

TEST_CASE("after a restart, fields are reclaimed with no request, and only due hashes are read") {
  test::StoreFixture fixture(std::uint64_t{32} << 20);
  fixture.open();
  const Millis now = fixture.clock.time;
  for (int i = 0; i < 200; ++i)
    REQUIRE(add_fields(fixture, fmt::format("later{}", i), 0, 3, now + 1'000'000) == Status::Ok);
  const std::uint64_t lasting = bytes_used(fixture);
  REQUIRE(add_fields(fixture, "small", 0, 3, now + 10) == Status::Ok);
  REQUIRE(add_fields(fixture, "large", 0, 1000, now + 10) == Status::Ok);

  fixture.clock.time += 11;
  fixture.open();
  CHECK(fixture.store->stats().databases[0].with_expiring_fields == 202);
  fixture.maintain(3);  // too few for the scrub to begin
  const Stats stats = fixture.store->stats();
  CHECK(stats.verified_records == 2);
  CHECK(stats.expired_fields == 1003);
  CHECK(stats.databases[0].keys == 200);
  CHECK(stats.databases[0].with_expiring_fields == 200);
  CHECK(stats.pool_used == lasting);
}

TEST_CASE("a command hides a crowd of expired fields for good, and the background erases them") {
  test::StoreFixture fixture(std::uint64_t{32} << 20);
  fixture.open();
  const Millis now = fixture.clock.time;
  REQUIRE(add_fields(fixture, "h", 0, 20'000, now + 10) == Status::Ok);
  REQUIRE(add_fields(fixture, "h", 20'000, 2, now + 1000) == Status::Ok);
  const std::uint64_t full = bytes_used(fixture);

  fixture.clock.time = now + 11;
  const Fields left = read_fields(fixture, "h");
  CHECK(left.size() == 2);
  CHECK(bytes_used(fixture) == full);
  {
    Txn txn(fixture.client->session, Intent::Read);
    txn.declare_all();
    const Hash& hash = txn.view<Hash>(txn.find(0, fixture.client->session.key("h")));
    for (int i = 0; i < 20; ++i) CHECK(left.contains(std::string(hash.random().key)));
  }

  fixture.clock.time = now;
  fixture.open();
  CHECK((read_fields(fixture, "h") == left));
  fixture.maintain(1);
  CHECK(bytes_used(fixture) > full / 2);  // one slice is short
  fixture.maintain(100);
  CHECK(bytes_used(fixture) < full / 50);
  CHECK((read_fields(fixture, "h") == left));
}

TEST_CASE("writers alone keep expired fields from piling up") {
  test::StoreFixture fixture(std::uint64_t{4} << 20);
  fixture.options.limits.policy = Policy::NoEviction;
  fixture.open();
  REQUIRE(add_fields(fixture, "h", -1, 1, kNoExpiry) == Status::Ok);
  for (int round = 0; round < 500; ++round) {  // twice the pool in all
    REQUIRE(add_fields(fixture, "h", round * 300, 300, fixture.clock.time + 2) == Status::Ok);
    fixture.clock.time += 1;
  }
}

TEST_CASE("expired fields make room in a full pool that may not evict") {
  test::StoreFixture fixture(std::uint64_t{4} << 20);
  fixture.options.limits.policy = Policy::NoEviction;
  fixture.open();
  const auto fill = [&](const std::string& name) {
    REQUIRE(add_fields(fixture, name, -1, 1, kNoExpiry) == Status::Ok);
    int count = 0;
    while (add_fields(fixture, name, count, 50, fixture.clock.time + 5) == Status::Ok) count += 50;
    return count;
  };
  const int first = fill("first");
  fixture.clock.time += 6;
  fixture.maintain(200);
  CHECK(fill("second") > first * 3 / 4);
  CHECK(read_fields(fixture, "first").size() == 1);
}

TEST_CASE("a hash whose head has been relocated is still swept") {
  test::StoreFixture fixture(std::uint64_t{256} << 10);
  use_tiny_parts(fixture);
  fixture.options.limits.policy = Policy::NoEviction;
  fixture.open();
  // Each of these is alone among keys of its size that have no deadlines, and that then go.
  const auto name = [](int i) { return fmt::format("{:04}", i); };
  for (int i = 0; i < 600; ++i) {
    const Millis deadline = i % 30 == 0 ? fixture.clock.time + 10 : kNoExpiry;
    REQUIRE(add_fields(fixture, name(i), 0, 1, deadline) == Status::Ok);
  }
  for (int i = 0; i < 600; ++i) {
    if (i % 5 != 0) REQUIRE(fixture.client->erase(name(i)));
  }
  int strings = 0;
  while (fixture.client->put(fmt::format("s{}", strings), std::string(400, 's')) == Status::Ok)
    ++strings;
  REQUIRE(fixture.store->stats().relocated > 50);
  fixture.clock.time += 11;
  fixture.maintain(50);
  CHECK(fixture.store->stats().expired_fields == 20);
}

TEST_CASE("a damaged earliest deadline costs its key, and is found with no request") {
  test::StoreFixture fixture(std::uint64_t{4} << 20);
  fixture.open();
  const Millis deadline = fixture.clock.time + 1'000'000;
  REQUIRE(add_fields(fixture, "damaged", 0, GENERATE(1, 500), deadline) == Status::Ok);
  REQUIRE(add_fields(fixture, "sound", 0, 1, deadline) == Status::Ok);
  REQUIRE(fixture.store->close());
  fixture.client.reset();
  fixture.store.reset();
  std::string pool = test::read_file(fixture.options.path);
  pool[pool.find("damaged") - kLoggedKeyOffset + FieldDeadlines::kEarliestOffset + 4] ^= 2;
  test::write_file(fixture.options.path, pool);

  fixture.open();
  fixture.maintain(1);
  CHECK(fixture.store->stats().corrupt_records == 1);
  CHECK(fixture.keys() == 1);
  CHECK(read_fields(fixture, "sound").size() == 1);
}

}  // namespace field_deadlines_test
}  // namespace dewar::storage
